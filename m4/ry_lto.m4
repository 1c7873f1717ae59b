dnl RY_LTO: sets LTO and NO_LTO to the flags that turn link-time optimisation on and off.
dnl Both stay empty unless the build is for speed, and the compiler can write objects that also link
dnl without it, which spares every test program the time.
AC_DEFUN([RY_LTO], [
	AC_MSG_CHECKING([whether to optimise the data path across files])
	ry_lto=no
	AS_CASE([" $CFLAGS "],
		[*-fsanitize*|*lto*], [],
		[*" -O2 "*|*" -O3 "*], [
			ry_saved_cflags=$CFLAGS
			CFLAGS="$CFLAGS -Werror -flto -ffat-lto-objects -flto-partition=one"
			AC_LINK_IFELSE([AC_LANG_SOURCE([int main(void) { return 0; }])], [ry_lto=yes])
			CFLAGS=$ry_saved_cflags])
	AS_IF([test "$ry_lto" = yes], [
		AC_SUBST([LTO], ["-flto -ffat-lto-objects -flto-partition=one"])
		AC_SUBST([NO_LTO], [-fno-lto])])
	AC_MSG_RESULT([$ry_lto])
])
