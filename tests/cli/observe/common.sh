# shellcheck shell=bash
# Sourced by the tests of top, stats and dump. Each case starts two ranks, whose ids are $a and $b.
# shellcheck source=tests/rigs/support/tap.sh
. "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"

railyard=$TEST_BUILD_DIR/railyard
on_b=()

eventually() {
	local deadline=$((SECONDS + 30))
	until "$@" >"$scratch/.try" 2>&1; do
		if ((SECONDS > deadline)); then
			cat "$scratch/.try"
			echo "never true: $*"
			return 1
		fi
		sleep 0.1
	done
}

end_ranks() {
	touch "$work/stop" "$work/end"
	[[ ! -S $work/tmux ]] || tmux -S "$work/tmux" kill-server
	kill -KILL "$a" "$b"
	wait
	cat "$work"/?.log
}

# start_ranks RAILS WHAT
start_ranks() {
	work=$(mktemp -d "$scratch/XXXXXX")
	"$TEST_BUILD_DIR/tests/cli/observe/rank" "$work" a "$@" >"$work/a.log" 2>&1 &
	a=$!
	"${on_b[@]}" "$TEST_BUILD_DIR/tests/cli/observe/rank" "$work" b "$@" >"$work/b.log" 2>&1 &
	b=$!
	trap end_ranks EXIT
	eventually test -e "$work/a.ready" -a -e "$work/b.ready"
}

# holds FILTER COMMAND...: the command prints one JSON value, for which jq's filter is true.
holds() {
	local filter=$1 json
	shift
	json=$("$@") && printf '%s\n' "$json" &&
		jq -es --argjson a "$a" --argjson b "$b" "length == 1 and (.[0] | $filter)" <<<"$json"
}

stats_hold() {
	holds "$1" "$railyard" stats --json --interval 100ms "${@:2}"
}

# Stops the stream, and compares both ranks' counters with what they say that they moved.
counters_are_exact() {
	touch "$work/stop"
	eventually test -e "$work/a.totals" -a -e "$work/b.totals" || return
	local bytes messages
	read -r bytes messages <"$work/a.totals"
	stats_hold "(.processes | length == 2) and all(.processes[];
		([.rails[].sent.bytes] | add) == $bytes and
		([.rails[].received.bytes] | add) + .bytes_received_on_unknown_rail == $bytes and
		(.peers | length == 1) and all(.peers[0] | .sent, .received;
			.bytes == $bytes and .messages == $messages and
			.eager_messages > 0 and .eager_messages < .messages))" "$a" "$b"
}

has_top() {
	command -v tmux >/dev/null
}

# start_top COLUMNS ARGUMENT...
start_top() {
	# shellcheck disable=SC2016
	LC_ALL=C.UTF-8 tmux -u -f /dev/null -S "$work/tmux" new-session -d -x "$1" -y 24 \
		sh -c 'trap : INT; "$@"; echo "top ended with $?"; sleep 60' sh "$railyard" top "${@:2}"
}

top_shows() {
	local screen
	screen=$(tmux -u -S "$work/tmux" capture-pane -p)
	printf '%s\n' "$screen"
	LC_ALL=C.UTF-8 grep -qE -- "$1" <<<"$screen"
}
