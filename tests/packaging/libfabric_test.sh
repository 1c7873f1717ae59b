#!/usr/bin/env bash
# Which libfabric the plugin takes, and what it says when none will do. In a mount namespace, the
# system's is hidden, and copies of it stand in for a vendor's and for the bundled one.
# shellcheck disable=SC2317 source=tests/rigs/support/tap.sh
source "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"
unset NCCL_DEBUG NCCL_NET LD_LIBRARY_PATH

in_namespace=(unshare --mount --map-root-user)
system=$(readlink -f "$(pkg-config --variable=libdir libfabric)/libfabric.so.1")
if [[ $system != /usr/lib* ]] || ! "${in_namespace[@]}" true; then
	skip "the choice of a libfabric" "it needs a mount namespace, and the system's libfabric"
	finish
fi

# lay_out FOLDER FILE...: a plugin and a command, with those of their private files.
lay_out() {
	mkdir -p "$1"/{bin,lib/railyard}
	cp "$TEST_BUILD_DIR/railyard" "$1/bin"
	cp "$TEST_BUILD_DIR/.libs/libnccl-net-railyard.so" "$1/lib"
	cp "$TEST_BUILD_DIR"/.libs/railyard-*.so "$1/lib/railyard"
}
plain=$scratch/plain bundling=$scratch/bundling
lay_out "$plain"
lay_out "$bundling"
cp "$system" "$bundling/lib/railyard/librailyard-fabric.so"

# fake FOLDER MAJOR MINOR: a libfabric that only tells its version.
fake() {
	mkdir -p "$1"
	cc -shared -fPIC -Wl,-soname,libfabric.so.1 -o "$1/libfabric.so.1" -xc - \
		<<<"unsigned fi_version(void) { return $2 << 16 | $3; } void fi_getparams(void) {}"
}
fake "$scratch/old" 1 14
mkdir -p "$scratch"/{empty,new,broken,aws/amazon/efa/lib64,cray/cray/libfabric/1.{9.0,22.0}/lib64}
for folder in new aws/amazon/efa/lib64 cray/cray/libfabric/1.{9.0,22.0}/lib64; do
	cp "$system" "$scratch/$folder/libfabric.so.1"
done
echo "This is text, and no library, but is long enough to be read as the header of one." \
	>"$scratch/broken/libfabric.so.1"
mkdir -p "$scratch/spoilt/libfabric" && cp -r "$scratch/broken" "$scratch/spoilt/libfabric/lib"

# on_host OPT COMMAND...: with that as /opt, and no libfabric of the system's.
on_host() {
	local overlay
	overlay=$(mktemp -d -p "$scratch") && mknod "$overlay/${system##*/}" c 0 0 || return
	# shellcheck disable=SC2016 # for the inner shell
	"${in_namespace[@]}" sh -ec 'mount --bind "$1" /opt; mount -t overlay -o "lowerdir=$2:$3" none "$3"
		shift 3; exec env "$@"' sh "$scratch/$1" "$overlay" "${system%/*}" "${@:2}"
}
on_host empty true || { skip "the choice of a libfabric" "it needs an overlay file system" && finish; }

# beside_the_systems OPT COMMAND...: as in an image that has its distribution's.
beside_the_systems() {
	# shellcheck disable=SC2016
	"${in_namespace[@]}" sh -ec 'mount --bind "$1" /opt; shift; exec env "$@"' sh "$scratch/$1" "${@:2}"
}

# start OPT INSTALL [VARIABLE=VALUE]...
start() {
	"${host:-on_host}" "$1" TEST_PLUGIN="$2/lib/libnccl-net-railyard.so" "${@:3}" \
		"$TEST_BUILD_DIR/tests/packaging/start"
}

doctor() {
	"${host:-on_host}" "$1" "${@:3}" "$2/bin/railyard" doctor
}

says_it_once() {
	[[ $(start empty "$plain" "$@" 2>&1 | tee /dev/stderr | grep -c 'found no libfabric') == 1 ]]
}

# The next library to ask for that soname, such as MPI, must get its own.
leaves_no_old_one_loaded() {
	start empty "$bundling" LD_LIBRARY_PATH="$scratch/old" >"$scratch/output" &&
		grep "^mapped .*librailyard-fabric" "$scratch/output" && ! grep "^mapped .*/old/" "$scratch/output"
}

