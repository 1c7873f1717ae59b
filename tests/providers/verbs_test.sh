#!/bin/bash
# Usage: scripts/in-roce-vm tests/providers/verbs_test.sh
# The built plugin on the real verbs provider, over the two soft-RoCE devices of an emulated machine.
set -u
# shellcheck source=tests/providers/common.sh
. "$TEST_SOURCE_DIR/tests/providers/common.sh"

if [[ ! ${IN_ROCE_VM:-} ]]; then
	echo "Skipped: this changes kernel settings, so it runs only under scripts/in-roce-vm."
	exit 77
fi

# The tests would each move to a network of their own, which has no RDMA device.
echo 0 >/proc/sys/user/max_net_namespaces

unset FI_PROVIDER
export NCCL_NET=Railyard # or it would leave these NICs to NCCL
check "the start line names verbs and both devices" \
	starts_with "verbs;ofi_rxm (libfabric $(system_libfabric)), rails rxe0 rxe1"

check "writes announce themselves, though the receive queue is shared" \
	exits_with 0 'bulk by immediate' "$TEST_BUILD_DIR/tests/rigs/plugin/start_log"

check "the NICs are placed, chosen and fused" "$TEST_SOURCE_DIR/tests/providers/roce_test.sh"

export FI_PROVIDER='verbs;ofi_rxm' TEST_SCALE=${TEST_SCALE:-0.05}
passes verbs rigs/traffic/traffic mixed_in_two_processes every_request_in_flight one_tag_far_ahead
passes verbs nccl/crossing_test
check "bulk data crossed the wire between the devices" \
	test "$(</sys/class/net/eth1/statistics/rx_bytes)" -gt $((4 << 20))

# Last, since the device does not work again afterwards.
passes verbs reliability/scenario cut rail=1 returns=no
finish
