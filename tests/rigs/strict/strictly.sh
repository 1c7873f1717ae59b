# shellcheck shell=bash
# Sourced by shell tests that run the built plugin under the strict provider.
# shellcheck source=tests/rigs/support/tap.sh
. "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"

unset FI_PROVIDER
export ASAN_OPTIONS=${ASAN_OPTIONS:+$ASAN_OPTIONS:}verify_asan_link_order=0
export STRICT_SEED=${STRICT_SEED:-$RANDOM} STRICT_COUNTERS=1 TEST_SCALE=${TEST_SCALE:-0.1}
echo "# STRICT_SEED=$STRICT_SEED"

scenarios=() # of the traffic program; all of them while this is empty

# strictly VARIABLE=VALUE... PROGRAM
strictly() {
	env LD_PRELOAD="$TEST_BUILD_DIR/tests/rigs/strict/.libs/libstrict.so" "$@"
}

# Prints NAME=SUM for each counter, over all processes and rails, and railN_NAME=SUM for each rail.
sum_counters() {
	awk -F '[ =]' '
		/^strict: counters / {
			for (i = 5; i < NF; i += 2) {
				sum[$i] += $(i + 1)
				sum["rail" $4 "_" $i] += $(i + 1)
			}
		}
		END { for (name in sum) printf "%s=%.0f\n", name, sum[name] }'
}

# counts CONDITION VARIABLE=VALUE... PROGRAM: it passes, and its counters meet the arithmetic condition.
counts() {
	local condition="($1) && busy_closes == 0" output status=0 sums
	shift
	output=$(strictly "$@" 2>&1) || status=$?
	printf '%s\n' "$output" "ended with $status; expected 0 and $condition"
	mapfile -t sums < <(sum_counters <<<"$output")
	((status == 0 && ${#sums[@]})) && local "${sums[@]}" && ((condition))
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
