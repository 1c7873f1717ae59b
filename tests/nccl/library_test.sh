#!/bin/bash
# What the built library exports and needs, as the dynamic linker sees it.
# shellcheck disable=SC2317 source=tests/rigs/support/tap.sh
set -uo pipefail
. "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"

library=$TEST_BUILD_DIR/.libs/libnccl-net-railyard.so

exports_only_the_tables() {
	# AddressSanitizer adds a marker of its own to each exported variable.
	diff <(printf '%s\n' ncclNetPlugin_v{6..12} ncclGinPlugin_v{11,13} ncclRmaPlugin_v14 | sort) \
		<(nm -D --defined-only "$library" | awk '$3 !~ /^__odr_asan/ { print $3 }' | sort)
}

needs_only_libc_and_hwloc() {
	local needed
	needed=$(readelf -d "$library" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p')
	grep -q '^libc\.so' <<<"$needed" &&
		! grep -vE '^(lib(c|m|dl|rt|pthread|hwloc|asan|ubsan|tsan)\.so|ld-linux)' <<<"$needed"
}

# A function of libfabric needs a row in src/ofi/imports.c.
uses_no_symbol_of_libfabric_cuda_or_cplusplus() {
	nm -D --undefined-only "$library" >"$scratch/undefined" &&
		! grep -E ' (fi_|cu[A-Z]|cuda[A-Z]|nccl[A-Z]|_Z|__gxx)' "$scratch/undefined"
}

stays_mapped_after_dlclose() {
	readelf -d "$library" | grep NODELETE
}

for promise in exports_only_the_tables needs_only_libc_and_hwloc \
	uses_no_symbol_of_libfabric_cuda_or_cplusplus stays_mapped_after_dlclose; do
	check "$promise" "$promise"
done
finish
