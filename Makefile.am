ACLOCAL_AMFLAGS = -I m4
AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir)/include $(JSON_CFLAGS) $(HWLOC_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes \
	-fvisibility=hidden -fno-strict-aliasing $(lto)
lto = $(NO_LTO)

# Each folder adds to these in its own module.am.
bin_PROGRAMS =
lib_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
check_PROGRAMS =
TESTS =
CLEANFILES =
EXTRA_DIST = .ci .clang-format .clang-tidy .gitignore CHANGELOG.md LICENSE README.md docs scripts \
	tests/.shellcheckrc

include src/base/module.am
include src/proto/module.am
include src/ofi/module.am
include src/gpu/module.am
include src/topo/module.am
include src/stats/module.am
include src/engine/module.am
include src/rma/module.am
include src/nccl/module.am
include src/cli/module.am
include packaging/module.am
include tests/module.am
