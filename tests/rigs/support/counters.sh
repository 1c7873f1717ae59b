# shellcheck shell=bash
# Sourced by shell tests that read the counters of the strict provider or the software EFA device.

# Prints NAME=SUM for each counter, over all processes and rails, and railN_NAME=SUM for each rail.
sum_counters() {
	awk -F '[ =]' '
		/^(strict|efa): counters / {
			for (i = 5; i < NF; i += 2) {
				sum[$i] += $(i + 1)
				sum["rail" $4 "_" $i] += $(i + 1)
			}
		}
		END { for (name in sum) printf "%s=%.0f\n", name, sum[name] }'
}

# counted CONDITION COMMAND...: it passes, and the sums of its counters meet the arithmetic condition.
counted() {
	local output status=0 sums
	output=$("${@:2}" 2>&1) || status=$?
	printf '%s\n' "$output" "ended with $status; expected 0 and $1"
	mapfile -t sums < <(sum_counters <<<"$output")
	((status == 0 && ${#sums[@]})) && local "${sums[@]}" && (($1))
}
