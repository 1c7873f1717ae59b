#!/bin/bash
# Ethernet interfaces as the rails of one fused device, between two network namespaces.
# shellcheck disable=SC2317 source=tests/rigs/support/tap.sh
set -u
. "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"

with_rails=$TEST_SOURCE_DIR/scripts/with-rails
if ! reason=$("$with_rails" --rate 400 true 2>&1); then
	echo "Skipped: $reason"
	exit 77
fi

# carries SENDING RECEIVING [OPTION OF with-rails]...: the digits say which rails must carry data.
carries() {
	local sending receiving
	sending=$(sed 's/./,rail&/g; s/^,//' <<<"$1")
	receiving=$(sed 's/./,rail&/g; s/^,//' <<<"$2")
	"$with_rails" --rate 400 "${@:3}" \
		"$TEST_BUILD_DIR/tests/nccl/carry" "$sending" "$receiving" with-rails on b
}

leaves_out() {
	CARRY_WARNING="rail $1 reaches no rail" carries "${@:2}"
}

chooses() {
	RAILYARD_RAILS=$1 carries "${@:2}"
}

check_row "2 rails on subnets of their own" carries 01 01 --rails 2
check_row "4 rails listed in opposite orders" carries 0123 0123 --rails 4 --reverse
check_row "4 rails on one subnet" carries 0123 0123 --rails 4 --layout switch
check_row "2 rails on one subnet, where the first guess reaches nothing" \
	carries 01 01 --rails 2 --layout wires --reverse
check_row "4 rails to 2" carries 0123 01 --rails 4,2 --layout switch
check_row "1 rail to 3" carries 0 012 --rails 1,3 --layout switch
check_row "a first rail that reaches nothing" leaves_out rail0 12 12 --rails 3 --nowhere a0
check_row "a rail without a partner" leaves_out rail2 01 01 --rails 3,2
check_row "RAILYARD_RAILS leaves out a dead rail" chooses ^rail1 02 02 --rails 3 --nowhere a1
finish
