#!/usr/bin/env bash
# `railyard bench --listen` and `--connect`, in a network namespace of this test's own.
# shellcheck disable=SC2317,SC2016
PATH=$PATH:/usr/sbin
if [[ $1 != --inside ]]; then
	unshare -rn ip link set lo up || { echo "skipped: cannot make a network namespace" && exit 77; }
	exec unshare -rn "$0" --inside
fi
ip link set lo up
# shellcheck source=tests/cli/common.sh
source "$TEST_SOURCE_DIR/tests/cli/common.sh"

# eventually COMMAND...
eventually() {
	local deadline=$((SECONDS + 60))
	until "$@"; do
		((SECONDS < deadline)) || return
		sleep 0.05
	done
}

# in_background COMMAND...: sets $job. The command ends with the case, at the latest.
in_background() {
	"$@" &
	job=$!
	trap 'jobs -p | xargs -r kill 2>/dev/null' EXIT
}

# start_listener OPTION...: sets $listener and $port.
start_listener() {
	: >"$scratch/listener"
	in_background "${on_far_host[@]}" railyard bench "$@" 2>"$scratch/listener"
	listener=$job
	eventually grep -q '^Listening on' "$scratch/listener" || return
	port=$(sed -n 's/^Listening on .*://p' "$scratch/listener")
}

# listener_ends STATUS PATTERN
listener_ends() {
	wait "$listener"
	local status=$?
	cat "$scratch/listener"
	((status == $1)) && grep -qE -- "$2" "$scratch/listener"
}

# meet LISTEN_ADDRESS HOST
meet() {
	start_listener --listen "$1" --port 0 &&
		json_holds '[.networks[].name] == ["plain TCP", "Railyard"]' --connect "$2:$port" --sizes 8,1M &&
		listener_ends 0 '^Done'
}

connecting_side_rules() {
	start_listener --listen --sizes 8 --comms 1 &&
		json_holds '.peer == "localhost" and .comms == 2 and .networks[0].results[0].bytes == 99' \
			--connect localhost --sizes 99 --comms 2 --no-baseline && listener_ends 0 ':7245$'
}

another_version_is_refused() {
	local refusal="different versions of 'railyard bench'"
	start_listener --listen 127.0.0.1:0 && in_background "$relay" 7002 "$port" 16 -1 &&
		exits_with 1 "$refusal" bench --connect 127.0.0.1:7002 --sizes 8 &&
		bench --connect "127.0.0.1:$port" --sizes 8 && listener_ends 0 "refusing 127.*$refusal"
}

connecting_side_may_start_first() {
	in_background bench --connect 127.0.0.1 --port 7001 --sizes 8
	sleep 0.3
	railyard bench --listen=127.0.0.1:7001 && wait "$job"
}

strangers_are_ignored() {
	start_listener --listen 127.0.0.1:0 || return
	echo 'GET /index.html HTTP/1.0' >"/dev/tcp/127.0.0.1/$port"
	: >"/dev/tcp/127.0.0.1/$port"
	exec 3<>"/dev/tcp/127.0.0.1/$port" # and says nothing
	bench --connect "127.0.0.1:$port" --sizes 8 && listener_ends 0 'ignoring .* not speak the protocol'
}

plugin_counts_must_match() {
	start_listener --listen 127.0.0.1:0 &&
		exits_with 1 'names 2 plugins and the listening side 1' \
			bench --connect "127.0.0.1:$port" --plugin "$ours" --plugin "$ours" &&
		bench --connect "127.0.0.1:$port" --sizes 8 && listener_ends 0 refusing
}

plugins_must_match() {
	start_listener --listen 127.0.0.1:0 --plugin "$faulty" &&
		exits_with 1 "'Railyard' where the listening side loaded 'Faulty'" \
			bench --connect "127.0.0.1:$port" && listener_ends 1 'ended early'
}

listener_has_its_own_device() {
	start_listener --listen 127.0.0.1:0 --device 3 &&
		exits_with 1 'listening side: there is no device 3' bench --connect "127.0.0.1:$port" &&
		listener_ends 1 'no device 3'
}

# remote_fault FAULT CONNECTING_SIDE_SAYS LISTENER_SAYS
remote_fault() {
	FAULT=$1 start_listener --listen 127.0.0.1:0 --plugin "$faulty" &&
		exits_with 1 "$2" bench --connect "127.0.0.1:$port" --plugin "$faulty" --sizes 4099 &&
		listener_ends 1 "$3"
}

