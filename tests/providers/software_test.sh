#!/bin/bash
# Usage: software_test.sh [VERSION FOLDER]
# The built plugin's tests on tcp, tcp;ofi_rxm and shm. FOLDER holds the libfabric.so.1 to run on,
# which must be that VERSION. Without it, this adds to what `make check` runs on the system's.
set -u
# shellcheck source=tests/providers/common.sh
. "$TEST_SOURCE_DIR/tests/providers/common.sh"

version=${1:-$(system_libfabric)} folder=${2:-}
if (($#)); then
	folder=$(realpath -e -- "$folder/libfabric.so.1") || exit
	export LD_LIBRARY_PATH=${folder%/*}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
fi
export NCCL_SOCKET_IFNAME="=lo" TEST_SCALE=${TEST_SCALE:-0.2}

for provider in tcp 'tcp;ofi_rxm' shm; do
	export FI_PROVIDER=$provider
	where="$provider, libfabric $version" name=$provider
	[[ $provider/$version != tcp/1.17 ]] || name=net
	check "the start line names $where" starts_with "$name (libfabric $version)"

	[[ $folder || $provider != tcp ]] || continue
	[[ ! $folder ]] || passes "$where" rigs/traffic/traffic
	programs=(nccl/{crossing,teardown,lost_peer}_test)
	# The rest expect tcp's interfaces and descriptors, or are too slow on rxm.
	[[ $provider != tcp ]] ||
		programs+=(nccl/{abi,bad_input,connect,hot_path,lifecycle,registration,requests}_test)
	for program in "${programs[@]}"; do
		passes "$where" "$program"
	done
done
finish
