#!/bin/bash
# Usage: provider_test.sh FOLDER
# The built plugin on the real efa provider of the libfabric in FOLDER, over the software device.
# If that libfabric has CUDA, all of it runs with buffers on a fake GPU instead.
# shellcheck disable=SC2317 # The rows are called by name.
set -u
# shellcheck source=tests/reliability/scenarios.sh
. "$TEST_SOURCE_DIR/tests/reliability/scenarios.sh"
# shellcheck source=tests/rigs/support/counters.sh
. "$TEST_SOURCE_DIR/tests/rigs/support/counters.sh"

export EFA_LIBFABRIC=${1:?name the folder of a libfabric} EFA_REORDER_US=100 EFA_COUNTERS=1
export NCCL_SOCKET_IFNAME='=lo' TEST_SCALE=${TEST_SCALE:-0.1}
with_efa=$TEST_SOURCE_DIR/tests/rigs/efa/with-efa
tests=$TEST_BUILD_DIR/tests
start_log=$tests/rigs/plugin/start_log

started=$("$with_efa" p5 TEST_GPU=both "$start_log" 2>&1)
[[ $started =~ provider\ efa\ \(libfabric\ ([0-9]+)\.([0-9]+)\) ]] || { echo "$started" && exit 1; }
version=${BASH_REMATCH[1]}.${BASH_REMATCH[2]} release=$((100 * BASH_REMATCH[1] + BASH_REMATCH[2]))
gpu=
[[ $started != *'memory host cuda'* ]] || { gpu=' with a GPU' && export TEST_GPU=both; }

# row NAME COMMAND...
row() {
	start_row "$1, libfabric $version$gpu" "${@:2}"
}

# traffic INSTANCE CONDITION [VARIABLE=VALUE]...
traffic() {
	row "traffic on $1${3:+ ${*:3}}" counted "$2" "$with_efa" "$1" "${@:3}" \
		"$tests/rigs/traffic/traffic" sizes_at_every_threshold every_request_in_flight \
		communicators_in_two_processes
}

# suite INSTANCE PROGRAM [VARIABLE=VALUE]...
suite() {
	row "$2 on $1" "$with_efa" "$1" EFA_NICS=1 "${@:3}" "$tests/$2"
}

# mishap INSTANCE [VARIABLE=VALUE]... SCENARIO [OPTION=VALUE]...
mishap() {
	local name="${*:2} on $1" settings=("$1" EFA_NICS=2 EFA_RAILS=1)
	while shift && [[ $1 == *=* ]]; do
		settings+=("$1")
	done
	row "$name" "$with_efa" "${settings[@]}" "$scenario" "$@"
}

# costs CONDITION [VARIABLE=VALUE]...: awk's, of the MiB that a first and a second communicator pin
# on 4 rails, where every message must take one crossing.
costs() {
	# Without a GPU, the test's own buffers pin 4 MiB.
	"$with_efa" p5 EFA_REORDER_US=0 "${@:2}" "$tests/efa/costs" communicators=2 ${gpu:+gpu=yes} |
		awk -F '\t' -v buffers="$([[ $gpu ]] && echo 0 || echo 4)" '
			{ print }
			/^Pinned MiB, 1/ { first = $2 - buffers }
			/^Pinned MiB, 2/ { second = $2 - first - 2 * buffers }
			/^Crossings/ && $2 > crossings { crossings = $2 }
			END { exit !(first > 0 && second > 0 && crossings == 1 && '"$1"') }'
}

# flapping COMMAND...: the first NIC is gone for longer than it retries, three times a second. That
# ends after 10 s, since a process that is short of CPU may need longer than the gaps for one write.
flapping() {
	local outages=$scratch/outages flapper status=0 end=$((SECONDS + 10))
	while ((SECONDS < end)); do
		sleep 0.25 && echo '0 both' >"$outages" && sleep 0.08 && : >"$outages"
	done >/dev/null 2>&1 &
	flapper=$!
	EFA_OUTAGES=$outages EFA_GIVE_UP_MS=30 "$@" || status=$?
	kill "$flapper" 2>/dev/null
	return "$status"
}

