#!/bin/bash
# What a rank says of a live peer that it cannot reach, between two network namespaces.
# shellcheck disable=SC2317 source=tests/rigs/support/tap.sh
set -u
. "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"

with_rails=$TEST_SOURCE_DIR/scripts/with-rails
if ! reason=$("$with_rails" --rails 1 with-rails cut 0 reset 2>&1); then
	echo "Skipped: $reason"
	exit 77
fi

# warns WANTED UNWANTED COMMAND: after the command has run on host a, connecting to b fails.
warns() {
	local output
	output=$(exits_with 1 'ry_net_connect.* gave ncclRemoteError' "$with_rails" --rails 1 \
		bash -ec "$3"'; exec "$@"' bash "$TEST_BUILD_DIR/tests/nccl/carry" rail0 rail0 with-rails on b)
	local status=$?
	echo "$output"
	((status == 0)) && grep -qE "$1" <<<"$output" && ! grep -qE "$2" <<<"$output"
}

death='killed|crashed|is gone:'
own_address="is also one of this host's own.*NCCL_SOCKET_IFNAME"

check "behind a firewall that refuses, it is not called killed" \
	warns 'has never answered on rail0.*firewall' "$death|$own_address" 'with-rails cut 0 reset'
check "an address that both hosts have is named as the cause" \
	warns "10\.77\.0\.1:.* $own_address" "$death" \
	'with-rails on b ip address flush rail0; with-rails on b ip address add 10.77.0.1/24 dev rail0'
check "also if this host has it on another interface" \
	warns "10\.77\.0\.2:.* $own_address" "$death" 'ip address add 10.77.0.2/32 dev lo'
finish
