#!/bin/bash
# Usage: nccl_test.sh NCCL [ALLTOALL_PERF]
# One-sided operations under real NCCL, staged over tcp, with all data checked. It needs a GPU.
# NCCL is the folder of its library; ALLTOALL_PERF is nccl-tests' program, built for it with MPI.
# TEST_RAILYARD names the command if it is not the built one, and TEST_KERNELS is as for --kernels.
# shellcheck disable=SC2317 # The cases are called through check.
set -u
# shellcheck source=tests/rigs/support/tap.sh
. "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"

nccl=${1:?name the folder of libnccl.so.2} alltoall=${2:-}
railyard=${TEST_RAILYARD:-$TEST_BUILD_DIR/railyard}
export NCCL_SOCKET_IFNAME='=lo' RAILYARD_GIN=staged NCCL_IB_DISABLE=1 NCCL_RAS_ENABLE=0
bench=(timeout -k 5 120 "$railyard" bench nccl --net railyard --runs 1 --timeout 20s --nccl "$nccl"
	--kernels "${TEST_KERNELS:-$scratch/kernels.so}")

# In a network of its own. Without its local route, what is sent to an address vanishes.
cut_and_mend() {
	local logs=$1 rail bench_id
	ip link set lo up
	for rail in 0 1; do
		ip link add "rail$rail" up type veth peer name "far$rail"
		ip link set "far$rail" up
		ip address add "10.77.$rail.1/24" dev "rail$rail"
	done
	RAILYARD_RAILS=rail "${@:2}" --patterns experts --duration 8s --log-dir "$logs" &
	bench_id=$!
	until grep -qs 'NCCL INFO.*[dD]ev[cC]omm\|GIN Proxy will' "$logs"/*.log || ! kill -0 "$bench_id"; do
		sleep 0.1
	done
	sleep 1.5
	ip route delete local 10.77.0.1 table local
	sleep 3.5
	ip route add local 10.77.0.1 dev rail0 table local src 10.77.0.1
	wait "$bench_id"
}

survives_an_outage() {
	unshare --map-root-user --net bash -ec "$(declare -f cut_and_mend); cut_and_mend \"\$@\"" - \
		"$scratch/logs" "${bench[@]}" &&
		grep -m1 'rail rail0 .* is down' "$scratch"/logs/*.log &&
		grep -m1 'rail rail0 .* is back' "$scratch"/logs/*.log
}

# Each process pretends to be a host, and they take turns on the GPU.
passes_nccl_tests() {
	local libraries
	libraries=$(dirname "$railyard")/.libs:$(dirname "$railyard")/../lib:$nccl
	# shellcheck disable=SC2016 # It is each rank's shell that expands it.
	LD_LIBRARY_PATH=$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} NCCL_NET_PLUGIN=railyard \
		NCCL_NET=Railyard NCCL_TESTS_DEVICE=0 NCCL_DEBUG=INFO OMPI_MCA_btl=self,vader \
		OMPI_MCA_pml=ob1 OMPI_MCA_oob_tcp_if_include=lo \
		timeout -k 5 60 mpirun --allow-run-as-root --bind-to none -np 2 \
		bash -c 'NCCL_HOSTID=host$OMPI_COMM_WORLD_RANK exec "$@"' - \
		"$alltoall" -R 2 -D 3 -b 128 -e 32M -f 8 -n 3 -w 1 >"$scratch/out" 2>&1
	local status=$?
	grep -v 'NCCL INFO' "$scratch/out"
	((status == 0)) && grep -q 'Out of bounds values : 0 OK' "$scratch/out" &&
		grep -q 'networking is on: staged' "$scratch/out"
}

check "round trips and experts" "${bench[@]}" --patterns put-signal,experts --sizes 4,14K,3M --duration 20ms
check "the same among four ranks" "${bench[@]}" --ranks 4 --patterns put-signal,experts --sizes 14K --duration 20ms
if grep -qE 'NCCL_VERSION_CODE +(2300[7-9]|23[1-9]..)' "$nccl/../include/nccl.h"; then
	check "ncclPutSignal" "${bench[@]}" --patterns host-put --sizes 4,14K,3M --duration 20ms
else
	skip "ncclPutSignal" "it needs NCCL 2.30.7"
fi
if [[ ! ${TEST_OUTAGE-yes} ]] || ! command -v ip >/dev/null; then
	skip "experts across a rail's failure and return" "TEST_OUTAGE is empty, or there is no ip"
else
	check "experts across a rail's failure and return" survives_an_outage
fi
if [[ $alltoall ]]; then
	check "alltoall_perf -R 2 -D 3" passes_nccl_tests
else
	skip "alltoall_perf -R 2 -D 3" "name the program"
fi
finish
