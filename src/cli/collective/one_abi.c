/* NCCL takes the newest table that dlsym finds, so this library stands in for the plugin and hides
 * all but one. Its tables are indirect functions, for which dlsym returns whatever the resolver
 * does, NULL included. Linking to the plugin would let dlsym find the others there. */
#include "cli/collective/one_abi.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void table(void);
typedef table *table_address;

static table_address find_table(const char *version, const char *symbol)
{
	const char *path = getenv(RY_ONE_ABI_PLUGIN), *wanted = getenv(RY_ONE_ABI_VERSION);
	if (!path || !wanted || strcmp(wanted, version) != 0)
		return NULL;
	void *plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	void *found = plugin ? dlsym(plugin, symbol) : NULL;
	if (!found)
		(void)fprintf(stderr, "railyard: %s\n", dlerror());
	return (table_address)found;
}

#define OFFER(version) \
	__attribute__((used)) static table_address resolve_##version(void) \
	{ \
		return find_table(#version, "ncclNetPlugin_v" #version); \
	} \
	__attribute__((visibility("default"), ifunc("resolve_" #version))) \
	table ncclNetPlugin_v##version

OFFER(6);
OFFER(7);
OFFER(8);
OFFER(9);
OFFER(10);
OFFER(11);
OFFER(12);
