#!/usr/bin/env bash
# top, stats and dump on two hosts joined by two rails: one is throttled or cut, or a peer is late.
# shellcheck disable=SC2016,SC2317
set -u
with_rails=$TEST_SOURCE_DIR/scripts/with-rails
if [[ -z ${WITH_RAILS-} ]]; then
	exec "$with_rails" --rails 2 --rate 600 "$0"
fi
# shellcheck source=tests/cli/observe/common.sh
. "$TEST_SOURCE_DIR/tests/cli/observe/common.sh"
on_b=(with-rails on b)

health_is() {
	stats_hold "(.processes | length == 2) and all(.processes[]; [.rails[].health] == $1)" \
		"$a" "$b"
}

# The kernel's counts have headers and probes in them too.
rail_agrees_with_the_kernel() {
	local wire
	read -r _ wire _ < <(with-rails bytes "a$1")
	stats_hold ".processes[0].rails[$1].sent.bytes as \$sent |
		\$sent < $wire and \$sent > 0.8 * $wire and
		(.processes[1] | .rails[$1].received.bytes as \$received |
		\$received <= \$sent and \$received + .bytes_received_on_unknown_rail >= \$sent)" \
		"$a" "$b"
}

top_points_at_it() {
	start_top 80 --interval 200ms "$a" && eventually top_shows "$a +rail1 +SLOW " &&
		eventually top_shows "$a +rail0 +ok .*Mb/s █" &&
		eventually top_shows "^! rail1 is slow in process $a"
}

a_throttled_rail_is_named() {
	with-rails rate 1 100 && start_ranks 2 stream &&
		eventually stats_hold 'all(.processes[].rails[0]; .sent.bytes > 8e6)' "$a" "$b" &&
		eventually health_is '["ok", "slow"]' &&
		exits_with 0 "^! rail1 is slow in process $a" "$railyard" stats --interval 1ms "$a" &&
		exits_with 0 '^railyard_rail_health\{pid="'"$a"'",rail="rail1",state="slow"\} 1$' \
			"$railyard" stats --prometheus "$a" &&
		{ ! has_top || top_points_at_it; } &&
		counters_are_exact && rail_agrees_with_the_kernel 0 && rail_agrees_with_the_kernel 1
}

a_cut_rail_is_named() {
	with-rails rate 1 600 && start_ranks 2 stream &&
		eventually stats_hold 'all(.processes[].rails[]; .sent.bytes > 4e6)' "$a" "$b" &&
		with-rails cut 0 && eventually health_is '["down", "ok"]' &&
		exits_with 0 "^! rail0 is down between process $a and host-b \(process $b\)" \
			"$railyard" stats --interval 1ms "$a" &&
		with-rails restore 0 && eventually health_is '["ok", "ok"]' &&
		stats_hold '.processes[0] | .rails[0].failovers > 0 and
			.peers[0].failovers > 0 and .peers[0].errors == 0' "$a" &&
		counters_are_exact
}

# Two of the four listeners count.
an_accept_that_nobody_connects_to_is_shown() {
	local warning='WARN .*no peer has connected to an accept on rail0 for 2 s'
	RAILYARD_PEER_TIMEOUT=2 start_ranks 1 late && eventually grep "$warning" "$work/a.log" &&
		holds '.engines[0] | .waiting == 2 and all(.waits[]; .request == "accept" and
			.waiting_for == "a peer to connect" and .waited_seconds > 1.5 and
			.peer.state == "unknown")' "$railyard" dump --json "$a" &&
		exits_with 0 'accept .* other peers +unknown +a peer to connect' "$railyard" dump "$a" &&
		stats_hold '.processes[0].peers | map([.pending, .health]) == [[2, "idle"]]' "$a" &&
		touch "$work/stop" && eventually test -e "$work/a.totals" &&
		eventually exits_with 0 'nothing waits' "$railyard" dump "$a" && counters_are_exact &&
		[[ $(grep -c WARN "$work/a.log") == 1 ]]
}

has_top || skip "top points at a throttled rail" "it needs tmux"
check "a throttled rail is named, and the bytes are those sent" a_throttled_rail_is_named
check "a cut rail is named until it is back, and repeats count once" a_cut_rail_is_named
check "an accept that nobody connects to is shown, warned of once, and can still succeed" \
	an_accept_that_nobody_connects_to_is_shown
finish
