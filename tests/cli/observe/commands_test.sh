#!/usr/bin/env bash
# top, stats and dump on two ranks that hang, on loopback.
# shellcheck disable=SC2016,SC2317
set -u
# shellcheck source=tests/cli/observe/common.sh
. "$TEST_SOURCE_DIR/tests/cli/observe/common.sh"

both_waits='.engines[0] | .waiting == 2 and all(.waits[]; .peer.pid == $b and .waited_seconds > 0.3)
	and (.waits | map([.request, .bytes, .tag, .waiting_for]) | sort == [
		["receive", 4096, 7, "the peer to send"],
		["send", 1048577, 9, "the peer to post its receive"]])'

trace_has_waits='.traceEvents | all(.[]; .pid == $a and (.ts | type == "number")) and
	(map(select(.ph == "b").id2) == map(select(.ph == "e").id2)) and
	(map(select(.ph == "b" and (.name | startswith("waiting: ")))) | length == 2) and
	any(.[]; .name == "comm opened")'

dump_explains_a_hang() {
	start_ranks 1 "$1" &&
		eventually holds "($both_waits) and (.engines[0] | (.stale | not) and
			.waits[0].peer.state == \"answering\")" "$railyard" dump --json "$a" &&
		exits_with 0 "receive +[0-9]+ +4096 +7 +.*process $b\) +answering +the peer to send" \
			"$railyard" dump "$a" --trace "$work/trace" &&
		holds "$trace_has_waits" cat "$work/trace" &&
		exits_with 0 'nothing waits' "$railyard" dump "$b" &&
		eventually stats_hold '.findings == [] and (.processes[0].peers[0] |
			.pending == 2 and .waiting_seconds > 0)' "$a" &&
		exits_with 1 'cannot write the trace to .*/no/trace: No such' \
			"$railyard" dump "$a" --trace "$work/no/trace"
}

dump_reads_a_stopped_process() {
	start_ranks 1 poll && eventually holds "$both_waits" "$railyard" dump --json "$a" &&
		kill -STOP "$a" &&
		eventually holds ".stopped and .engines[0].stale and ($both_waits)" \
			"$railyard" dump --json "$a" &&
		exits_with 0 "^! process $a is stopped" "$railyard" stats --interval 1ms "$a"
}

an_error_tells_what_waited() {
	RAILYARD_PEER_TIMEOUT=2 RAILYARD_TRACE_DIR="$scratch/my traces" start_ranks 1 poll &&
		kill -STOP "$b" && eventually grep "Waiting: " "$work/a.log" &&
		grep -E "receive \(4096 bytes, tag 7\) with .*process $b\), [0-9]{4,} ms for the peer" \
			"$work/a.log" &&
		grep -F "A trace is in $scratch/my traces/railyard-" "$work/a.log" &&
		holds "($trace_has_waits) and any(.traceEvents[]; .name == \"error\")" \
			cat "$scratch/my traces"/railyard-*-"$a"-*.json &&
		eventually stats_hold '(.processes[0] | .peers[0].errors == 1 and .rails[0].errors == 1)
			and (.findings | map([.subject, .kind]) == [["peer", "silent"]])' "$a"
}

a_killed_process_leaves_nothing() {
	local listed='any(.processes[]; .pid == $a)'
	start_ranks 1 sleep && stats_hold "$listed" && kill -KILL "$a" &&
		{ wait "$a" || true; } && stats_hold "$listed | not" &&
		exits_with 1 "process $a does not exist" "$railyard" stats "$a"
}

top_follows_and_quits() {
	start_ranks 1 sleep && start_top 120 --interval 100ms "$a" &&
		eventually top_shows "$a +.*process $b\) +ok .* (9[0-9]|100)%" &&
		kill -KILL "$a" && { wait "$a" || true; } &&
		eventually top_shows "process $a does not exist" &&
		tmux -S "$work/tmux" send-keys q && eventually top_shows 'top ended with 0'
}

# In a window of 5 lines, the peers are below the edge.
top_scrolls_and_resizes() {
	local tmux=(tmux -S) peer
	start_ranks 1 sleep && start_top 80 "$a" || return
	tmux+=("$work/tmux") peer="process $b\)"
	eventually top_shows "$peer" && ! top_shows FAILOVER &&
		"${tmux[@]}" resize-window -x 130 -y 5 && eventually top_shows FAILOVER &&
		! top_shows "$peer" && "${tmux[@]}" send-keys NPage && eventually top_shows "$peer" &&
		top_shows '^railyard top' && "${tmux[@]}" send-keys Up Up Up &&
		eventually top_shows 'PID +RAIL' && "${tmux[@]}" send-keys C-c &&
		eventually top_shows 'top ended with 0' && ! top_shows 'railyard top'
}

