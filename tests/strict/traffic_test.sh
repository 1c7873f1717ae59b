#!/bin/bash
# The built plugin's traffic, in host memory, under each personality of the strict provider.
# shellcheck disable=SC2317 # The cases are called through check.
set -u
# shellcheck source=tests/support/tap.sh
. "$TEST_SOURCE_DIR/tests/support/tap.sh"

unset FI_PROVIDER
export ASAN_OPTIONS=${ASAN_OPTIONS:+$ASAN_OPTIONS:}verify_asan_link_order=0
export STRICT_SEED=${STRICT_SEED:-$RANDOM} STRICT_COUNTERS=1 TEST_SCALE=${TEST_SCALE:-0.1}
echo "# STRICT_SEED=$STRICT_SEED"

# strictly VARIABLE=VALUE... PROGRAM
strictly() {
	env LD_PRELOAD="$TEST_BUILD_DIR/tests/strict/.libs/libstrict.so" "$@"
}

# traffic_counts PATTERN VARIABLE=VALUE...: the traffic passes, and its counters match.
traffic_counts() {
	local pattern=$1 output
	shift
	output=$(strictly "$@" "$TEST_BUILD_DIR/tests/plugin/traffic/traffic" "${scenarios[@]}" 2>&1)
	local status=$?
	echo "$output"
	((status == 0)) && grep -qE "^strict: counters $pattern" <<<"$output" &&
		! grep -q 'busy_closes=[1-9]' <<<"$output"
}

# under PERSONALITY START_LINE COUNTERS [VARIABLE=VALUE]...
under() {
	local personality=$1 start_line=$2 counters=$3
	shift 3
	local name="$personality${*:+ with $*}"
	check "the start line names $name" exits_with 0 "provider $start_line" \
		strictly STRICT_PROVIDER="$personality" "$@" "$TEST_BUILD_DIR/tests/strict/start_log"
	check "traffic on $name" traffic_counts "$counters" STRICT_PROVIDER="$personality" "$@"
}

efa='efa \(libfabric 2.6\), rails rdmap0s0-rdm'
# The self-test accounts for a few of each.
immediates='.* writes=[1-9][0-9]+ immediates=[1-9][0-9]'
notices='.* writes=[1-9][0-9]+ immediates=0'

scenarios=() # all of them
under efa-direct "$efa" "$immediates"
under efa "$efa" "$immediates"
under cxi 'cxi \(libfabric 2.6\), rails cxi0' "$notices"
under opx 'opx \(libfabric 2.6\), rails hfi1_0' "$immediates"

scenarios=(mixed_in_one_thread communicators_in_two_processes)
under efa-direct-rx-cq-data "$efa" "$immediates"
under efa-both "$efa.*rdmap1s0-rdm" "rail=1$immediates" STRICT_RAILS=2
under cxi 'cxi .*cxi1' "rail=1$notices" STRICT_RAILS=2 RAILYARD_LANES=2
under cxi-writedata cxi "$immediates" FI_CXI_ENABLE_WRITEDATA=1
under opx-lost-immediate 'opx .*bulk by notice' "$notices"
under opx-stub 'opx \(libfabric 1.22\), rails hfi1_0' "$notices"
under efa "$efa" "$immediates.* faults=[1-9]" STRICT_FAULTS=30
under cxi cxi "$notices.* faults=[1-9]" STRICT_FAULTS=30
finish
