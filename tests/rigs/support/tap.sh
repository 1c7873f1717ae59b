# shellcheck shell=bash
# Sourced by shell tests: one "ok" or "not ok" line per case, which scripts/test counts.
# A test calls check or skip for each case, keeps its files in $scratch, and ends with finish.

failures=0
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# check NAME COMMAND...: the case passes if the command does. A failure shows its output.
check() {
	local name=$1
	shift
	if ("$@") >"$scratch/.case" 2>&1; then
		echo "ok - $name"
	else
		echo "not ok - $name"
		sed 's/^/# /' "$scratch/.case"
		failures=$((failures + 1))
	fi
}

# check_row NAME COMMAND...: a case among many alike. With TEST_ROWS=K/N, only every N-th runs,
# starting at the K-th.
rows=0
check_row() {
	local share=${TEST_ROWS:-1/1}
	if ((rows++ % ${share#*/} + 1 == ${share%/*})); then
		check "$@"
	else
		skip "$1" "TEST_ROWS=$share"
	fi
}

# skip NAME WHY
skip() {
	echo "ok - $1 # SKIP $2"
}

# exits_with STATUS PATTERN COMMAND...: the command ends with that status, and a line of its
# output or errors matches the extended regular expression.
exits_with() {
	local expected=$1 pattern=$2 output status=0
	shift 2
	output=$("$@" 2>&1) || status=$?
	printf '%s\n' "$output" "ended with $status; expected $expected and /$pattern/"
	[[ $status == "$expected" ]] && grep -qE -- "$pattern" <<<"$output"
}

finish() {
	exit $((failures > 0))
}
