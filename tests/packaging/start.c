/* Starts the plugin TEST_PLUGIN as NCCL would, in a program that links no libfabric, and then lists
 * what is mapped. TEST_FIRST names a library to load before it, as MPI would. */
#include "cli/net_plugin.h"

#include <dlfcn.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

__attribute__((format(printf, 5, 6))) static void log_if_asked(int level, unsigned long subsystems,
							       const char *file, int line,
							       const char *format, ...)
{
	(void)level, (void)subsystems, (void)file, (void)line;
	if (!getenv("TEST_SHOW_LOG"))
		return;
	va_list arguments;
	va_start(arguments, format);
	(void)vprintf(format, arguments);
	va_end(arguments);
	(void)putchar('\n');
}

static int print_name(struct dl_phdr_info *library, size_t size, void *unused)
{
	(void)size, (void)unused;
	return printf("mapped %s\n", library->dlpi_name) < 0;
}

int main(void)
{
	struct ry_net_plugin plugin;
	char error[RY_NET_ERROR_BYTES] = "set TEST_PLUGIN; TEST_FIRST must load";
	const char *first = getenv("TEST_FIRST"), *name = getenv("TEST_PLUGIN");
	if (!name || (first && !dlopen(first, RTLD_NOW | RTLD_GLOBAL)) ||
	    ry_net_load(&plugin, name, RY_NET_ABI_NEWEST, error)) {
		(void)puts(error);
		return 2;
	}
	void *context = NULL;
	if (ry_net_init(&plugin, &context, 1, log_if_asked))
		return 1;
	return dl_iterate_phdr(print_name, NULL) || ry_net_finalize(&plugin, context);
}
