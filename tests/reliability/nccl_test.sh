#!/bin/bash
# Real NCCL, with two ranks on one GPU, across a failing rail and a killed rank.
# TEST_NCCL names the library if it is not found; TEST_PLUGIN_DIR, the folder of another build's plugin.
set -u
# shellcheck source=tests/reliability/scenarios.sh
. "$TEST_SOURCE_DIR/tests/reliability/scenarios.sh"

if ! "$scenario" 2>&1 | grep -qx nccl-cut || ! nvidia-smi -L 2>/dev/null | grep -q '^GPU'; then
	echo "Skipped: this needs a GPU, and a build with CUDA and NCCL."
	exit 77
fi

export LD_LIBRARY_PATH=${TEST_PLUGIN_DIR:-$TEST_BUILD_DIR/.libs}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export NCCL_NET_PLUGIN=railyard NCCL_NET=Railyard NCCL_RAS_ENABLE=0 NCCL_MNNVL_ENABLE=0
# Every rank's kernels wait their turn on the GPU.
TEST_SCENARIOS=${TEST_SCENARIOS:-1}
library=(${TEST_NCCL:+"nccl=$TEST_NCCL"})
# LL's messages are too small to be split otherwise.
low_latency=(NCCL_PROTO=LL RAILYARD_EAGER=8K RAILYARD_CHUNK=16K)

emulated efa-direct nccl-cut how=late "${library[@]}"
emulated cxi "${low_latency[@]}" nccl-cut how=hold "${library[@]}"
emulated efa-direct RAILYARD_PEER_TIMEOUT=2 nccl-killed "${library[@]}"
on_tcp '--rate 1000' "${low_latency[@]}" nccl-cut how=hold "${library[@]}"
on_tcp '--rate 1000' nccl-killed "${library[@]}"
finish_scenarios
