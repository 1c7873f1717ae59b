#!/usr/bin/env bash
# `railyard doctor --listen` and `--connect`, between two namespaces.
# shellcheck disable=SC2317,SC2016 source=tests/cli/doctor/common.sh
source "$TEST_SOURCE_DIR/tests/cli/doctor/common.sh"

# meet WITH_RAILS_OPTION...: after the commands in $before. The listener gets the variables in
# $there. Prints the JSON of the connecting side, then that of the listening side.
meet() {
	with-rails "$@" bash -c "${before:-}"'
		with-rails on b env $1 railyard doctor --json --listen --timeout 60 >"$0" &
		railyard doctor --json --connect "$(with-rails address "$2")" --rail-timeout "$3" $4
		status=$?
		wait
		cat "$0"
		exit $status' "$scratch/listener" "${there:-}" "${via:-b0}" "${patience:-30}" "${options:-}"
}

fields_are_documented() {
	local field manual
	manual=$(sed -n '/^## doctor$/,/^## /p' "$TEST_SOURCE_DIR/docs/commands.md")
	for field in $(jq -r '[paths | last | strings] | unique[]' "$scratch/listener"); do
		grep -qF "\`$field\`" <<<"$manual" || ! echo "$field" || return
	done
	[[ $field ]]
}

# The slow rail is so slow that the shaping alone decides, however busy the machine.
options='--min-rate 2' check "a throttled rail is marked at both ends" reports 0 '
	paths == ["rail0 rail0 ok", "rail1 rail1 slow"] and .peer.host == "host-b" and
	[troubles[].check] == ["peer"] and finds("peer"; "warning"; "rail1 here to rail1 on host-b is slow") and
	($all[1] | finds("peer"; "warning"; "rail1 on host-a is slow")) and
	.peer.paths[1].out_mbps < 60 and .peer.paths[1].out_mbps == $all[1].peer.paths[1].in_mbps' \
	meet --rate 500,50
check "the manual has every JSON field" fields_are_documented
options=--strict check "a link far below its speed fails --strict, though no other is faster" reports 1 '
	all($all[0, 1]; finds("peer"; "warning"; "fastest rail has only .* on a link of 10000 => .*--min-rate")) and
	[troubles[].check] == ["peer"]' meet --rate 30
options='--min-rate 0.1Gbit/s' check_row "a rail below --min-rate fails at both ends" reports 1 '
	paths == ["rail0 rail0 slow"] and all($all[0, 1]; finds("peer"; "failure"; "is slow.*below --min-rate"))' \
	meet --rails 1 --rate 50

patience=3 before='with-rails cut a0' via=b1 check_row \
	"a dead rail does not hide behind its standby, and fails a requirement" reports 1 '
	paths == ["rail0 rail0 dead", "rail1 rail1 ok"] and
	finds("peer"; "failure"; "rail0 here to rail0 on host-b is dead") and
	(finds("peer"; "failure"; "MTU") | not)' \
	meet --rate 500 env RAILYARD_REQUIRE=rails=2
check_row "rails listed in another order pair by subnet" reports 0 \
	'[paths[][:11]] == ["rail0 rail1", "rail1 rail0"] and all(.peer.paths[]; .in_mbps > 0)' \
	meet --reverse --rate 500
check_row "traffic that takes another interface is not counted as the rail's" reports 0 '
	finds("peer"; "warning"; "not measured: host-. .*another interface => .*arp_ignore") and
	all(.peer.paths[]; .rail == "rail0" or .state == "diverted")' \
	meet --rate 500 --rails 2,1 --layout switch --no-source-routes
# narrow MATCH: commands that make host b drop such packets unseen, as a switch would.
narrow() {
	echo "ip link set rail0 gso_max_segs 1 && with-rails on b ip link set rail0 gso_max_segs 1 &&
		with-rails on b nft 'add table netdev narrow; add chain netdev narrow in {
			type filter hook ingress device rail0 priority 0; }; add rule netdev narrow in $1 drop' || exit"
}
patience=2 before=$(narrow 'ip length > 4321') check_row \
	"a network that drops large packets is an MTU mismatch, with the size that passes" reports 1 '
	paths == ["rail0 rail0 dead"] and all($all[0, 1]; finds("peer"; "failure";
		"MTU mismatch: .* 9000 here and 9000 there.* above 4321 bytes => .*ip link set rail0 mtu 4321"))' \
	meet --rails 1 --mtu 9000
over_ipv6='export NCCL_SOCKET_FAMILY=AF_INET6; ip address add fd00::1/64 dev rail0 nodad
	with-rails on b ip address add fd00::2/64 dev rail0 nodad;'