fast_control='low_latency_sends > 0 && low_latency_writes == 0'
[[ $gpu ]] || traffic p3dn 'reads + writes == 0'
traffic p4d 'reads > 0 && writes == 0'
traffic p5 'rail3_immediates > 0'
traffic p5en "rail1_immediates > 0 && (release < 200 || $fast_control)"

# Without LL128 small messages may go eagerly, which takes the most memory.
row "the efa fabric pins little" costs 'first <= 32 && second <= 32' NCCL_PROTO=Simple
if ((release >= 201)); then
	row "efa-direct pins little" costs 'first <= 32 && second <= 32' EFA_GENERATION=3 NCCL_PROTO=Simple
	row "with nothing eager, efa-direct pins less" costs 'second <= 5' EFA_GENERATION=3 RAILYARD_EAGER=0
fi

for instance in p4d p5 p5en; do
	suite $instance efa/faults_test
	mishap $instance EFA_NICS=1 outage for=1.5
	mishap $instance cut for=1
	mishap $instance abort peer=stopped
	mishap $instance EFA_GIVE_UP_MS=20000 abort peer=unreachable
done
suite p5 efa/outlets_test
suite p4d nccl/teardown_test CK_RUN_CASE=an_abort_frees_the_buffer_at_once_fails_the_peer_and_spares_other_comms
# With notices, there is no self-test for an outage to fail.
[[ $gpu ]] || row "traffic on an only rail that flaps" counted 'lost > 0' flapping \
	"$with_efa" p4d RAILYARD_BULK=notice TEST_SCALE=3 "$tests/rigs/traffic/traffic" mixed_in_one_process
# The stopped peer runs out of receives, and the provider would retry for ever.
mishap p4d FI_EFA_RX_SIZE=4 FI_EFA_TX_SIZE=128 abort peer=stopped
mishap p4d standby way=in mix=both
mishap p5 flapping flaps=3
mishap p5 cut-in-setup when=before
mishap p5en cut way=out mix=both
mishap p5en killed timeout=1

row "the self-test notices that large writes fail" exits_with 1 'a small write to itself works' \
	"$with_efa" p5 EFA_LONGEST_RDMA=65536 "$start_log"
own=rail0_queue_pairs${gpu:+ + rail1_queue_pairs + rail2_queue_pairs + rail3_queue_pairs}
row "the self-test opens only the rank's NICs" \
	counted "queue_pairs == $own" "$with_efa" p5 EFA_NICS=32 "$start_log"
if [[ $gpu ]]; then
	traffic p5 'dmabuf_registrations == 0 && bytes_to_gpu > 0' EFA_GPU=peermem EFA_NICS=1
	for instance in p4d p5 p5en; do
		row "one-sided traffic on $instance" counted 'bytes_to_gpu > 1000000' \
			"$with_efa" $instance EFA_NICS=2 "$tests/rma/traffic_test"
	done
	suite p5en rma/refusals_test
	row "LL128 is allowed on p5" "$with_efa" p5 NCCL_PROTO=LL128 "$start_log"
	row "LL128 is allowed on p5en" "$with_efa" p5en NCCL_PROTO=LL128 "$start_log"
	row "LL128 is refused on p4d" exits_with 1 'asks for LL128' \
		"$with_efa" p4d NCCL_PROTO=LL128 "$start_log"
	row "LL128 is refused where a later NIC denies the order" exits_with 1 'asks for LL128' \
		"$with_efa" p5en EFA_PRODUCT=p6-b200.48xlarge NCCL_PROTO=LL128 "$start_log"
else
	skip "GPU memory, libfabric $version" "this libfabric has no CUDA"
fi
finish_scenarios
