AC_PREREQ([2.69])
AC_INIT([Railyard], [0.3.0], [], [railyard])
AC_CONFIG_SRCDIR([include/nccl/net.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_LN_S
AM_PROG_AR
LT_INIT([disable-static pic-only])
RY_LTO
dnl glibc has these in libraries of their own before 2.34.
AC_SEARCH_LIBS([dlopen], [dl])
AC_SEARCH_LIBS([shm_open], [rt])
AC_C_BIGENDIAN([AC_MSG_ERROR([the wire format needs a little-endian machine])])

dnl The plugin and the doctor hold the library that they load to the same release.
m4_define([fabric_major], [1])
m4_define([fabric_minor], [15])
AC_DEFINE([OLDEST_LIBFABRIC_MAJOR], [fabric_major], [The oldest libfabric that is supported.])
AC_DEFINE([OLDEST_LIBFABRIC_MINOR], [fabric_minor], [Its minor number.])
AC_SUBST([OLDEST_LIBFABRIC], [fabric_major.fabric_minor])
PKG_CHECK_MODULES([FABRIC], [libfabric >= $OLDEST_LIBFABRIC], [],
	[AC_MSG_ERROR([libfabric $OLDEST_LIBFABRIC or later is needed (Debian: libfabric-dev)])])

AC_ARG_WITH([bundle], [AS_HELP_STRING([--with-bundle=DIR],
	[also install the libfabric and licences in DIR, as scripts/release does])], [], [with_bundle=no])
AS_IF([test "$with_bundle" != no], [
	AS_IF([test -f "$with_bundle/librailyard-fabric.so"], [],
		[AC_MSG_ERROR([--with-bundle=$with_bundle: librailyard-fabric.so was not found there])])
	AC_SUBST([BUNDLE], [$(cd "$with_bundle" && pwd)])], [
	dnl libfabric is loaded at run time. One from outside the system's folders is looked for there.
	for ry_flag in $FABRIC_LIBS; do
		AS_CASE([$ry_flag], [-L*], [FABRIC_RPATH="$FABRIC_RPATH -R${ry_flag@%:@-L}"])
	done])
AC_SUBST([FABRIC_RPATH])
AM_CONDITIONAL([HAVE_BUNDLE], [test -n "$BUNDLE"])
AC_ARG_VAR([EMULATOR], [what runs the programs of a cross build, such as qemu-aarch64])

PKG_CHECK_MODULES([HWLOC], [hwloc >= 2.0], [],
	[AC_MSG_ERROR([hwloc 2 is needed (Debian: libhwloc-dev)])])
dnl For the railyard command only: the plugin must not link these.
PKG_CHECK_MODULES([XML], [libxml-2.0], [],
	[AC_MSG_ERROR([libxml2 is needed (Debian: libxml2-dev)])])
PKG_CHECK_MODULES([JSON], [jansson >= 2.11], [],
	[AC_MSG_ERROR([Jansson 2.11 or later is needed (Debian: libjansson-dev)])])
PKG_CHECK_MODULES([HTTP], [libmicrohttpd >= 0.9.59], [],
	[AC_MSG_ERROR([libmicrohttpd is needed (Debian: libmicrohttpd-dev)])])
AC_CHECK_PROG([HELP2MAN], [help2man], [help2man])
AS_IF([test -z "$HELP2MAN"], [AC_MSG_ERROR([help2man is needed (Debian: help2man)])])
PKG_CHECK_MODULES([CHECK], [check >= 0.15], [have_check=yes], [have_check=no])
AM_CONDITIONAL([HAVE_CHECK], [test "$have_check" = yes])
dnl For the software EFA device of the tests (Debian: libibverbs-dev).
AC_CHECK_HEADERS([infiniband/efadv.h])
AM_CONDITIONAL([HAVE_EFADV], [test "$ac_cv_header_infiniband_efadv_h" = yes])

RY_FIND_HEADER([cuda], [CUDA], [cuda.h], [the CUDA Toolkit],
	["$CUDA_HOME" "$CUDA_PATH" "$(dirname "$(command -v nvcc)")/.." /usr/local/cuda /opt/cuda /usr])
RY_FIND_HEADER([nccl], [NCCL], [nccl.h], [NCCL],
	["$NCCL_HOME" "$CUDA_PREFIX" /usr/local/nccl /usr/local /usr])

dnl So that the program finds its libraries after the install has been moved.
AC_SUBST([LIBDIR_FROM_BINDIR], [$(
	test "$prefix" != NONE || prefix=$ac_default_prefix
	test "$exec_prefix" != NONE || exec_prefix=$prefix
	eval "eval \"realpath -ms --relative-to=\\\"$bindir\\\" \\\"$libdir\\\"\"" 2>/dev/null || echo ../lib)])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

AS_IF([test -n "$CUDA_PREFIX"], [cuda_summary=$CUDA_PREFIX],
	[cuda_summary="not used; building for host memory only"])
AS_IF([test -n "$CUDA_PREFIX" && test -n "$NCCL_PREFIX"], [nccl_summary=$NCCL_PREFIX],
	[nccl_summary="not used; building without 'railyard bench nccl'"])
AS_IF([test "$have_check" = yes], [check_summary=yes],
	[check_summary="not found; 'make check' needs it (Debian: check)"])
cat <<SUMMARY

Railyard $PACKAGE_VERSION
  prefix     $prefix
  libfabric  $($PKG_CONFIG --modversion libfabric)
  hwloc      $($PKG_CONFIG --modversion hwloc)
  CUDA       $cuda_summary
  NCCL       $nccl_summary
  Check      $check_summary
SUMMARY
