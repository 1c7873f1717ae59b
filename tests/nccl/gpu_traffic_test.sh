#!/bin/bash
# The built plugin's traffic, aborts and forks with buffers on a fake GPU.
# As in NCCL, buffers are registered as dma-bufs wherever the plugin advertises them.
# shellcheck disable=SC2317 # The cases are called through check.
set -u
if ! grep -q '^#define HAVE_CUDA 1' "$TEST_BUILD_DIR/config.h"; then
	echo "Skipped: the plugin was built without CUDA's headers"
	exit 77
fi
# shellcheck source=tests/rigs/strict/strictly.sh
. "$TEST_SOURCE_DIR/tests/rigs/strict/strictly.sh"

# The self-test registers once in each way, and moves no byte to or from a GPU.
declare -A registered=(
	[both]='dmabuf_registrations > peermem_registrations'
	[dmabuf]='dmabuf_registrations > 0 && peermem_registrations == 0'
	[peermem]='dmabuf_registrations == 0 && peermem_registrations > 0'
)
# Reads of GPU memory are flushes, and reads into it are eager copies.
declare -A moved=(
	[both]='bytes_from_gpu > 1000000 && bytes_to_gpu > 1000000 && reads_of_gpu > 0'
	[receivers]='bytes_to_gpu > 1000000 && reads_into_gpu > 0 && reads_of_gpu > 0'
	[senders]='bytes_from_gpu > 1000000 && bytes_to_gpu == 0'
)

# gpu_traffic PERSONALITY STRICT_GPU TEST_GPU [CONDITION VARIABLE=VALUE...]
gpu_traffic() {
	traffic_on "$1" "${registered[$2]} && ${moved[$3]} && ${4:-1}" \
		STRICT_GPU="$2" TEST_GPU="$3" "${@:5}"
}

gpu_traffic efa-direct both both
gpu_traffic efa peermem both
gpu_traffic cxi dmabuf receivers

scenarios=(mixed_in_one_thread communicators_in_two_processes)
gpu_traffic efa-direct peermem receivers
gpu_traffic efa-direct-rx-cq-data dmabuf senders
gpu_traffic efa-both both receivers 'rail1_reads_into_gpu > 0' STRICT_RAILS=2 RAILYARD_LANES=2
gpu_traffic efa dmabuf senders
gpu_traffic cxi peermem both
gpu_traffic cxi both senders

gpu_traffic efa-direct dmabuf both 'faults > 0' STRICT_FAULTS=30
gpu_traffic efa peermem receivers 'faults > 0' STRICT_FAULTS=30
gpu_traffic cxi both receivers 'faults > 0' STRICT_FAULTS=30

suite_on cxi "${moved[receivers]}" teardown STRICT_GPU=peermem TEST_GPU=receivers
# The other cases count on eager sends, which never come from a GPU.
suite_on efa-direct "${moved[both]}" teardown STRICT_GPU=dmabuf TEST_GPU=both \
	CK_RUN_CASE=an_abort_frees_the_buffer_at_once_fails_the_peer_and_spares_other_comms
suite_on efa-direct "${moved[receivers]}" fork STRICT_GPU=dmabuf TEST_GPU=receivers
finish
