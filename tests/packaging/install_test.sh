#!/usr/bin/env bash
# An install that has been moved, the tarball and the .deb. scripts/test-packages goes further.
# shellcheck disable=SC2317 source=tests/rigs/support/tap.sh
source "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"
unset MAKEFLAGS NCCL_NET_PLUGIN

moved="$scratch/moved here"
unpacked="$scratch/unpacked here/railyard"
version=$("$TEST_BUILD_DIR/railyard" --version)
quick_bench=(bench --no-baseline --only latency --sizes 8 --runs 1 --duration 1ms)

in_build() {
	make -s -C "$TEST_BUILD_DIR" "$@"
}

configured() {
	in_build --no-print-directory --eval="show: ; @echo '\$($1)'" show
}

bin=$moved$(configured bindir) lib=$moved$(configured libdir)

install_and_move() {
	in_build install DESTDIR="$scratch/stage" && mv "$scratch/stage" "$moved"
}

# loads FILE COMMAND...: the command succeeds, and the loader has opened that file for it.
loads() {
	LD_DEBUG=libs LD_DEBUG_OUTPUT=$scratch/loader.$BASHPID "${@:2}" &&
		grep -qF "calling init: $1" "$scratch/loader.$BASHPID".*
}

names_no_build_folder() {
	! find "$moved" -name '*.la' | grep . &&
		! find "$moved" -type l -lname '/*' | grep . &&
		readelf -d "$bin/railyard" "$lib"/*.so >"$scratch/dynamic" &&
		! grep PATH "$scratch/dynamic" | grep -F -e "$TEST_BUILD_DIR" -e .libs
}

# ldconfig would link a library under its SONAME.
takes_over_nothing() {
	PATH=$PATH:/sbin ldconfig -n "$lib" &&
		diff <(printf '%s\n' libnccl-{net,tuner}-railyard.so) \
			<(find "$lib" -maxdepth 1 -name 'libnccl*' -printf '%f\n' | sort)
}

# offers_the_tuner LIB: to NCCL_TUNER_PLUGIN=railyard alone, with LIB or LIB/railyard on the path.
offers_the_tuner() {
	local folder
	for folder in "$1" "$1/railyard"; do
		nm -D --defined-only "$folder/libnccl-tuner-railyard.so" | grep ncclTunerPlugin_v5 &&
			! nm -D "$folder"/libnccl-net*.so | grep ncclTunerPlugin &&
			test ! -e "$folder/libnccl-tuner.so" || return
	done
}

# A job must not come to need what only the command uses.
libraries_need_nothing_more() {
	readelf -d "$lib"/*.so >"$scratch/needs" && grep libfabric "$scratch/needs" &&
		! grep -E 'NEEDED.*(jansson|microhttpd|xml|curses|tinfo)' "$scratch/needs"
}

uninstall_leaves_nothing() {
	cp -a "$moved" "$scratch/again" && in_build uninstall DESTDIR="$scratch/again" &&
		! find "$scratch/again" ! -type d | grep .
}

unpack_tarball() {
	mkdir "${unpacked%/*}" && in_build tarball &&
		tar -C "${unpacked%/*}" -xf "$TEST_BUILD_DIR/railyard-${version#* }-linux-$(uname -m).tar.gz"
}

# without LIBRARY ARGUMENT...: runs a copy of the tarball that asks for a release nobody has.
without() {
	local copy=$scratch/without-$1
	[[ -e $copy ]] || cp -a "$unpacked" "$copy"
	LC_ALL=C sed -i -E "s/($1\.so\.[0-9]*)[0-9]/\1X/g" "$copy"/{libexec/railyard,lib/*.so}
	"$copy/bin/railyard" "${@:2}"
}

deb_is_complete() {
	local deb
	in_build deb || return
	deb=$TEST_BUILD_DIR/railyard_${version#* }_$(dpkg --print-architecture).deb
	dpkg-deb -f "$deb" Depends | grep 'libfabric1 (>= 1\.17.*libc6' &&
		dpkg-deb -f "$deb" Depends | grep 'libjansson4.*libxml2' &&
		dpkg-deb -R "$deb" "$scratch/deb" && cd "$scratch/deb" && md5sum --quiet -c DEBIAN/md5sums &&
		ls -L usr/lib/railyard/libnccl-net{,-ofi}.so usr/share/man/man1/railyard.1.gz \
			usr/share/bash-completion/completions/railyard \
			usr/share/doc/railyard/{copyright,CHANGELOG.md,docs/dev/architecture.md} &&
		offers_the_tuner usr/lib && exits_with 0 "^$version$" usr/bin/railyard --version
}

check "make install" install_and_move
check "a moved program uses the plugin beside it" \
	loads "$lib/libnccl-net-railyard.so" "$bin/railyard" "${quick_bench[@]}"
check "nothing installed leads back to the build" names_no_build_folder
check "make uninstall leaves no file" uninstall_leaves_nothing
check "a plain install takes over nothing" takes_over_nothing
check "it has the tuner, for those who ask" offers_the_tuner "$lib"
check "its libraries need none of the command's" libraries_need_nothing_more
for name in libnccl-net{,-ofi,-aws-ofi,-railyard}.so; do
	LD_LIBRARY_PATH=$lib/railyard${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
		check "lib/railyard answers to $name" \
		loads "$lib/railyard/$name" "$bin/railyard" "${quick_bench[@]}" --plugin "$name"
done

check "make tarball" unpack_tarball
ln -s "$unpacked/bin/railyard" "$scratch/link"
check "the tarball runs its own plugin, even through a link" \
	loads "$unpacked/lib/libnccl-net-railyard.so" "$scratch/link" "${quick_bench[@]}"
check "it has the tuner" offers_the_tuner "$unpacked/lib"
check "its launcher passes on arguments and status" \
	exits_with 2 "'two words'" "$unpacked/bin/railyard" 'two words'
check "without libfabric it tells its version" exits_with 0 "^$version$" without libfabric --version
check "without libfabric it says how to bring one" \
	exits_with 1 '^  apt-get install libfabric1 ' without libfabric doctor
for library in libfabric libhwloc libjansson libmicrohttpd libxml2; do
	check "a missing $library is named" exits_with 1 "$library\.so\.[0-9]*X" without $library doctor
done

if [[ $(pkg-config --variable=prefix libfabric) == /usr ]] && command -v dpkg-shlibdeps >/dev/null; then
	check "make deb" deb_is_complete
else
	skip "make deb" "it needs dpkg-dev and Debian's libfabric"
fi
finish
