#!/usr/bin/env bash
# Small trials through the built library. Speeds depend on the machine's load, so the slow kinds are
# judged from kept snapshots, in command_test.sh.
# shellcheck disable=SC2317 source=tests/rigs/support/tap.sh
set -u
. "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"
unset FI_PROVIDER
names=()

# start NAME SEED KIND OPTION...: seeds take turns at ring, tree and all-to-all.
start() {
	# Sanitizers make ranks too slow for more.
	if [[ ${TEST_SCALE:-} && $1 != *abort* ]]; then
		skip "$1" "TEST_SCALE=$TEST_SCALE"
		return
	fi
	FIRST=$2 TRIALS=1 "$TEST_SOURCE_DIR/tests/cli/diagnose/trials" "$TEST_BUILD_DIR" \
		"$scratch/${#names[@]}" hosts=5 per_host=1 compute=0.1 queue_ms=200 "${@:3}" \
		>"$scratch/${#names[@]}.log" 2>&1 &
	names+=("$1") pids+=($!)
	sleep 0.5
}

passed() {
	cat "$scratch/$2.log" "$scratch/$2"/*/snapshots/*
	(($1 == 0))
}

start "a job that is killed after 30 s of waiting" 3 stopped-posting end=kill after=33 on_gpu=0
start "a healthy job" 1 healthy
start "a dead rail" 2 dead-rail
start "a late rank" 1 late-rank delay=1 on_gpu=0
start "a rank whose GPU hangs" 1 stopped-posting ahead=1 on_gpu=1 after=7
start "a paused rank" 2 paused-rank after=4
start "a killed rank, after its peers abort" 3 dead-rank lingers=0 end=kill after=8
start "a rank that never connects" 3 never-connected after=6
start "a cycle of waits" 2 wait-cycle after=7
start "a receive that is too short, after which all abort" 3 mismatch lingers=0 end=kill after=5
start "a hung job that is aborted" 2 stopped-posting end=abort after=5 on_gpu=0

for i in "${!names[@]}"; do
	wait "${pids[i]}"
	status=$?
	if why=$(grep -o 'did not run: trial: .*' "$scratch/$i.log"); then
		skip "${names[i]}" "$why"
	else
		check "${names[i]}" passed $status "$i"
	fi
done

rails_were_measured() {
	jq -es '[.[].records[].rails // empty | .[]] | any(.[]; .[4] > 0 and .[5] > 0)' \
		"$scratch"/1/healthy-*/snapshots/*
}

if [[ -e $scratch/1/healthy-1/planted ]]; then
	check "the healthy job's records have bytes and busy times" rails_were_measured
else
	skip "the healthy job's records have bytes and busy times" "it did not run"
fi
finish
