#!/bin/bash
# "railyard bench nccl" from end to end, over stand-ins for CUDA and NCCL.
# shellcheck disable=SC2317 # The cases are called through check.
set -u
# shellcheck source=tests/rigs/support/tap.sh
source "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"

railyard=$TEST_BUILD_DIR/railyard
fakes=$TEST_BUILD_DIR/tests/rigs/fakes/.libs

refuses() {
	exits_with 2 "$1" "$railyard" bench nccl "${@:2}"
}

check "help lists the options" exits_with 0 '--net SPEC' "$railyard" help bench nccl
check "a misspelt option gets a suggestion" refuses 'did you mean --ranks' --rnaks 2
check "a stray argument is refused" refuses "does not take 'socket'" socket --json
check "a missing value is named" refuses '--sizes needs a value' --json --sizes
check "one rank is too few" refuses '--ranks takes a number from 2' --ranks 1
check "more GPUs than ranks are refused" refuses 'cannot use 3 GPUs' --gpus 3
check "a bad size is named" refuses "not '2x'" --sizes 8,2x
check "a bad pattern is named" refuses "not 'all-red'" --patterns all-red
check "a round trip needs pairs" refuses 'must be even' --patterns put-signal --ranks 3
check "one-sided patterns take no graph" refuses 'neither --graph' --patterns experts --graph
check "a bad network is named" refuses "'tcp' is not railyard" --net tcp
check "an unknown ABI is refused" refuses "from 6 to 12, not '5'" --abi 5
check "a zero timeout is refused" refuses '--timeout takes a time' --timeout 0

if [[ ! -e $fakes/libfakenccl.so ]]; then
	check "a build without CUDA says so" exits_with 1 'built without' "$railyard" bench nccl
	skip "collectives" "built without the headers of CUDA and NCCL"
	finish
fi

site=$scratch/venv/lib/python3.12/site-packages/nvidia/nccl/lib
mkdir -p "$scratch/driver" "$site"
ln -s "$fakes/libfakecuda.so" "$scratch/driver/libcuda.so.1"
ln -s "$fakes/libfakenccl.so" "$site/libnccl.so.2"
export LD_LIBRARY_PATH=$scratch/driver

bench() {
	"$railyard" bench nccl --nccl "$site" --runs 1 --duration 1us --sizes "${sizes:-8,5000}" "$@"
}

fails() {
	exits_with 1 "$1" bench "${@:2}"
}

others_keep_their_results() {
	bench --net bad=socket,FAKE_NCCL_FAULT=hang --net socket --timeout 3s --patterns barrier \
		>"$scratch/out" && return 1
	cat "$scratch/out"
	grep -q '^bad .*FAILED: in barrier of 4 B, it hung' "$scratch/out" &&
		grep -qE '^barrier +4 B +- +[0-9.]+$' "$scratch/out"
}

json_has_every_run() {
	bench --net socket --net socket --runs 3 --patterns AllReduce --json >"$scratch/json" &&
		[[ $(grep -c '"pattern": "all-reduce"' "$scratch/json") == 4 ]] &&
		[[ $(grep -c '"time_ratio": 1,' "$scratch/json") -ge 2 ]] &&
		[[ $(grep -A4 run_times_us "$scratch/json" | grep -cE '^ +[0-9]') == 12 ]] &&
		grep -q '"label": "socket-2"' "$scratch/json"
}

logs_are_kept() {
	bench --net 'a:b=socket' --runs 2 --patterns barrier --log-dir "$scratch/logs" &&
		grep -q 'Using network Socket' "$scratch/logs/1-a_b-run2.log"
}

peers_are_compared() {
	local script=$TEST_SOURCE_DIR/scripts/bench-nccl
	RUNS=1 SWEEP='1x1 2x2x4' SIZES=8,256K "$script" run "$railyard" "$scratch/peers" sweep peers \
		-- --nccl "$site" --duration 1us >"$scratch/report" || return
	cat "$scratch/report"
	grep -qF 'NTHREADS=2,NCCL_NSOCKS_PERTHREAD=2,NCCL_MIN_NCHANNELS=4' "$scratch/peers/sweep.json" &&
		grep -qE '^[|] 256 KiB( [|] [0-9.]+ [(][0-9.]+[)]){4,5} [|]$' "$scratch/report"
}

labels_and_tuners() {
	bench --patterns barrier --json | jq -c '[.networks[] | [.label, .tuner]]'
}

# As conda-forge's needs its libstdc++. Here the calls are in that library, which the ranks then
# share, so the run ends by finding them on one host.
nccl_with_a_library_beside_it() {
	mkdir "$scratch/conda" && cd "$scratch/conda" && cp "$fakes/libfakenccl.so" libbeside.so &&
		cc -shared -o libnccl.so.2 -Wl,--no-as-needed,-rpath,\$ORIGIN -L. -lbeside -x c /dev/null &&
		ln -s libbeside.so libfakenccl.so &&
		fails 'used SHM' --net socket --nccl . --patterns barrier
}

finds_nccl_in_python() {
	VIRTUAL_ENV=$scratch/venv exits_with 0 'every element right' \
		"$railyard" bench nccl --net socket --runs 1 --duration 1us --patterns barrier
}

