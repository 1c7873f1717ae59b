# shellcheck shell=bash
# Sourced by shell tests that run the built plugin under the strict provider.
# shellcheck source=tests/rigs/support/tap.sh
. "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"
# shellcheck source=tests/rigs/support/counters.sh
. "$TEST_SOURCE_DIR/tests/rigs/support/counters.sh"

unset FI_PROVIDER
export ASAN_OPTIONS=${ASAN_OPTIONS:+$ASAN_OPTIONS:}verify_asan_link_order=0
export STRICT_SEED=${STRICT_SEED:-$RANDOM} STRICT_COUNTERS=1 TEST_SCALE=${TEST_SCALE:-0.1}
echo "# STRICT_SEED=$STRICT_SEED"

scenarios=() # of the traffic program; all of them while this is empty

# strictly VARIABLE=VALUE... PROGRAM
strictly() {
	env LD_PRELOAD="$TEST_BUILD_DIR/tests/rigs/strict/.libs/libstrict.so" "$@"
}

# counts CONDITION VARIABLE=VALUE... PROGRAM
counts() {
	counted "($1) && busy_closes == 0" strictly "${@:2}"
}

# traffic_on PERSONALITY CONDITION [VARIABLE=VALUE]...
traffic_on() {
	local personality=$1 condition=$2
	shift 2
	check_row "traffic on $personality${*:+ with $*}" counts "$condition" \
		STRICT_PROVIDER="$personality" "$@" \
		"$TEST_BUILD_DIR/tests/rigs/traffic/traffic" "${scenarios[@]}"
}

# suite_on PERSONALITY CONDITION NAME [VARIABLE=VALUE]...: runs tests/nccl/NAME_test.
suite_on() {
	local personality=$1 condition=$2 name=$3
	shift 3
	check "$name on $personality${*:+ with $*}" counts "$condition" \
		STRICT_PROVIDER="$personality" "$@" "$TEST_BUILD_DIR/tests/nccl/${name}_test"
}
