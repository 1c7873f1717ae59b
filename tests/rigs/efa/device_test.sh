#!/bin/bash
# The software EFA device keeps its rules.
# With FABTESTS=FOLDER and EFA_LIBFABRIC=FOLDER, libfabric's own tests run on it too.
# shellcheck disable=SC2317 # The cases are called through check.
set -u
# shellcheck source=tests/rigs/support/tap.sh
. "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"

if ! grep -q '^#define HAVE_INFINIBAND_EFADV_H 1' "$TEST_BUILD_DIR/config.h"; then
	echo "Skipped: install libibverbs-dev"
	exit 77
fi
with_efa=$TEST_SOURCE_DIR/tests/rigs/efa/with-efa

# Its cases leave their objects open.
check "requests, limits and counters" "$with_efa" p5 "ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0" \
	"$TEST_BUILD_DIR/tests/rigs/efa/rules"

# The two ends swap addresses over a socket, so they get a network of their own.
# shellcheck disable=SC2016
both_ends=(unshare -rn timeout 60 bash -c 'ip link set lo up || exit; "$@" & sleep 0.5; "$@" 127.0.0.1 && wait $!' -)

# fabtest INSTANCE FABRIC PROGRAM [ARGUMENT]...
fabtest() {
	check "${*:3} on $1, fabric $2" "$with_efa" "$1" EFA_NICS=1 EFA_REORDER_US=50 \
		FI_EFA_TX_SIZE=512 FI_EFA_RX_SIZE=512 "${both_ends[@]}" "$FABTESTS/$3" -p efa -f "$2" -E "${@:4}"
}

if [[ ! ${FABTESTS:-} ]]; then
	skip "libfabric's fabtests" "FABTESTS is not set"
	finish
fi
for instance in p3dn p4d p5 p5en; do
	fabtest $instance efa fi_rdm_pingpong -v -I 10
	fabtest $instance efa fi_rdm_tagged_bw -v -I 2 -W 8
	for operation in read write writedata; do
		fabtest $instance efa fi_rma_bw -e rdm -o $operation -v -I 2 -W 8
	done
done
fabtest p5 efa fi_unexpected_msg -e rdm -I 10
fabtest p5 efa fi_cq_data -e rdm -o writedata
fabtest p5 efa fi_rdm_atomic -I 10
fabtest p5 efa fi_efa_rnr_read_cq_error
fabtest p5 efa fi_efa_rnr_queue_resend -c 0 -S 1048576
fabtest p4d efa-direct fi_rdm_pingpong -v -I 10 -S 8192
fabtest p5en efa-direct fi_rdm_pingpong -v -I 10 -S 8192
for operation in read write writedata; do
	fabtest p5en efa-direct fi_rma_bw -e rdm -o $operation -v -I 2 -W 8
done
finish
