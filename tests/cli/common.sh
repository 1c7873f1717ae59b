# shellcheck shell=bash
# shellcheck disable=SC2034,SC2317
# Sourced by the tests of `railyard bench`.
# shellcheck source=tests/rigs/support/tap.sh
source "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"
PATH=$TEST_BUILD_DIR:$PATH:/usr/sbin
unset "${!RAILYARD_@}" NCCL_DEBUG

ours=$TEST_BUILD_DIR/.libs/libnccl-net-railyard.so
relay=$TEST_BUILD_DIR/tests/cli/relay
faulty=$TEST_BUILD_DIR/tests/rigs/fakes/.libs/faulty_plugin.so
export FAULTY_WRAPS=$ours NCCL_CONF_FILE=/dev/null

# libfabric 1.17 itself leaks with every endpoint, which would fail each run under ASan.
if [[ $(pkg-config --modversion libfabric) == 1.17.* ]]; then
	echo 'leak:libfabric.so' >"$scratch/leaks"
	export LSAN_OPTIONS="suppressions='$scratch/leaks':print_suppressions=0:${LSAN_OPTIONS-}"
fi

# A short run. Later options override these.
bench() {
	railyard bench --runs 1 --duration 2ms "$@"
}

# json_holds FILTER OPTION...: the run succeeds, and prints one JSON value that the filter accepts.
json_holds() {
	local json
	json=$(bench --json "${@:2}") || return
	echo "$json"
	jq -es "length == 1 and (.[0] | $1)" <<<"$json"
}
