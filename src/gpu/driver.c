/* Loads libcuda, and looks up a library's calls. */
#include "gpu/gpu.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

const char *ry_bind_calls(void *library, void *table, const char *const names[])
{
	for (size_t i = 0; names[i]; i++) {
		void *call = dlsym(library, names[i]);
		if (!call)
			return names[i];
		memcpy((char *)table + i * sizeof(call), (const void *)&call, sizeof(call));
	}
	return NULL;
}

int ry_cuda_bind(void *table, const char *const names[], bool may_load,
		 char reason[static RY_GPU_REASON_MAX])
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW | (may_load ? 0 : RTLD_NOLOAD));
	if (!library) {
		const char *detail = dlerror();
		(void)snprintf(reason, RY_GPU_REASON_MAX, "%s%s",
			       may_load ? "CUDA's driver does not load: "
					: "this process uses no GPU",
			       may_load ? detail : "");
		return -ENODEV;
	}
	const char *missing = ry_bind_calls(library, table, names);
	if (missing)
		(void)snprintf(reason, RY_GPU_REASON_MAX,
			       "CUDA's driver lacks %s; install one for CUDA 12 or later", missing);
	return missing ? -ENOSYS : 0;
}
