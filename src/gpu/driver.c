/* Loads libcuda and looks up its calls. */
#include "gpu/gpu.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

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
	for (size_t i = 0; names[i]; i++) {
		void *call = dlsym(library, names[i]);
		if (!call) {
			(void)snprintf(reason, RY_GPU_REASON_MAX,
				       "CUDA's driver lacks %s; install one for CUDA 12 or later",
				       names[i]);
			return -ENOSYS;
		}
		memcpy((char *)table + i * sizeof(call), (const void *)&call, sizeof(call));
	}
	return 0;
}
