# shellcheck shell=bash
# Sourced by scripts/release: builds the libraries that a release carries, from Debian's sources.
#
# All but libfabric are linked statically, and their symbols are not exported. libfabric has only its
# tcp provider, a soname of its own, and no calls that could bind to another libfabric.

bundled_suite=trixie
bundled_libraries=(libfabric hwloc libmicrohttpd libxml2 jansson)
bundled_fabric=librailyard-fabric.so

# fetch_bundled_sources FOLDER
fetch_bundled_sources() {
	local library
	debian_sources "$1" "$bundled_suite" "${bundled_libraries[@]}"
	for library in "${bundled_libraries[@]}"; do
		[[ -e $1/$library/configure ]] || logged "$1/$library.log" autoreconf -i "$1/$library"
	done
}

# Each recipe runs in an empty folder, with $source, $prefix and $host set, and CC in the environment.

configure_static() {
	"$source/configure" --host="$host" --prefix="$prefix" --libdir="$prefix/lib" --disable-shared \
		--enable-static --with-pic --disable-dependency-tracking --disable-maintainer-mode "$@"
}

# Without dlopen, it ignores the providers that FI_PROVIDER_PATH holds for another libfabric. Without
# the memory monitors, it patches nothing in libc. Without its destructor, which only frees memory, it
# still works while the plugin ends at exit().
build_libfabric() {
	configure_static --enable-only --enable-tcp --without-dlopen --disable-{memhooks,uffd}-monitor \
		--disable-{kdreg2,xpmem} --without-{cuda,gdrcopy,lttng,neuron,rocr,synapseai,uring,ze} &&
		make src/libfabric.la libfabric.map &&
		make install-{nodist_rdmaincludeHEADERS,rdmaincludeHEADERS,providersincludeHEADERS,pkgconfigDATA} &&
		link_libfabric
}

link_libfabric() {
	"$host-objcopy" --remove-section=.fini_array src/.libs/libfabric.a endless.a &&
		$CC -shared -s -o "$prefix/bundle/$bundled_fabric" -Wl,-soname,$bundled_fabric \
			-Wl,-Bsymbolic,-z,defs,--version-script=libfabric.map,--gc-sections,--as-needed \
			-Wl,--whole-archive endless.a -Wl,--no-whole-archive -pthread -lrt -ldl \
			-l:libatomic.a
}

build_hwloc() {
	configure_static --disable-{cairo,cuda,gl,levelzero,libudev,libxml2,nvml,opencl,pci,plugins,rsmi} \
		--disable-{doxygen,readme} && make -C include install && make -C hwloc install &&
		install -D -t "$prefix/lib/pkgconfig" hwloc.pc
}

build_libmicrohttpd() {
	configure_static --disable-{bauth,cookie,curl,dauth,doc,examples,https,httpupgrade} \
		--disable-{postprocessor,tools} && make install
}

build_libxml2() {
	configure_static --with-minimum --with-{output,push,sax1,tree,xpath,iso8859x} \
		--without-{iconv,icu,lzma,python,zlib} && make libxml2.la &&
		make install-{libLTLIBRARIES,pkgconfigDATA} && make -C include install
}

build_jansson() {
	configure_static && make -C src install && make install-pkgconfigDATA
}

# Debian's file names every author and licence; the project's own has the texts that it only cites.
copy_licence() {
	local file
	{
		echo "Built from Debian's source package $1 $(dpkg-parsechangelog -l "$source/debian/changelog" -S Version)."
		for file in COPYING Copyright LICENSE debian/copyright; do
			[[ ! -e $source/$file || -L $source/$file ]] || { printf '\n==== %s\n\n' "$file" && cat "$source/$file"; }
		done
	} >"$prefix/bundle/licenses/$1.txt"
}

# build_bundled LIBRARY SOURCES PREFIX HOST: PREFIX/bundle gets what ships with the plugin.
build_bundled() (
	source=$2/$1 prefix=$3 host=$4
	export CFLAGS="-O2 -ffunction-sections -ffile-prefix-map=$2/=" CONFIG_SHELL=/bin/sh
	export MAKEFLAGS="-j${JOBS:-$(nproc)}"
	mkdir -p "$prefix"/{bundle/licenses,"build/$1"} && cd "$prefix/build/$1" || exit
	logged "$PWD.log" "build_$1"
	rm -f "$prefix/lib/lib${1#lib}.la"
	copy_licence "$1"
)