top_can_be_suspended() {
	start_ranks 1 sleep && start_top 80 "$a" && eventually top_shows 'PID +RAIL' || return
	local shell top
	shell=$(tmux -S "$work/tmux" display-message -p '#{pane_pid}')
	read -r top <"/proc/$shell/task/$shell/children"
	kill -TSTP "$top" && eventually grep '^State:.T' "/proc/$top/status" &&
		eventually eval '! top_shows RAIL' && kill -CONT "$top" && eventually top_shows 'PID +RAIL' &&
		tmux -S "$work/tmux" send-keys q && eventually top_shows 'top ended with 0'
}

bad_command_lines_are_explained() {
	exits_with 2 'trace takes one process id' "$railyard" dump --trace "$scratch/t" &&
		exits_with 2 'trace takes one process id' "$railyard" dump 1,2 --trace "$scratch/t" &&
		exits_with 2 "'python' is not a process id" "$railyard" dump python &&
		exits_with 2 "'' is not a process id" "$railyard" stats '' &&
		exits_with 2 'did you mean --prometheus' "$railyard" stats --promethus &&
		exits_with 2 'not both' "$railyard" stats --json --prometheus &&
		exits_with 2 'trace needs a value' "$railyard" dump 1 --trace &&
		exits_with 2 'interval takes a time above zero' "$railyard" top --interval 0 &&
		exits_with 1 "process $$ shows no counters" "$railyard" dump " $$"$'\r\n' &&
		exits_with 1 "'railyard stats'" "$railyard" top </dev/null
}

# ask PORT METHOD PATH
ask() {
	exec 3<>"/dev/tcp/127.0.0.1/$1" && printf '%s %s HTTP/1.0\r\n\r\n' "$2" "$3" >&3 && cat <&3
}

stats_serves_prometheus() {
	local server port
	SLURM_JOB_ID='8"1\2' RANK=3 WORLD_SIZE=4 start_ranks 1 poll || return
	# Otherwise timeout adds a SIGCONT, which can undo the stop that LeakSanitizer waits for at exit.
	timeout --foreground -k 5 60 "$railyard" stats --listen 0 "$a" 2>"$work/server" &
	server=$!
	eventually grep '^Listening on 127.0.0.1:' "$work/server" && port=$(sed 's/.*://' "$work/server") &&
		exec 4<>"/dev/tcp/127.0.0.1/$port" && printf 'GET /met' >&4 &&
		ask "$port" GET /metrics | tee "$work/page" | grep -F 'Content-Type: text/plain; version=0.0.4' &&
		grep -Fx "railyard_process_pending_requests{pid=\"$a\",job=\"8\\\"1\\\\2\",rank=\"3\",host=\"$HOSTNAME\"} 2" "$work/page" &&
		! grep 'peer=' "$work/page" && "$railyard" stats --prometheus "$a" | grep 'rank="3",peer=' &&
		exits_with 0 ' 404 ' ask "$port" GET /other && exits_with 0 ' 405 ' ask "$port" DELETE /metrics &&
		exits_with 1 'cannot listen on 127.0.0.1.*in use' "$railyard" stats --listen ":$port" &&
		exits_with 2 'listen takes PORT' "$railyard" stats --listen 127.0.0.1:70000
	local status=$?
	kill "$server" && wait "$server" && return "$status"
}

check "stats --listen serves on loopback, with rank and job and without peers" stats_serves_prometheus
check "dump explains a hang while NCCL polls" dump_explains_a_hang poll
check "dump explains a hang while NCCL does not poll" dump_explains_a_hang sleep
check "dump reads a stopped process" dump_reads_a_stopped_process
check "an error tells what waited, and leaves a trace" an_error_tells_what_waited
check "a killed process leaves nothing to list" a_killed_process_leaves_nothing
if has_top; then
	check "top follows a process to its end, and quits" top_follows_and_quits
	check "top scrolls, follows the window's size and restores the screen" top_scrolls_and_resizes
	check "top gives the screen back while it is suspended" top_can_be_suspended
else
	skip "top" "it needs tmux"
fi
check "bad command lines are explained" bad_command_lines_are_explained
finish
