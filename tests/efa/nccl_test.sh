#!/bin/bash
# Usage: nccl_test.sh LIBFABRIC [NCCL]
# Every pattern of `railyard bench nccl`, which checks all data, on the real efa provider over the
# software device. It needs a GPU. LIBFABRIC is the folder of one that has CUDA; NCCL is as for --nccl.
# NCCL's logs are kept in TEST_LOGS, if that is set.
# shellcheck disable=SC2317 # The rows are called by name.
set -u
# shellcheck source=tests/reliability/scenarios.sh
. "$TEST_SOURCE_DIR/tests/reliability/scenarios.sh"
# shellcheck source=tests/rigs/support/counters.sh
. "$TEST_SOURCE_DIR/tests/rigs/support/counters.sh"

export EFA_LIBFABRIC=${1:?name the folder of a libfabric} EFA_REORDER_US=20 EFA_COUNTERS=1
export NCCL_SOCKET_IFNAME='=lo' NCCL_CUMEM_HOST_ENABLE=0 # The device cannot reach such host memory.
TEST_SCENARIOS=${TEST_SCENARIOS:-1} # Every rank's kernels wait their turn on the GPU.
library=(${2:+--nccl "$2"})

# The device's copies with CUDA keep no order, which LL and LL128 would need.
gpudirect=(EFA_GPU=both NCCL_NET_GDR_LEVEL=SYS NCCL_NET_GDR_READ=1 NCCL_PROTO=Simple)

# flap LOGS: once NCCL has connected, the first NIC is gone for 1.5 s in every 3.
flap() {
	until grep -qs 'Init COMPLETE' "$1"/*.log; do
		sleep 0.1
	done
	while echo '0 both' >"$1/outages" && sleep 1.5 && : >"$1/outages"; do
		sleep 1.5
	done
}

# bench NAME steady|flapping INSTANCE [VARIABLE=VALUE]...
bench() {
	local logs=${TEST_LOGS:-$scratch}/$1 flapper='' sizes=8,32K,2M,16M duration=20ms status=0
	mkdir -p "$logs"
	if [[ $2 == flapping ]]; then
		flap "$logs" >/dev/null 2>&1 &
		flapper=$! sizes=2M duration=1600ms # so that each pattern meets an outage
	fi
	timeout -k 5 "${DEADLINE:-120}" "$TEST_SOURCE_DIR/tests/rigs/efa/with-efa" "${@:3}" \
		EFA_OUTAGES="$logs/outages" "$TEST_BUILD_DIR/railyard" bench nccl --net railyard --runs 1 \
		--sizes "$sizes" --duration "$duration" --timeout 15s --log-dir "$logs" "${library[@]}" || status=$?
	[[ ! $flapper ]] || kill "$flapper"
	grep -hE 'NET/Railyard: version|NCCL WARN|^efa: |^strict: ' "$logs"/*.log
	return "$status"
}

# row INSTANCE host|gpu steady|flapping
row() {
	local settings=() condition='bytes > 1000000'
	[[ $2 == host ]] || settings=("${gpudirect[@]}") condition='bytes_to_gpu > 1000000'
	[[ $3 == steady ]] || condition+=' && lost > 0 && failures > 0'
	start_row "all patterns on $1, $2 memory, $3" counted "$condition" \
		bench "$1-$2-$3" "$3" "$1" "${settings[@]}"
}

row p5 gpu steady
row p5en gpu flapping
row p4d gpu steady
row p5 gpu flapping
row p4d gpu flapping
row p5en host steady
row p4d host flapping
finish_scenarios
