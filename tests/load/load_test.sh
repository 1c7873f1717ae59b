#!/bin/bash
# Many ranks under load, in small. tests/load/figures runs them at full size, and compares rates.
set -u
# shellcheck source=tests/rigs/support/tap.sh
. "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"
# shellcheck source=tests/load/rows.sh
. "$TEST_SOURCE_DIR/tests/load/rows.sh"

unset FI_PROVIDER
extra_options=(patience=30)
renice -n 10 $$ >/dev/null # Other tests run beside this one.

expect() {
	(("$2 $3 $4")) || missed+="$1: $2, which should be $3 $4"$'\n'
}

expect_speed() {
	echo "$1: $2"
}

# row NAME COMMAND...
row() {
	local status=0
	missed=
	[[ $1 =~ ${TEST_ONLY:-.} ]] || return 0
	# Sanitizers make ranks too slow for more.
	if [[ ${TEST_SCALE:-} && $1 != *NIC* ]]; then
		skip "$1" "TEST_SCALE=$TEST_SCALE"
		return
	fi
	"${@:2}" >"$scratch/log" || status=$?
	if ((status == 77)); then
		skip "$1" "$(tail -n 1 "$scratch/log")"
	else
		check "$1" passed $status
	fi
}

passed() {
	printf %s "$missed"
	cat "$scratch/log"
	[[ $1 == 0 && ! $missed ]]
}

throttled() {
	undisturbed "$@" && expect_throttling
}

row 'too little CPU' undisturbed ranks=24 hosts=8 comms=1 seconds=1.5
row 'a CPU quota' throttled ranks=8 quota=0.2 seconds=1
row 'congested ports' undisturbed ranks=8 comms=1 port=25 nap=0.001 seconds=1.5
row '3% loss' undisturbed ranks=8 comms=1 loss=3 nap=0.005 seconds=1.5
row 'a rank wakes from a pause' undisturbed ranks=12 comms=8 size=1000 nap=0.02 at=0.1 pause=1.5 seconds=2.5
row 'a cut among congested ports' with_cut ranks=8 comms=1 port=25 nap=0.001 cut=1 at=0.2 seconds=2
row 'one NIC fails under many peers' with_cut ranks=12 hosts=6 comms=4 size=1000 nap=0.02 cut=0 at=0.1 seconds=2
row 'large packets vanish on the only rail' black_hole 2
finish
