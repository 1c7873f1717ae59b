#!/bin/bash
# One-sided operations on emulated RDMA providers, with an emulated GPU and GDRCopy.
# shellcheck disable=SC2317 # The cases are called through check.
set -u
if ! grep -q '^#define HAVE_CUDA 1' "$TEST_BUILD_DIR/config.h"; then
	echo "Skipped: the plugin was built without CUDA's headers"
	exit 77
fi
# shellcheck source=tests/rigs/strict/strictly.sh
. "$TEST_SOURCE_DIR/tests/rigs/strict/strictly.sh"

# one_sided NAME PERSONALITY CONDITION [VARIABLE=VALUE]...
one_sided() {
	check_row "$1 on $2 with ${*:4}" counts "$3" STRICT_PROVIDER="$2" "${@:4}" \
		"$TEST_BUILD_DIR/tests/rma/$1_test"
}

direct='bytes_to_gpu > 1000000 && bytes_from_gpu > 1000000'
# Reads of GPU memory are flushes.
one_sided traffic cxi "$direct && reads_of_gpu > 0" STRICT_GPU=dmabuf
one_sided traffic efa-direct "$direct && faults > 0" STRICT_GPU=peermem STRICT_FAULTS=30
one_sided traffic cxi 'bytes_to_gpu + bytes_from_gpu == 0' STRICT_GPU=both RAILYARD_GIN=staged
one_sided traffic cxi 'bytes_to_gpu == 0' STRICT_GPU=none RAILYARD_GIN=staged FAKE_CUDA_LACKS_NUMA=1
one_sided refusals cxi 1 STRICT_GPU=both
finish
