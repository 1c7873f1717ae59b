#!/usr/bin/env bash
# `railyard bench` with a plugin that misbehaves: it must say what happened, and end.
# shellcheck disable=SC2317 source=tests/cli/common.sh
source "$TEST_SOURCE_DIR/tests/cli/common.sh"

# caught FAULT PATTERN [OPTION]...: the run fails, says so, and reports no figures.
caught() {
	FAULT=$1 exits_with 1 "$2" figures_to_file --plugin "$faulty" --sizes 4099 "${@:3}" &&
		[[ ! -s $scratch/figures ]]
}

figures_to_file() {
	bench --no-baseline "$@" >"$scratch/figures"
}

export FAULT_AT=5
for only in latency bandwidth; do
	check "one wrong bit is found ($only)" caught flip \
		'receiving side: wrong data: byte 1234 of 4099 in message 5 on comm 0' --only $only
done
check "one byte that never arrives is found" caught hole 'wrong data: byte 1234 of 4099'
check "a wrong size is found" caught short 'wrong size: message 5 .* 4098 bytes, not 4099'
# At this size the checked ping-pong has 68 messages; the next one is timed.
FAULT_AT=68 check "timed passes are checked too" caught flip-last \
	'wrong data: byte 4098 of 4099 in message 0 ' --only latency

check "an error is named" caught error 'test of a receive failed with ncclRemoteError'
check "a crash is named" caught die 'died: Killed'
check "a message that never comes is given up" caught stall 'waited 3 s for a message' --timeout 3
check "a call that never returns is given up" caught block 'did not end by itself' --timeout 3

FAULT=decline check "declined posts are repeated" \
	json_holds '.networks[1].name == "Faulty"' --plugin "$faulty" --sizes 8,4099,256K
FAULT=rude check "a plugin's name and output cannot break the JSON" \
	json_holds '.networks[1].name == "\"\u001b[2J\ufffd"' --plugin "$faulty" --sizes 8
FAULT=rude LC_ALL=C check "a plugin's name stays text in the table" \
	exits_with 0 '^ *8 B +"\?\[2J' bench --plugin "$faulty" --sizes 8
finish
