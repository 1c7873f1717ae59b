#!/bin/bash
# The same mishaps on the strict provider's emulation of other fabrics.
set -u
# shellcheck source=tests/reliability/scenarios.sh
. "$TEST_SOURCE_DIR/tests/reliability/scenarios.sh"

emulated efa-direct STRICT_RAILS=3 soak cuts="$(length 4 30)"
emulated cxi STRICT_RAILS=3 soak cuts="$(length 4 30)"

for fabric in efa-direct cxi; do
	emulated $fabric cut how=drop
	emulated $fabric cut how=fail way=out mix=both
	emulated $fabric standby
	emulated $fabric late-packets how=hold
	emulated $fabric killed timeout=1
done

emulated efa-direct late-packets how=late
emulated efa-direct timeout
emulated cxi abort peer=unreachable
emulated cxi cut mix=eager
emulated cxi exit mix=eager
emulated cxi STRICT_RAILS=1 outage for=1 how=fail
emulated opx cut

# A dead NIC cannot even read from itself, as flushes and eager data for a GPU need.
emulated efa-direct TEST_GPU=both STRICT_GPU=dmabuf cut mix=both way=all
emulated efa-direct TEST_GPU=receivers STRICT_GPU=dmabuf cut mix=eager how=fail way=all
emulated cxi TEST_GPU=both STRICT_GPU=dmabuf standby mix=both way=all
finish_scenarios
