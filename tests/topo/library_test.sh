#!/bin/bash
# The profiles as NCCL meets them: through the built library.
set -uo pipefail
# shellcheck source=tests/support/tap.sh
. "$TEST_SOURCE_DIR/tests/support/tap.sh"

unset "${!FI_@}" "${!NCCL_@}"
export ASAN_OPTIONS=${ASAN_OPTIONS:+$ASAN_OPTIONS:}verify_asan_link_order=0
start=$TEST_BUILD_DIR/tests/topo/start

# starts STATUS WANTED UNWANTED VARIABLE=VALUE...: two patterns, for its log and environment.
starts() {
	exits_with "$1" "$2" env "${@:4}" "$start" >"$scratch/out"
	local status=$?
	grep -E 'NCCL_|FI_|Railyard' "$scratch/out"
	((status == 0)) && ! head -n -1 "$scratch/out" | grep -E -- "$3"
}

says_it_once() {
	[[ $(FI_PROVIDER=tcp "$start" 2>&1 | grep -c 'platform Ethernet: set FI_TCP_MAX_RX_SIZE=256') == 1 ]]
}

# Its one unsetenv names no variable, and only waits for libc's lock.
never_edits_the_environment_in_place() {
	nm -D --undefined-only "$TEST_BUILD_DIR/.libs/libnccl-net-railyard.so" >"$scratch/imports" &&
		grep -w getenv "$scratch/imports" &&
		! grep -wE 'setenv|putenv|clearenv' "$scratch/imports"
}

check "tcp gets its defaults alone" starts 0 '^FI_TCP_MAX_RX_SIZE=256$' '^NCCL_[^S]' FI_PROVIDER=tcp
check "one line says what was set" says_it_once
check "the user's value for libfabric wins" starts 0 'kept your FI_TCP_MAX_RX_SIZE=4096' \
	'RX_SIZE=256' FI_PROVIDER=tcp FI_TCP_MAX_RX_SIZE=4096
check "a failed start leaves nothing behind" starts 1 '^FI_PROVIDER=tcp$' '^FI_(TCP|OFI)' \
	FI_PROVIDER=tcp NCCL_SOCKET_IFNAME==no-such-nic
check "the library imports no setenv" never_edits_the_environment_in_place
finish
