#!/bin/bash
# Endpoints between two network namespaces: rails that share a subnet, and outages.
# TEST_OUTAGE sets the seconds that an outage lasts.
set -u
here=$(dirname "$0")
# shellcheck source=tests/rigs/support/tap.sh
. "$here/../rigs/support/tap.sh"

with_rails=$here/../../scripts/with-rails
hosts=$TEST_BUILD_DIR/tests/ofi/hosts
"$with_rails" with-rails cut 0 || exit 77

# one_subnet LAYOUT 'NAME=VALUE...' COMMAND...: without source routes, and with those on both hosts.
one_subnet() {
	# shellcheck disable=SC2016 # for the inner shell
	"$with_rails" --layout "$1" --no-source-routes bash -ec '
		for host in a b; do
			for each in $0; do
				with-rails on $host sh -c "echo ${each#*=} >/proc/sys/net/ipv4/conf/all/${each%=*}"
			done
		done
		exec "$@"' "${@:2}"
}

# Then the plugin has to ask by IPv6 whether two interfaces are on one wire.
without_raw_sockets() {
	# shellcheck disable=SC2016 # for the inner shell
	one_subnet "$1" arp_ignore=0 bash -ec '
		for rail in a0 a1 b0 b1; do
			with-rails on ${rail:0:1} ip address add fe80::$rail/64 dev rail${rail:1} nodad
		done
		exec setpriv --bounding-set -net_raw "$@"' - "${@:2}"
}

# They mostly wait, so they run side by side.
outages() {
	local stall job jobs=() failed=0
	for stall in {0..5}; do
		"$with_rails" "$hosts" outage "$stall" &
		jobs+=($!)
	done
	for job in "${jobs[@]}"; do
		wait "$job" || failed=1
	done
	return "$failed"
}

export FI_PROVIDER=tcp
check_row "wires on one subnet are rails" one_subnet wires arp_ignore=0 "$hosts" bound
check_row "so are a switch's, with the ARP settings" \
	one_subnet switch 'arp_ignore=1 arp_announce=2' "$hosts" bound
check_row "and wires with them" one_subnet wires 'arp_ignore=1 arp_announce=2' "$hosts" bound
check_row "or with source routes" "$with_rails" --layout switch "$hosts" bound
check_row "the first rail returns to its own wire" one_subnet wires arp_ignore=0 "$hosts" returned
EXPECTED_SETTING=arp_ignore=1 check_row "a switch without arp_ignore works, with a warning" \
	one_subnet switch arp_ignore=0 "$hosts" unbound
EXPECTED_SETTING=arp_announce=2 check_row "so does one without arp_announce" \
	one_subnet switch arp_ignore=1 "$hosts" half-set
EXPECTED_SETTING=rp_filter=2 check_row "so does a strict rp_filter" \
	one_subnet switch rp_filter=1 "$hosts" unbound
if [[ -d /proc/sys/net/ipv6 ]]; then
	check_row "wires are recognised without privilege" without_raw_sockets wires "$hosts" bound
	EXPECTED_SETTING=arp_ignore=1 check_row "and so is a switch" \
		without_raw_sockets switch "$hosts" unbound
else
	skip "wires are recognised without privilege" "no IPv6"
fi
for FI_PROVIDER in tcp "tcp;ofi_rxm"; do
	check_row "subnets and resets on $FI_PROVIDER" "$with_rails" "$hosts" subnets
	check_row "a blocked connection is reset on $FI_PROVIDER" "$with_rails" --mtu 9000 "$hosts" mtu
	check_row "traffic resumes after an outage on $FI_PROVIDER" outages
done
check_row "wires on one subnet are rails on $FI_PROVIDER" one_subnet wires arp_ignore=0 "$hosts" bound
finish
