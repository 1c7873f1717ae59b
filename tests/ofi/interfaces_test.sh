#!/usr/bin/env bash
# Which interfaces and addresses become rails, on hosts made of network namespaces.
set -uo pipefail
PATH=$TEST_BUILD_DIR:$PATH:/usr/sbin:/sbin
if [[ ${1:-} != --inside ]]; then
	isolate=(unshare --net --mount)
	((EUID == 0)) || isolate+=(--map-root-user)
	"${isolate[@]}" sh -c 'mount -t tmpfs tmpfs /run && ip netns add a && ip link add type veth' || exit 77
	exec "${isolate[@]}" "$0" --inside
fi
# shellcheck source=tests/rigs/support/tap.sh
source "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"
mount -t tmpfs tmpfs /run
unset NCCL_SOCKET_IFNAME "${!RAILYARD_@}" "${!FI_TCP_@}"
export FI_PROVIDER=tcp

# on HOST COMMANDS: one command of ip on each line.
on() {
	ip -n "$1" -batch - <<<"$2"
}

# add HOST NAME ADDRESS TYPE...: an interface that is up; "-" for no address.
add() {
	on "$1" "link add name $2 ${*:4}"$'\n'"link set $2 up" &&
		{ [[ $3 == - ]] || on "$1" "address add $3 dev $2"; }
}

# wire NAME ADDRESS [ADDRESS]: a veth from host a to host b, of one name on both.
wire() {
	add a "$1" "$2" type veth peer name "$1" netns b && on b "link set $1 up" &&
		{ [[ -z ${3:-} ]] || on b "address add $3 dev $1"; }
}

# A macvlan whose parent is in another namespace stands for a physical NIC.
nic() {
	add b "below-$1" - type veth peer name "far-$1" && on b "link set far-$1 up
		link add name $1 link below-$1 netns a type macvlan" && on a "link set $1 up" &&
		{ [[ $2 == - ]] || on a "address add $2 dev $1"; }
}

# bridge NAME ADDRESS PORT
bridge() {
	add a "$1" "$2" type bridge && on a "link set $3 master $1"
}

new_hosts() {
	for host in a b; do
		ip netns del "$host" 2>/dev/null
		ip netns add "$host" && on "$host" "link set lo up" || return
	done
}

# The kernel reports a new link as running up to a second late.
await_links() {
	for _ in {1..50}; do
		{ ip -n a -o link show up && ip -n b -o link show up; } | grep -qE 'NO-CARRIER|state (LOWERLAYER)?DOWN' || return 0
		sleep 0.1
	done
}

# rails EXPECTED [NAME=VALUE]...: the rails and standbys of host a.
rails() {
	await_links
	ip netns exec a env "${@:2}" railyard topo --json |
		jq -r '[.devices[] | .rails[], .standby[]] | unique | join(" ")' | diff <(echo "$1") -
}

# reaches ADDRESS [NAME=VALUE]...: checked traffic passes between a and b, which has that address.
reaches() {
	local bench=(env "${@:2}" RAILYARD_PEER_TIMEOUT=5 timeout 60 railyard bench --no-baseline --timeout 30s) status=0
	await_links
	ip netns exec b "${bench[@]}" --listen "$1" &
	ip netns exec a "${bench[@]}" --connect "$1" --sizes 8,512K --runs 1 --duration 10ms || status=1
	wait $! && return "$status"
}

first_address() {
	new_hosts && wire eth0 10.1.0.1/24 10.1.0.2/24 && on a "address add 192.168.77.1/24 dev eth0
		address add 10.0.0.1/24 dev eth0 label eth0:1" && reaches 10.1.0.2
}

# As under BGP: the links have only link-local addresses.
address_on_lo() {
	new_hosts && wire eth0 169.254.0.1/30 169.254.0.2/30 &&
		on a "address add 10.9.0.1/32 dev lo
			route add 10.9.0.2 via 169.254.0.2 src 10.9.0.1" &&
		on b "address add 10.9.0.2/32 dev lo label lo:1
			route add 10.9.0.1 via 169.254.0.1 src 10.9.0.2" &&
		rails lo && reaches 10.9.0.2 "$@"
}

address_on_lo_beside_a_nic() {
	new_hosts && wire eth0 10.1.0.1/24 && on a "address add 10.9.0.1/32 dev lo" && rails eth0
}

address_on_a_dummy() {
	new_hosts && wire eth0 169.254.0.1/30 && add a host 10.9.0.1/32 type dummy && rails host &&
		wire eth1 10.1.0.1/24 && rails eth1
}

host_only_bridges() {
	new_hosts && wire guest - && bridge lan 192.168.50.1/24 guest && rails lan &&
		add a inner 10.8.0.1/32 type veth peer name outer && on a "link set outer up" &&
		wire eno1 10.1.0.1/24 && rails eno1 && rails "eno1 lan" RAILYARD_RAILS=eno,lan
}

overlay() {
	new_hosts && nic eno1 10.1.0.1/24 && add a pods 10.244.0.0/32 type vxlan id 1 dev eno1 dstport 4789 nolearning &&
		rails eno1 && on a "route add default dev pods" && rails "eno1 pods"
}

bridge_on_a_nic() {
	new_hosts && nic eno1 - && nic eno2 10.2.0.1/24 && bridge cni0 10.1.0.1/24 eno1 && rails "cni0 eno2"
}

# stacked TYPE...: a link on eno1, which has no address itself.
stacked() {
	new_hosts && nic eno1 - && nic eno2 10.2.0.1/24 && add a top 10.1.0.1/24 "$@" &&
		{ [[ $* != *bond ]] || on a "link set eno1 down"$'\n'"link set eno1 master top"; } && rails "eno2 top"
}

veths_beside_a_nic() {
	new_hosts && wire eth0 10.1.0.1/24 && wire eth1 10.2.0.1/24 && on a "route add default via 10.1.0.2" &&
		rails "eth0 eth1" && nic net1 10.3.0.1/24 && rails "eth0 net1"
}

three_wires() {
	new_hosts && wire eth0 10.1.0.1/24 && wire eth1 10.2.0.1/24 && wire eth2 10.3.0.1/24 && rails "$@"
}

# check_with TYPE NAME COMMAND...: a case that needs a kind of link.
check_with() {
	if ip link add name probe type veth peer name far && [[ $(ip link add link far type "$1" 2>&1) != *Unknown* ]]; then
		check "${@:2}"
	else
		skip "$2" "the kernel has no $1"
	fi
	ip link del probe
}

check "an interface uses its first address" first_address
check "a routable address on lo is used where the links have none" address_on_lo
check "and where lo is named, on rxm too" address_on_lo NCCL_SOCKET_IFNAME==lo 'FI_PROVIDER=tcp;ofi_rxm'
check "but not beside a NIC that has one" address_on_lo_beside_a_nic
check_with dummy "the same goes for a dummy" address_on_a_dummy
check "a host-only bridge is used only alone or by name" host_only_bridges
check_with macvlan "a bridge on a NIC is a rail, whatever its name" bridge_on_a_nic
check_with vlan "so is a VLAN" stacked link eno1 type vlan id 5
check_with bond "and a bond" stacked type bond
check_with macvlan "beside a NIC, a veth needs the default route" veths_beside_a_nic
check_with macvlan "so does an overlay" overlay
check "FI_TCP_IFACE limits the rails" three_wires eth1 FI_TCP_IFACE=eth1
check "each entry may have its own ^" three_wires eth2 RAILYARD_RAILS=^eth0,^eth1
finish
