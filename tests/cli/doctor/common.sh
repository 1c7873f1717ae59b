# shellcheck shell=bash
# shellcheck disable=SC2034,SC2317
# Sourced by the tests of `railyard doctor`. It uses every rail, so each case gets namespaces.
# shellcheck source=tests/cli/common.sh
source "$TEST_SOURCE_DIR/tests/cli/common.sh"
PATH=$TEST_SOURCE_DIR/scripts:$TEST_SOURCE_DIR/tests/cli/doctor:$PATH
with-rails true || exit 77

unset FI_PROVIDER NCCL_NET "${!OFI_NCCL_@}" "${!SLURM@}" "${!MASTER_@}" RANK WORLD_SIZE
export NCCL_NET_PLUGIN=$ours
export ASAN_OPTIONS=${ASAN_OPTIONS:+$ASAN_OPTIONS:}verify_asan_link_order=0
stand_in=$TEST_BUILD_DIR/tests/rigs/fakes/.libs/stand_in.so
strict=LD_PRELOAD=$TEST_BUILD_DIR/tests/rigs/strict/.libs/libstrict.so

# machine NAME: makes $scratch/NAME.xml of the parts on the standard input, for HWLOC_XMLFILE.
machine() {
	"$TEST_SOURCE_DIR/tests/rigs/machines/make-machine" >"$scratch/$1.xml"
}

# Whatever GPU this machine has must not change the findings.
machine bare <<<$'socket 0\n  node 0'
export HWLOC_XMLFILE=$scratch/bare.xml CUDA_VISIBLE_DEVICES=

# fabric_nic NAME STATE: commands that put it in sysfs.
fabric_nic() {
	local port=/sys/class/infiniband/$1/ports/1
	echo "mount -t tmpfs none /sys/class; mkdir -p $port; echo $2 >$port/state"
}

# Makes an install in $scratch/bad, whose plugin commits the fault in $FAULT.
faulty_install() {
	mkdir -p "$scratch"/bad/{bin,lib} && cp "$TEST_BUILD_DIR/railyard" "$scratch/bad/bin" &&
		cp "$faulty" "$scratch/bad/lib/libnccl-net-railyard.so"
}

# reports STATUS FILTER COMMAND...: the command ends so, and the filter accepts the first JSON value
# that it prints. `finds(CHECK; STATUS; PATTERN)` matches "MESSAGE => FIX".
reports() {
	local json status=0
	json=$("${@:3}") || status=$?
	printf '%s\n' "$json" "ended with $status; expected $1"
	((status == $1)) && jq -es '
		def troubles: [.findings[] | select(.status == "warning" or .status == "failure")];
		def finds($check; $status; $pattern): any(.findings[];
			.check == $check and .status == $status and ("\(.message) => \(.fix)" | test($pattern)));
		def blames($host; $status; $pattern): any(.findings[];
			.hosts == [$host] and .status == $status and ("\(.message) => \(.fix)" | test($pattern)));
		def paths: [.peer.paths[] | "\(.rail) \(.peer_rail) \(.state)"];
		. as $all | .[0] | .passed == ('"$1"' == 0) and all(troubles[]; .fix) and ('"$2"')' <<<"$json"
}