patience=2 before="$over_ipv6 $(narrow 'meta length > 1500')" check_row "so it is over IPv6" reports 1 \
	'.rails[0].address == "fd00::1" and finds("peer"; "failure"; "MTU mismatch: .* above 1500 bytes")' \
	meet --rails 1 --mtu 9000
patience=2 before=$(narrow 'ip length > 1500 drop; add rule netdev narrow in ip protocol udp') check_row \
	"where UDP is barred, it is still suspected" reports 1 \
	'finds("peer"; "failure"; "dead for large messages only.* => .*lower MTU")' meet --rails 1 --mtu 9000
patience=1 check_row "a rail that crawls is not blamed on its cable or its MTU" reports 1 \
	'finds("peer"; "failure"; "too slow or lossy.*--rail-timeout.* => .*shaping")' meet --rails 1 --rate 1
if ldconfig -p | grep -q libibverbs.so.1; then
	before=$(fabric_nic mlx5_0 "'4: ACTIVE'") there=NCCL_NET=Railyard \
		check_row "only one host stands aside for NCCL's transport" reports 1 \
		'all($all[0, 1]; finds("peer"; "failure"; "Railyard on host-b but its own transport on host-a"))' \
		meet --rails 1
else
	skip "only one host stands aside" "NCCL's own transport needs libibverbs"
fi
before='ip link set rail0 mtu 1500 || exit' check_row "the hosts differ in their MTU" reports 0 \
	'paths == ["rail0 rail0 ok"] and finds("peer"; "warning"; "MTU is 1500 here and 9000 there")' \
	meet --rails 1 --mtu 9000 --rate 500
there=FI_PROVIDER=cxi check_row "the other host cannot start" reports 1 '
	finds("peer"; "failure"; "host-b fails 1 of its own") and paths == [] and ($all[1].passed | not)' \
	meet --rails 1
there="$strict STRICT_PROVIDER=cxi" check_row "the hosts have different providers" reports 1 \
	'finds("peer"; "failure"; "cannot talk to provider cxi on host-b")' meet --rails 1

# The listener's install holds a plugin that flips a bit in a small message.
faulty_install
there="-u NCCL_NET_PLUGIN PATH=$scratch/bad/bin FAULT=flip-last FAULT_BYTES=8 FAULT_AT=20" \
	check_row "a wrong byte fails, whatever else works" reports 1 \
	'paths == ["rail0 rail0 corrupt"] and finds("peer"; "failure"; "corrupts data.*wrong data")' meet --rails 1

# alone SCRIPT: with a bad setting, which spares the checks of this host.
alone() {
	with-rails --rails 1 env RAILYARD_LANES=99 bash -c "$1"
}
check_row "nobody listens" reports 1 'finds("peer"; "failure"; "cannot connect.*doctor --listen")' \
	alone 'railyard doctor --json --connect 10.77.0.2 --timeout 3'
check_row "nobody calls, but for a stranger" reports 1 'finds("peer"; "failure"; "no other host called")' \
	alone 'railyard doctor --json --listen 127.0.0.1:7000 --timeout 3 &
		until echo "GET /index.html HTTP/1.0" >/dev/tcp/127.0.0.1/7000 || ((SECONDS > 30)); do sleep 0.1; done
		wait $!'
check_row "the connecting side is killed in mid-test" reports 1 'finds("peer"; "failure"; "other host has gone")' \
	with-rails --rails 1 --rate 5 bash -c 'with-rails on b railyard doctor --json --listen --timeout 60 &
		listener=$!
		railyard doctor --connect 10.77.0.2 >&2 &
		visitor=$!
		until read -r _ sent _ < <(with-rails bytes a0); ((sent > 200000 || SECONDS > 60)); do sleep 0.2; done
		kill -KILL $visitor; wait $listener'
check_row "both ends name another version" reports 1 '
	finds("peer"; "failure"; "port 7001, runs another version of .railyard doctor. => .*same version")' \
	alone "railyard doctor --listen 127.0.0.1:7000 --timeout 60 >/dev/null 2>'$scratch/told' & listener=\$!
		'$relay' 7001 7000 8 8 & railyard doctor --json --connect 127.0.0.1:7001; status=\$?
		kill -KILL \$listener; grep 'ignoring 127.*another version' '$scratch/told' >&2 && exit \$status; exit 2"
check_row "bench listens there instead" reports 1 'finds("peer"; "failure"; "port 7245, has gone")' \
	alone 'railyard bench --listen --timeout 60 & railyard doctor --json --connect 127.0.0.1:7245
		status=$?; kill -KILL $!; exit $status'
finish
