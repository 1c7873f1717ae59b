#!/usr/bin/env bash
# How scripts/test counts: no failure may pass unseen.
# shellcheck source=tests/rigs/support/tap.sh
source "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"
# shellcheck source=scripts/lib/results.sh
source "$TEST_SOURCE_DIR/scripts/lib/results.sh"

# total_of VERDICT [LOG LINE]...
total_of() {
	echo ":test-result: $1" >"$scratch/program.trs"
	printf '%s\n' "${@:2}" >"$scratch/program.log"
	record_program "$scratch/program"
	report_total
}

all_good='100%: Checks: 3, Failures: 0, Errors: 0'
check "Check's cases are counted singly" exits_with 1 '^7 passed, 3 failed$' \
	total_of FAIL "$all_good" '57%: Checks: 7, Failures: 1, Errors: 2'
check "a skipped case is not a pass" exits_with 0 '^2 passed, 0 failed, 1 skipped$' \
	total_of PASS 'Skipped case x: no GPU' "$all_good"
check "shell cases are counted singly" exits_with 1 '^1 passed, 1 failed, 1 skipped$' \
	total_of FAIL 'ok - a' 'not ok - b' '# ok - quoted' 'okay' 'ok 3 - c # SKIP no GPU'
check "a failed case counts even if its program succeeds" exits_with 1 '^0 passed, 1 failed$' \
	total_of PASS 'not ok - a'
check "a crash after the last case is a failure" exits_with 1 '^3 passed, 1 failed$' \
	total_of FAIL "$all_good"
check "a program with no verdict has failed" exits_with 1 '^0 passed, 1 failed$' total_of ''
check "a program with no cases is one" exits_with 0 '^1 passed, 0 failed$' total_of PASS
check "a skipped program is counted" exits_with 0 '^0 passed, 0 failed, 1 skipped$' total_of SKIP
check "a failing log is shown" exits_with 1 '^the cause$' total_of FAIL 'the cause'
check "the reason for a skip is shown" exits_with 0 'no GPU' total_of SKIP 'Skipped: no GPU'
finish
