# shellcheck shell=bash
# Sourced by the scripts that build Railyard. Progress goes to stderr; a failure exits.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

# Prints the Debian packages that the build and the tests still need. It looks for the thing, not
# the package, so a libfabric from elsewhere (PKG_CONFIG_PATH) is respected.
missing_build_packages() {
	local pair
	for pair in cc:gcc make:make autoreconf:autoconf automake:automake libtoolize:libtool \
		pkg-config:pkg-config help2man:help2man ip:iproute2 jq:jq; do
		PATH=$PATH:/usr/sbin command -v "${pair%:*}" >/dev/null || echo "${pair#*:}"
	done
	for pair in libfabric:libfabric-dev hwloc:libhwloc-dev check:check \
		libxml-2.0:libxml2-dev jansson:libjansson-dev libmicrohttpd:libmicrohttpd-dev; do
		pkg-config --exists "${pair%:*}" 2>/dev/null || echo "${pair#*:}"
	done
	cc -E - <<<'#include <stdio.h>' >/dev/null 2>&1 || echo libc6-dev
}

apt_get() {
	local sudo=()
	((EUID == 0)) || sudo=(sudo)
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
		apt-get -qq -o DPkg::Lock::Timeout=300 "$@" >&2
}

# install_now PACKAGE...
install_now() {
	(($#)) || return 0
	command -v apt-get >/dev/null || die "install this system's equivalent of these Debian packages: $*"
	((EUID == 0)) || command -v sudo >/dev/null ||
		die "there is no sudo here; as root, run: apt-get install $*"
	echo "Installing $*" >&2
	apt_get update || echo "Some package lists could not be updated; trying with the rest." >&2
	apt_get install -y --no-install-recommends "$@" || die "could not install $*"
}

not_installed() {
	local package
	for package; do
		[[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
			echo "$package"
	done
}

# install_packages PACKAGE...
install_packages() {
	local missing
	mapfile -t missing < <(not_installed "$@")
	install_now "${missing[@]}"
}

# install_missing_packages [PACKAGE]...: what the build needs, and the packages named.
# shellcheck disable=SC2120
install_missing_packages() {
	local missing
	mapfile -t missing < <(missing_build_packages && not_installed "$@")
	install_now "${missing[@]}"
}

# Some tests are skipped without these, so a system with no apt is not refused for lacking them.
# shellcheck disable=SC2120
install_test_packages() {
	local pair wanted=()
	if command -v apt-get >/dev/null; then
		for pair in nft:nftables valgrind:valgrind tmux:tmux mandoc:mandoc dpkg-shlibdeps:dpkg-dev \
			xmllint:libxml2-utils rpmbuild:rpm; do
			PATH=$PATH:/usr/sbin command -v "${pair%:*}" >/dev/null || wanted+=("${pair#*:}")
		done
		wanted+=(python3-pip python3-wheel)
		((EUID == 0)) || command -v sudo >/dev/null || wanted=()
	fi
	install_missing_packages "${wanted[@]}" "$@"
}

# copy_sources DIR: the source tree, without what a build inside it has left there.
copy_sources() {
	mkdir -p "$1"
	tar -C "$root" -c --anchored --exclude='./build*' --exclude=./.git --exclude=./railyard \
		--exclude='./railyard*.[17]' --exclude='./config.*' --exclude='./configure' --no-anchored \
		--exclude={Makefile,libtool,stamp-h1,.deps,.libs,.dirstamp,'*.o','*.l[ao]'} \
		--exclude={'*.log','*.trs',autom4te.cache} . | tar -C "$1" -x --no-same-owner
}

# logged FILE COMMAND...: quiet unless the command fails.
logged() {
	local log=$1
	shift
	"$@" >"$log" 2>&1 && return
	tail -n 60 "$log" >&2
	die "'$*' failed; all of its output is in $log"
}

# generate_configure LOG_DIR: sets $configure_source to a tree that can be configured.
generate_configure() {
	configure_source=$root
	# Autoconf refuses to build beside a tree that is itself configured.
	if [[ -e $root/config.status ]]; then
		configure_source=$root/build/source
		copy_sources "$configure_source"
	fi
	(cd "$configure_source" && [[ -x configure && -e Makefile.in && -e build-aux/missing ]]) ||
		logged "$1/autoreconf.log" autoreconf -i "$configure_source"
}

# configure_in DIR [CONFIGURE ARGUMENT]...: DIR is absolute. Does nothing if nothing has changed.
configure_in() {
	local dir=$1
	shift
	mkdir -p "$dir" || die "cannot create $dir"
	[[ ${configure_source:-} ]] || generate_configure "$dir"

	local stamp=$dir/configure.command command
	command=("$configure_source/configure" --enable-option-checking=fatal "$@")
	if [[ ! -e $stamp || $(<"$stamp") != "${command[*]}" ]]; then
		rm -f "$stamp"
		[[ ! -e $dir/Makefile ]] || make -C "$dir" -k distclean >/dev/null 2>&1 || true
		# libtool, run for every file, is a long script that dash reads twice as fast as bash.
		logged "$dir/configure.log" env -C "$dir" CONFIG_SHELL=/bin/sh "${command[@]}"
		echo "${command[*]}" >"$stamp"
	fi
}

# build_in DIR [CONFIGURE ARGUMENT]...: builds in DIR, which is absolute or relative to the top of
# the source tree, such as build/demo. A later call does only what has changed.
build_in() {
	local dir=$1
	[[ $dir == /* ]] || dir=$root/$dir
	echo "Building in $dir" >&2
	configure_in "$dir" "${@:2}"
	logged "$dir/make.log" make -C "$dir" -j"${JOBS:-$(nproc)}"
}
