#include "gpu/driver.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
static struct ry_cuda calls;
static atomic_bool loaded;

static void *look_up(void *library, const char *name, const char **missing)
{
	void *call = dlsym(library, name);
	if (!call)
		*missing = name;
	return call;
}

static int load(bool may_load, char reason[static RY_GPU_REASON_MAX])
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
	const char *missing = NULL;
#define LOOK_UP(name) calls.name = look_up(library, #name, &missing);
	RY_CUDA_CALLS(LOOK_UP)
	if (missing) {
		(void)snprintf(reason, RY_GPU_REASON_MAX,
			       "CUDA's driver lacks %s; install one for CUDA 12 or later", missing);
		dlclose(library);
		return -ENOSYS;
	}
	loaded = true;
	return 0;
}

int ry_cuda_load(bool may_load, char reason[static RY_GPU_REASON_MAX])
{
	if (loaded)
		return 0;
	pthread_mutex_lock(&loading);
	int error = loaded ? 0 : load(may_load, reason);
	pthread_mutex_unlock(&loading);
	return error;
}

const struct ry_cuda *ry_cuda(void)
{
	return loaded ? &calls : NULL;
}