port_in_use() {
	start_listener --listen 127.0.0.1:0 &&
		exits_with 1 'cannot listen on .*in use' railyard bench --listen "127.0.0.1:$port"
}

# other_program WHAT_IT_SAYS PATTERN
other_program() {
	in_background perl -MIO::Socket::INET -e '
		my $listener = IO::Socket::INET->new(LocalAddr => "127.0.0.1:7002", Listen => 1, ReuseAddr => 1);
		my $caller = $listener->accept;
		print $caller $ARGV[0];
		1 while <$caller>' "$1"
	exits_with 1 "$2" bench --connect 127.0.0.1:7002 --timeout 3
}

has_children() {
	[[ $(<"/proc/$1/task/$1/children") ]]
}

# start_long_run HOST: sets $connector.
start_long_run() {
	start_listener --listen "$1:0" --timeout 5 || return
	in_background railyard bench --connect "$1:$port" --timeout 5 --duration 60 2>"$scratch/connector"
	connector=$job
	eventually has_children "$listener" && sleep 1
}

connector_fails() {
	wait "$connector"
	(($? == 1)) && grep -E 'plain TCP|railyard.so' "$scratch/connector"
}

connector_is_killed() {
	start_long_run 127.0.0.1 && kill -KILL "$connector" && listener_ends 1 'ended early'
}

listener_is_killed() {
	start_long_run 127.0.0.1 && kill -KILL "$listener" && connector_fails
}

# A second namespace at 192.0.2.2, in which later listeners start.
add_far_host() {
	ip link delete wire 2>/dev/null
	in_background unshare -n sleep 300
	eventually grep -qx sleep "/proc/$job/comm" || return
	on_far_host=(nsenter --net="/proc/$job/ns/net")
	export NCCL_SOCKET_IFNAME='=wire'
	ip link add wire type veth peer name wire netns "$job" &&
		ip address add 192.0.2.1/24 dev wire && ip link set wire up &&
		"${on_far_host[@]}" sh -c \
			'ip address add 192.0.2.2/24 dev wire && ip link set wire up && ip link set lo up' &&
		eventually sh -c 'ip link show wire | grep -q "state UP"'
}

two_hosts() {
	add_far_host && meet 192.0.2.2 192.0.2.2
}

cable_is_pulled() {
	add_far_host && start_long_run 192.0.2.2 && ip link set wire down &&
		connector_fails && listener_ends 1 'ended early'
}

on_far_host=()
check "IPv4" meet 127.0.0.1 127.0.0.1
if ip -6 address show lo | grep -q ::1; then
	check "IPv6" meet ::1 '[::1]'
else
	skip "IPv6" "this kernel has none"
fi
check "every address, the default port, and the connecting side's options" connecting_side_rules
check "the connecting side may start first" connecting_side_may_start_first
check "strangers do not disturb a listener" strangers_are_ignored
check "both sides must name as many plugins" plugin_counts_must_match
check "both sides must load the same plugin" plugins_must_match
check "the listening side may choose its device" listener_has_its_own_device
check "both sides report wrong data" remote_fault flip 'listening side: wrong data' 'wrong data'
check "both sides report a crash" remote_fault die 'listening side, has gone|failed with' 'died'

check "nobody listens" exits_with 1 'cannot connect to 127.0.0.1, port 7003, within 300 ms: .*refused' \
	bench --connect 127.0.0.1:7003 --timeout 300ms
check "nobody connects" exits_with 1 'arrived within 300 ms' railyard bench --listen --timeout 0.3
check "an unknown name" exits_with 1 "cannot resolve 'nowhere.invalid'" bench --connect nowhere.invalid
check "another host's address" exits_with 1 'cannot listen on 192.0.2.9' railyard bench --listen 192.0.2.9
check "a port in use" port_in_use
check "another program answers" other_program 'SSH-2.0-Another_server' 'does not speak the protocol'
check "another program is silent" other_program '' 'did not answer in time'
check "the connecting side is killed" connector_is_killed
check "the listening side is killed" listener_is_killed

if ip link add wire type veth 2>/dev/null; then
	check "two hosts" two_hosts
	check "a pulled cable ends both sides" cable_is_pulled
else
	skip "two hosts" "this kernel has no veth"
fi
check "both sides name another version, and the listener goes on" another_version_is_refused
finish
