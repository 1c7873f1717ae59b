#!/bin/bash
# What Railyard does for libfabric's sockets needs neither that library's file name nor /proc.
set -u
here=$(dirname "$0")
# shellcheck source=tests/rigs/support/tap.sh
. "$here/../rigs/support/tap.sh"

with_rails=$here/../../scripts/with-rails
programs=$TEST_BUILD_DIR/tests/ofi
export NCCL_SOCKET_IFNAME="=lo" FI_PROVIDER=tcp
export ASAN_OPTIONS=${ASAN_OPTIONS:+$ASAN_OPTIONS:}verify_asan_link_order=0

# As a wheel bundles it. The copy keeps its soname, so preloading it stands in for the original.
copy=$scratch/libbundled-1a2b3c.so.1
cp "$(ldd "$programs/children_test" | awk '/libfabric/ { print $3 }')" "$copy" || exit

renamed() {
	LD_PRELOAD=$copy "$@"
}

only_the_copy_is_loaded() {
	local loaded
	loaded=$(renamed ldd "$programs/children_test")
	[[ $loaded == *"$copy"* && $loaded != *libfabric.so* ]]
}

# For the process that becomes the command; Check does not fork.
# shellcheck disable=SC2016 # for the inner shell
without_fdinfo=(env CK_FORK=no timeout 40 unshare --mount
	bash -ec 'mount -t tmpfs none "/proc/$$/fdinfo"; exec "$@"' -)

check_row "libfabric can be loaded under another name" only_the_copy_is_loaded
check_row "children then inherit nothing" renamed "$programs/children_test"
if "$with_rails" with-rails cut 0; then
	one_subnet=("$with_rails" --layout wires --no-source-routes)
	check_row "rails on one subnet are separate" renamed "${one_subnet[@]}" "$programs/hosts" bound
	check_row "traffic resumes after an outage" renamed "$with_rails" "$programs/hosts" outage 0
	check_row "it also resumes without fdinfo" \
		"$with_rails" "${without_fdinfo[@]}" "$programs/hosts" outage 3
else
	skip "rails and outages" "with-rails cannot run here"
fi
finish