for ranks in 2 3 4 5; do
	check "all patterns are right on $ranks ranks" \
		exits_with 0 '^overlap +5000 B +[0-9]' bench --net socket --ranks "$ranks"
done
check "ranks spread over GPUs" exits_with 0 '4 ranks on 2 x' bench --net socket --ranks 4 --gpus all
sizes=5M check "output larger than one transfer is checked to its end" \
	fails 'element 1310719 of' --net socket,FAKE_NCCL_FAULT=flip --patterns all-reduce
for pattern in all-reduce barrier all-gather all-to-all overlap; do
	check "one flipped bit fails $pattern" fails "in $pattern of .*rank [0-9]: wrong data" \
		--net socket,FAKE_NCCL_FAULT=flip --patterns "$pattern" --ranks 4
done
for ranks in 2 4; do
	check "registered buffers in graphs are right on $ranks ranks" \
		exits_with 0 'registered buffers, graph replay' bench --net socket --register --graph \
		--ranks "$ranks"
done
check "each rank's input and output are registered" exits_with 0 ', 4 user-buffer registrations' \
	bench --net socket --register --patterns all-to-all
check "a refused user buffer fails" fails 'refused to register' --register \
	--net socket,FAKE_NCCL_FAULT=refuse
for pattern in all-reduce barrier all-gather all-to-all overlap; do
	check "a stale replay fails $pattern" fails "in $pattern of .*rank 1: wrong data" \
		--graph --net socket,FAKE_NCCL_FAULT=stale --patterns "$pattern"
done
for abi in {6..11}; do
	check "NCCL is shown only ABI v$abi" exits_with 0 "^railyard@$abi .* over Railyard v$abi\$" \
		bench --net "railyard@$abi" --patterns barrier
done
check "only the tuner's contender has it" exits_with 0 '^\[\["railyard",null],\["socket",null],\["railyard\+tuner","Railyard"]]$' \
	labels_and_tuners
check "a tuner that NCCL does not load fails" fails 'did not load libnccl-tuner' \
	--net railyard+tuner,NCCL_TUNER_PLUGIN=absent --patterns barrier
check "NCCL finds the libraries that lie beside it" nccl_with_a_library_beside_it
check "--abi spares the sockets" exits_with 0 '"abi": 8,' bench --abi v8 --patterns barrier --json
check "an ABI that NCCL does not know fails" fails 'did not load ABI v12' --net railyard@12
check "one-sided patterns need their kernels" fails 'cannot load the one-sided patterns' \
	--net socket --patterns experts --kernels "$site/libnccl.so.2"
check "a plugin without that ABI fails" fails 'undefined symbol: ncclNetPlugin_v9' \
	--net "$fakes/libfakecuda.so@9"
check "a preload that is ignored fails" fails 'LD_PRELOAD could not be loaded' \
	--net "socket,LD_PRELOAD=$scratch/nowhere.so"
check "an unwritten result fails" fails 'never written' --net socket,FAKE_NCCL_FAULT=skip
check "another network fails" fails 'used IB instead of Socket' --net socket,FAKE_NCCL_FAULT=fallback
check "a plugin that NCCL ignores fails" fails 'did not load the plugin' --net "$fakes/libfakecuda.so"
check "a crash is placed" fails 'in all-reduce of 8 B, it died' --net socket,FAKE_NCCL_FAULT=crash
check "a network error ends the run" fails 'remote error' --net socket,FAKE_NCCL_FAULT=error
check "warnings are shown as text" fails 'WARN the peer is \?\[1m' --net socket,FAKE_NCCL_FAULT=error
check "a hang loses no other results" others_keep_their_results
check "JSON has every run" json_has_every_run
check "the script runs the peers, and reports" peers_are_compared
check "logs are kept on request" logs_are_kept
check "a missing plugin is named" fails 'nowhere.so.*No such file' --net "$scratch/nowhere.so"
check "a missing NCCL is named" fails 'cannot load NCCL' --net socket --nccl "$scratch/nowhere"
check "another library is not NCCL" fails 'is not NCCL' --net socket --nccl "$fakes/libfakecuda.so"
check "too many GPUs are refused" fails 'CUDA shows 2' --net socket --ranks 4 --gpus 3
check "too many ranks for overlap are refused" fails 'at most 6 ranks' --net socket --ranks 7
check "kernels that cannot all be on the GPU at once are refused" fails '16 kernels of 9 channels would hang' \
	--net socket,NCCL_MIN_NCHANNELS=9 --ranks 4
check "those that can are not" bench --net socket,NCCL_MIN_NCHANNELS=8 --ranks 4 --patterns overlap
FAKE_CUDA_NO_DEVICE=1 check "no GPU is said plainly" fails 'no GPU to run NCCL on' --net socket
if PATH=$PATH:/sbin ldconfig -p | grep -q libnccl.so.2; then
	skip "NCCL is found in a Python environment" "the loader has one, which comes first"
else
	check "NCCL is found in a Python environment" finds_nccl_in_python
fi
finish
