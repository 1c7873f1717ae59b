#!/usr/bin/env bash
# An install that has been moved, `railyard env`, and the packages. scripts/test-packages goes further.
# shellcheck disable=SC2317 source=tests/rigs/support/tap.sh
source "$TEST_SOURCE_DIR/tests/rigs/support/tap.sh"
unset MAKEFLAGS NCCL_NET_PLUGIN

moved="$scratch/moved here"
unpacked="$scratch/it's \"unpacked\" here/railyard"
python=/usr/bin/python3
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
	readelf -d "$lib"/*.so >"$scratch/needs" && grep libhwloc "$scratch/needs" &&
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

# after_env COMMAND OPTION SHELL_CODE: in a plain shell that has evaluated what `env` prints.
after_env() {
	# shellcheck disable=SC2016 # for that shell
	env -u LD_LIBRARY_PATH sh -euc 'eval "$("$1" env $2)"; eval "$3"' sh "$@"
}

# A script for aws-ofi-nccl puts its folder first, and may name its network.
wins_over_aws_ofi_nccl() {
	mkdir -p "$scratch/aws" && cp "$TEST_BUILD_DIR/tests/rigs/fakes/.libs/faulty_plugin.so" "$scratch/aws/libnccl-net.so" &&
		after_env "$1" --replace-ofi "export LD_LIBRARY_PATH=$scratch/aws:\$LD_LIBRARY_PATH
			NCCL_NET='AWS Libfabric' railyard doctor" | grep 'NCCL would load Railyard' &&
		after_env "$1" --replace-ofi "NCCL_NET_PLUGIN=ofi railyard doctor" >"$scratch/doctor" &&
		grep 'NCCL would load Railyard from .*libnccl-net-ofi.so' "$scratch/doctor" &&
		! grep 'came with' "$scratch/doctor"
}

env_refuses_a_colon() {
	cp -a "$unpacked" "$scratch/a:b" && exits_with 1 "because of its ':'" "$scratch/a:b/bin/railyard" env &&
		[[ $("$scratch/a:b/bin/railyard" env) == false ]]
}

install_wheel() {
	in_build wheel && "$python" -m pip install --no-index --no-compile --target "$scratch/site packages" \
		"$TEST_BUILD_DIR/railyard-${version#* }-py3-none-"*.whl
}

rpm_is_complete() {
	local rpm
	rpm=$TEST_BUILD_DIR/railyard-${version#* }-1.$(uname -m).rpm
	in_build rpm && rpm -qp --requires "$rpm" | tr '\n' ' ' | grep 'libc\.so.*libfabric.*libhwloc' &&
		! rpm -qp --provides "$rpm" | grep '\.so' &&
		rpm -qpl "$rpm" | grep -x /usr/lib64/railyard/libnccl-net-ofi.so
}

deb_is_complete() {
	local deb
	in_build deb || return
	deb=$TEST_BUILD_DIR/railyard_${version#* }_$(dpkg --print-architecture).deb
	dpkg-deb -f "$deb" Depends | grep 'libfabric1 (>= 1\.15.*libc6' &&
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
check "after railyard env, NCCL would load it" exits_with 0 "NCCL would load Railyard from .*here/railyard/lib/lib" \
	after_env "$scratch/link" '' 'railyard doctor'
# shellcheck disable=SC2016
check "env adds no empty entry to the loader's path" after_env "$scratch/link" '' \
	'test "$LD_LIBRARY_PATH" = "${LD_LIBRARY_PATH%:}" && test "$NCCL_NET" = Railyard'
check "env --replace-ofi wins over a script for aws-ofi-nccl" wins_over_aws_ofi_nccl "$scratch/link"
check "env refuses a folder that a path cannot hold" env_refuses_a_colon
check "after a bad option, the eval fails too" exits_with 1 'did you mean --replace-ofi' \
	after_env "$scratch/link" --replace-ofl true

if "$python" -c 'import pip, wheel' 2>/dev/null; then
	export PYTHONPATH="$scratch/site packages"
	wheel=$PYTHONPATH/bin/railyard
	check "make wheel, and pip installs it" install_wheel
	check "its command passes on arguments and status" exits_with 2 "'two words'" "$wheel" 'two words'
	check "after railyard env, it carries traffic" loads "$PYTHONPATH/railyard/lib/libnccl-net-railyard.so" \
		after_env "$wheel" '' "railyard ${quick_bench[*]} --plugin \$NCCL_NET_PLUGIN"
	check "it wins over a script for aws-ofi-nccl too" wins_over_aws_ofi_nccl "$wheel"
else
	skip "make wheel" "it needs Debian's python3-pip and python3-wheel"
fi

if command -v rpmbuild >/dev/null; then
	check "make rpm" rpm_is_complete
else
	skip "make rpm" "there is no rpmbuild"
fi

if [[ $(pkg-config --variable=prefix libfabric) == /usr ]] && command -v dpkg-shlibdeps >/dev/null; then
	check "make deb" deb_is_complete
else
	skip "make deb" "it needs dpkg-dev and Debian's libfabric"
fi
finish
