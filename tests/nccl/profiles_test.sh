#!/bin/bash
# The profiles as NCCL meets them: through the built library.
set -uo pipefail
# shellcheck source=tests/rigs/support/tap.sh
. "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"

unset "${!FI_@}" "${!NCCL_@}"
export ASAN_OPTIONS=${ASAN_OPTIONS:+$ASAN_OPTIONS:}verify_asan_link_order=0
start=$TEST_BUILD_DIR/tests/rigs/plugin/start

# starts STATUS WANTED UNWANTED VARIABLE=VALUE...: two patterns, for its log and environment.
starts() {
	exits_with "$1" "$2" env "${@:4}" "$start" >"$scratch/out"
	local status=$?
	grep -E 'NCCL_|FI_|Railyard' "$scratch/out"
	((status == 0)) && ! head -n -1 "$scratch/out" | grep -E -- "$3"
}

says_it_once() {
	[[ $(FI_PROVIDER=tcp "$start" 2>&1 | grep -c 'platform Ethernet: set FI_TCP_MAX_RX_SIZE=256') == 1 ]]
}

a_child_knows_our_defaults_from_the_users() {
	local inherited
	mapfile -t inherited < <(FI_PROVIDER=tcp "$start" 2>&1 | grep -E '^(_RAILYARD_)?FI_')
	[[ ${inherited[*]} == *FI_TCP_MAX_RX_SIZE=256* ]] &&
		starts 0 ': set FI_TCP_MAX_RX_SIZE=256' 'kept your|^FI_OFI_RXM_MSG' \
			"${inherited[@]}" FI_OFI_RXM_USE_SRX=0
}

# Two interfaces that form one device: on a fabric, that would call for a topology file.
# shellcheck disable=SC2016
on_two_nics=(unshare -rnm bash -ec '
	mount -t tmpfs none /sys/class/net && mount -t tmpfs none /sys/bus/pci/devices
	ip link add nic1 type veth peer name nic2
	for i in 1 2; do
		ip address add 10.0.$i.1/24 dev nic$i && ip link set nic$i up
		mkdir /sys/class/net/nic$i /sys/bus/pci/devices/5717:0$i:00.0
		ln -s /sys/bus/pci/devices/5717:0$i:00.0 /sys/class/net/nic$i/device
		echo 100000 >/sys/class/net/nic$i/speed
	done
	exec "$@"' -)

ethernet_gets_no_topology_file() {
	grep -v 'gpu 5717:13' "$TEST_SOURCE_DIR/tests/rigs/machines/paired.machine" |
		"$TEST_SOURCE_DIR/tests/rigs/machines/make-machine" >"$scratch/machine.xml" &&
		starts 0 'device 0 is nic1\+nic2' '^NCCL_[^S]' FI_PROVIDER=tcp RAILYARD_RAILS=nic \
			HWLOC_XMLFILE="$scratch/machine.xml" "${on_two_nics[@]}"
}

# Its one unsetenv names no variable, and only waits for libc's lock.
never_edits_the_environment_in_place() {
	nm -D --undefined-only "$TEST_BUILD_DIR/.libs/libnccl-net-railyard.so" >"$scratch/imports" &&
		grep -w getenv "$scratch/imports" &&
		! grep -wE 'setenv|putenv|clearenv' "$scratch/imports"
}

check "tcp gets its defaults alone" starts 0 '^FI_TCP_MAX_RX_SIZE=256$' '^NCCL_[^S]' FI_PROVIDER=tcp
check "one line says what was set" says_it_once
check "the user's value for libfabric wins" starts 0 'kept your FI_TCP_MAX_RX_SIZE=4096' \
	'RX_SIZE=256' FI_PROVIDER=tcp FI_TCP_MAX_RX_SIZE=4096
check "a child process knows our defaults from the user's" a_child_knows_our_defaults_from_the_users
if "${on_two_nics[@]}" true 2>/dev/null; then
	check "Ethernet gets no topology file" ethernet_gets_no_topology_file
else
	skip "Ethernet gets no topology file" "this system allows no namespace with a veth pair"
fi
check "a failed start leaves nothing behind" starts 1 '^FI_PROVIDER=tcp$' '^FI_(TCP|OFI)' \
	FI_PROVIDER=tcp NCCL_SOCKET_IFNAME==no-such-nic
check "the library imports no setenv" never_edits_the_environment_in_place
finish