ends_before_libfabric() {
	start "$@" LD_DEBUG=libs 2>&1 | grep -oE 'calling fini: .*(libfabric|exit-hook)' | head -n 1 |
		grep exit-hook
}

check "without a libfabric the plugin loads, and names the cause" exits_with 1 \
	"^railyard: the plugin did not start: found no libfabric to use: neither the loader's path.*1\.15 or later" \
	start empty "$plain"
check "but not twice, if NCCL shows warnings" says_it_once NCCL_DEBUG=warn TEST_SHOW_LOG=1
check "one that is too old is named" exits_with 1 'old/libfabric.so.1 is 1\.14, and 1\.15 is the oldest' \
	start empty "$plain" LD_LIBRARY_PATH="$scratch/old"
check "so is one that does not load" exits_with 1 'does not load: .*broken/libfabric.so.1: invalid ELF' \
	start empty "$plain" LD_LIBRARY_PATH="$scratch/broken"
check "the doctor agrees" exits_with 1 'none to use: .* is 1\.14, and 1\.15 is the oldest' \
	doctor empty "$plain" LD_LIBRARY_PATH="$scratch/old"
check "and topo says why it shows nothing" exits_with 1 'found no libfabric' \
	on_host empty "$plain/bin/railyard" topo

export TEST_SHOW_LOG=1
check "the bundled one serves, and the start line says so" \
	exits_with 0 'provider (tcp|net) \(libfabric [0-9.]+, bundled\)' start empty "$bundling"
check "as does the doctor" exits_with 0 'the bundled one is in use' doctor empty "$bundling"
check "it takes the place of an old one, which is unloaded" leaves_no_old_one_loaded
check "it says why it has no other provider" exits_with 1 'FI_PROVIDER="cxi" rules out tcp.*1\.14' \
	start empty "$bundling" FI_PROVIDER=cxi LD_LIBRARY_PATH="$scratch/old"
check "the loader's wins over it and a vendor's" exits_with 0 "using $scratch/new/libfabric" \
	start aws "$bundling" LD_LIBRARY_PATH="$scratch/new"
check "AWS's wins over it and an old one" exits_with 0 'using /opt/amazon/efa/lib64/libfabric' \
	start aws "$bundling" LD_LIBRARY_PATH="$scratch/old"
check "so does Cray's newest" exits_with 0 'using /opt/cray/libfabric/1\.22\.0/' start cray "$bundling"
check "the application's own is shared" exits_with 0 "using $scratch/new/libfabric" \
	start aws "$bundling" TEST_FIRST="$scratch/new/libfabric.so.1"
check "no other is mixed with an old one of the application's" \
	exits_with 1 'the application has its own libfabric' \
	start aws "$plain" TEST_FIRST="$scratch/old/libfabric.so.1"
check "the plugin ends before a libfabric that was there first" \
	ends_before_libfabric aws "$plain" TEST_FIRST="$scratch/new/libfabric.so.1"
check "and before one that it loaded" ends_before_libfabric aws "$plain"
check "RAILYARD_LIBFABRIC=bundled passes the host's over" exits_with 0 'only tcp: RAILYARD_LIBFABRIC is bundled' \
	start aws "$bundling" RAILYARD_LIBFABRIC=bundled
check "RAILYARD_LIBFABRIC=host forbids the bundled one" exits_with 1 'found no libfabric.*is host' \
	start empty "$bundling" RAILYARD_LIBFABRIC=host

host=beside_the_systems
check "a vendor's wins over the distribution's" exits_with 0 'using /opt/amazon/efa/lib64/' start aws "$plain"
check "unless that is on LD_LIBRARY_PATH" exits_with 0 "using ${system%/*}/libfabric" \
	start aws "$plain" LD_LIBRARY_PATH="/nowhere:${system%/*}"
check "if a vendor's does not load, the doctor says why" exits_with 0 \
	'in place of a vendor.s: /opt/libfabric/lib/libfabric.so.1 does not load: .*invalid ELF' doctor spoilt "$plain"
finish
