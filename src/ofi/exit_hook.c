/* railyard-exit-hook.so: a library that links libfabric, and so ends before it. See library.c. */
#include "ofi/library.h"

static void (*callback)(void);

__attribute__((visibility("default"))) void ry_exit_hook_set(void (*function)(void))
{
	callback = function;
}

__attribute__((destructor)) static void on_exit_or_unload(void)
{
	if (callback)
		callback();
}
