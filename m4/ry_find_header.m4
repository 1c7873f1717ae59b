# RY_FIND_HEADER(option, NAME, header, description, prefixes)
# Adds --with-option=DIR and looks for DIR/include/header, or through the prefixes when not told.
# Sets NAME_PREFIX, NAME_CPPFLAGS, and HAVE_NAME as both a define and a conditional.
AC_DEFUN([RY_FIND_HEADER], [
AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1=DIR], [where $4 is installed (default: search)])],
	[], [with_$1=search])
AC_MSG_CHECKING([for $3])
$2_PREFIX=
AS_CASE([$with_$1],
	[no], [],
	[yes|search], [
		for ry_prefix in $5; do
			AS_IF([test -n "$ry_prefix" && test -f "$ry_prefix/include/$3"],
				[$2_PREFIX=$(cd "$ry_prefix" && pwd); break])
		done],
	[AS_IF([test -f "$with_$1/include/$3"], [$2_PREFIX=$(cd "$with_$1" && pwd)])])
AC_MSG_RESULT([${$2_PREFIX:-no}])
AS_IF([test -z "$$2_PREFIX" && test "$with_$1" != no && test "$with_$1" != search],
	[AC_MSG_ERROR([--with-$1=$with_$1: include/$3 was not found; name the folder where $4 is installed])])
$2_CPPFLAGS=
AS_IF([test -n "$$2_PREFIX"], [AC_DEFINE([HAVE_$2], [1], [$3 is available.])])
dnl Naming /usr/include again would reorder the compiler's own search path.
AS_IF([test -n "$$2_PREFIX" && test "$$2_PREFIX" != /usr],
	[$2_CPPFLAGS="-isystem $$2_PREFIX/include"])
AC_SUBST([$2_CPPFLAGS])
AM_CONDITIONAL([HAVE_$2], [test -n "$$2_PREFIX"])
])
