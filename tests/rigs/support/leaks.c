/* Tells LeakSanitizer which leaks are libfabric's. */
#include "rigs/support/leaks.h"

#include <rdma/fabric.h>

bool ry_libfabric_leaks(void)
{
	return fi_version() == FI_VERSION(1, 17);
}

/* LeakSanitizer asks this. What the plugin allocates itself has no libfabric in its stack. */
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
	return ry_libfabric_leaks() ? "leak:libfabric.so\n" : "";
}

/* At some addresses, older sanitizers misjudge the bounds of a loaded library's thread-local
 * storage, and crash as they scan it. */
__attribute__((visibility("default"))) const char *__lsan_default_options(void);
const char *__lsan_default_options(void)
{
	return "print_suppressions=0:intercept_tls_get_addr=0";
}
