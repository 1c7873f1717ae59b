#!/bin/bash
# The built plugin's traffic, in host memory, under each personality of the strict provider.
# shellcheck disable=SC2317 # The cases are called through check.
set -u
# shellcheck source=tests/rigs/strict/strictly.sh
. "$TEST_SOURCE_DIR/tests/rigs/strict/strictly.sh"

# The self-test's own write is counted too, so one immediate proves nothing.
immediate='immediates > writes / 2'
notice='writes > 0 && immediates == 0'

# under PERSONALITY START_LINE BULK CONDITION [VARIABLE=VALUE]...
under() {
	local personality=$1 start_line=$2 bulk=$3 condition=$4
	shift 4
	check "the start line names $personality${*:+ with $*}, and bulk by $bulk" \
		exits_with 0 "provider $start_line.* bulk by $bulk" \
		strictly STRICT_PROVIDER="$personality" "$@" "$TEST_BUILD_DIR/tests/rigs/plugin/start_log"
	traffic_on "$personality" "$condition" "$@"
}

efa='efa \(libfabric 2.6\), rails rdmap0s0-rdm'
cxi='cxi \(libfabric 2.6\), rails cxi0'
opx='opx \(libfabric 2.6\), rails hfi1_0'

under cxi "$cxi" notice "$notice"
under opx "$opx" immediate "$immediate"

scenarios=(mixed_in_one_thread communicators_in_two_processes)
under efa-direct-rx-cq-data "$efa" immediate "$immediate"
under cxi "$cxi.*cxi1" notice "$notice && rail1_writes > 0" STRICT_RAILS=2 RAILYARD_LANES=2
under cxi-writedata "$cxi" immediate "$immediate" FI_CXI_ENABLE_WRITEDATA=1
under opx-stub 'opx \(libfabric 1.22\), rails hfi1_0' notice "$notice"
under opx-lost-immediate "$opx" notice "$notice"
traffic_on efa-direct 'immediates > 0 && faults > 0' STRICT_FAULTS=30
traffic_on efa 'immediates > 0 && faults > 0' STRICT_FAULTS=30
traffic_on cxi "$notice && faults > 0" STRICT_FAULTS=30

# Ends that chose differently. Only the self-test's write may carry an immediate.
scenarios=(sizes_at_every_threshold communicators_in_two_processes)
agreed='immediates > 0 && immediates < writes / 2'
traffic_on efa-direct "$agreed" TEST_PEER_SETTING=RAILYARD_BULK=notice
traffic_on opx "$agreed" TEST_PEER_SETTING=STRICT_PROVIDER=opx-lost-immediate

suite_on efa-direct 'immediates > 0' teardown
finish
