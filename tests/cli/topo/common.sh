# shellcheck shell=bash
# Sourced by the tests of `railyard topo`.
set -uo pipefail
# shellcheck source=tests/rigs/support/tap.sh
source "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"
PATH=$TEST_BUILD_DIR:$TEST_SOURCE_DIR/tests/rigs/machines:$PATH
unset "${!RAILYARD_@}" "${!HWLOC_@}" NCCL_IB_HCA NCCL_TOPO_FILE FI_PROVIDER
cd "$scratch" || exit

# machine NAME [SED SCRIPT]: prints the XML of one in machines/, perhaps altered.
machine() {
	sed "${2:-}" "$TEST_SOURCE_DIR/tests/rigs/machines/$1.machine" | make-machine
}

# same EXPECTED COMMAND...: the command succeeds, and prints that.
same() {
	local actual
	actual=$("${@:2}") && diff <(echo "$1") <(echo "$actual")
}

# query FILE FILTER [OPTION]...
query() {
	railyard topo --input "$1" --json "${@:3}" | jq -cr "$2"
}

# check_xml NAME COMMAND...: a case that needs xmllint.
check_xml() {
	if command -v xmllint >/dev/null; then check "$@"; else skip "$1" "no xmllint"; fi
}
