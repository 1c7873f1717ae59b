#!/usr/bin/env bash
# What scripts/bench-nccl concludes from times that are made up here.
# shellcheck disable=SC2317 source=tests/rigs/support/tap.sh
source "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"

# results PART FIGURES: for each network, [microseconds, CPU] at 2 and at 128 MiB.
results() {
	jq -n --argjson figures "$2" '{ranks: 2, runs: 3, gpu: "made-up", nccl_version: "0",
		networks: $figures | to_entries | map({"label": .key, error: null,
			results: [[2097152, 134217728], .value] | transpose | map({pattern: "all-reduce",
				size: .[0], time_us: .[1][0], cpu_s_per_gb: .[1][1]})})}' >"$scratch/$1.json"
}

report() {
	"$TEST_SOURCE_DIR/scripts/bench-nccl" report "$scratch" >"$scratch/report"
}

socket='"socket": [[100, 1], [1200, 1]]'
results 2x16 '{"railyard": [[100, 1.2], [300, 2]], '"$socket}"
check "the status is 0 when every target is met" report

results 2x4 '{"railyard": [[125, 1.3], [240, 2.1]], '"$socket}"
results shaped '{"railyard": [[102, 1.1], [1200, 1.2]], '"$socket}"
results peers '{"railyard": [[50, 1], [410, 1]], "railyard+tuner": [[40, 1], [300, 1]],
	"socket-1x1": [[60, 1], [500, 1]], "socket-2x2": [[70, 1], [420, 1]],
	"aws-ofi-nccl": [[150, 3], [350, 2]], '"$socket}"
report
check "a missed target shows in the status" test $? = 3

while read -r row; do
	check "$row" grep -F -- "$row" "$scratch/report"
done <<'ROWS'
| 2, 16 | all-reduce | 1.00 (1.2) | 4.00 (2.0) |
| 2, 4 | all-reduce | **0.80** (**1.3**) | 5.00 (**2.1**) |
| shaped | all-reduce | 0.98 (1.1) | 1.00 (**1.2**) |
| 2 MiB | 50.0 (1.00) | 40.0 (1.00) | 60.0 (1.00) | 70.0 (1.00) | 150 (3.00) | 100 (1.00) |
Cells at 0.97× or more | 3 of 4 | all | **missed**
Best cell | 5.00×
Geometric mean | 2.00× | ≥ 1.4× | met
Worst cell | 0.80× | ≥ 0.97× | **missed**
below a speed-up of 1.2 | 2 of 4 | all | **missed**
against Socket | 2.93× | ≥ 3× | **missed**
against the best Socket | 1.40× | ≥ 1.3× | met
Shaped cells at 0.97× or more | 2 of 2 | all | met
Shaped cells within 1.1× the CPU | 1 of 2 | all | **missed**
ROWS
finish
