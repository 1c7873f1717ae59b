#!/usr/bin/env bash
# What scripts/bench-nccl concludes from times that are made up here.
# shellcheck disable=SC2317 source=tests/rigs/support/tap.sh
source "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"

# results PART PATTERN TIMES: TIMES gives each network's microseconds at 8 B, 1 MiB, 16 and 128 MiB.
results() {
	jq -n --arg pattern "$2" --argjson times "$3" '{ranks: 2, runs: 5, gpu: "made-up", nccl_version: "0",
		networks: $times | to_entries | map({"label": .key, workers: ($pattern | length), error: null,
			results: [[8, 1048576, 16777216, 134217728], .value] | transpose | map({pattern: $pattern,
				size: .[0], time_us: .[1], bus_gb_per_s: (.[0] / .[1] / 1e3), cpu_s_per_gb: 0.05})})}' \
		>"$scratch/$1.json"
}

results all-reduce all-reduce '{"railyard": [23, 100, 1000, 8000], "socket": [22, 141, 3000, 23900],
	"aws-ofi-nccl": [20, 150, 2600, 21000], "socket-1x1": [25, 90, 1400, 16000],
	"socket-2x2": [25, 90, 1600, 12400], "railyard+tuner": [10, 50, 500, 4000]}'
results overlap overlap '{"railyard": [1, 1, 100, 1000], "socket": [1, 1, 250, 660]}'
"$TEST_SOURCE_DIR/scripts/bench-nccl" report "$scratch" >"$scratch/report"
check "a missed target shows in the status" test $? = 3

while read -r row; do
	check "$row" grep -F -- "$row" "$scratch/report"
done <<'ROWS'
8 B | fastest peer (aws-ofi-nccl) | 1.15× its time | ≤ 1.1× | **missed**
1 MiB | default Socket | 1.41× | ≥ 1.4× | met | 0.05 : 0.05
16 MiB | default Socket | 3.00× | ≥ 3× | met
128 MiB | default Socket | 2.99× | ≥ 3× | **missed**
16 MiB | aws-ofi-nccl | 2.60× | ≥ 2.5× | met
16 MiB | best Socket (socket-1x1) | 1.40× | ≥ 1.5× | **missed**
128 MiB | best Socket (socket-2x2) | 1.55× | ≥ 1.5× | met
Overlap, 2 ranks | 128 MiB | default Socket | 0.66× | ≥ 2× | **missed**
one communicator | 7 workers | ≤ 10 | met
ROWS

if command -v gnuplot >/dev/null; then
	check "the plot has every contender" \
		test "$(grep -cE '<(text|tspan)[^>]*>(Railyard|NCCL Socket|aws-ofi-nccl)' "$scratch/bandwidth.svg")" = 5
else
	skip "the plot has every contender" "no gnuplot"
fi
finish
