#!/bin/bash
# Usage: scripts/in-roce-vm tests/providers/roce_test.sh
# The emulated machine's two soft-RoCE NICs: where they are, choosing them, and fusing them.
# shellcheck disable=SC2317 source=tests/rigs/support/tap.sh
set -u
. "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"

if [[ ! ${IN_ROCE_VM:-} ]]; then
	echo "Skipped: this runs only under scripts/in-roce-vm."
	exit 77
fi
unset FI_PROVIDER
export NCCL_NET=Railyard
start_log=$TEST_BUILD_DIR/tests/rigs/plugin/start_log

are_placed() {
	"$start_log" >"$scratch/log" 2>&1
	cat "$scratch/log"
	grep -F 'device 0 is rxe0-rdm (PCI 0000:43:00.0, NUMA node 0), with standby rxe1' "$scratch/log" &&
		grep -F 'device 1 is rxe1-rdm (PCI 0000:83:00.0, NUMA node 1), with standby rxe0' "$scratch/log"
}

check "the NICs have their true PCI addresses and NUMA nodes" are_placed
check "unasked, the plugin leaves them to NCCL" \
	exits_with 1 'stands aside.* rxe0, rxe1' env -u NCCL_NET "$start_log"
check "a variable that verbs cannot follow is named" \
	exits_with 0 'cannot follow NCCL_IB_TC' env NCCL_IB_TC=106 "$start_log"
check "NCCL_IB_HCA picks a NIC" \
	exits_with 0 'rails rxe1, lanes' env NCCL_IB_HCA==rxe0:2,rxe1:1 "$start_log"
check "NICs that a job passes over for tcp are named" \
	exits_with 0 'does not offer: rxe0, rxe1. FI_PROVIDER=tcp rules out provider verbs' \
	env FI_PROVIDER=tcp NCCL_SOCKET_IFNAME==lo "$start_log"
# Fused in the same order, each NIC would send to itself, and no counter would see it.
check "both carry data as one fused device" \
	"$TEST_BUILD_DIR/tests/nccl/carry" eth0,eth1 eth0,eth1 env CARRY_BACKWARDS=1
finish
