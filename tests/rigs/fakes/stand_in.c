/* Stands in for two libraries: somebody else's net plugin, and a CUDA driver whose cuInit returns
 * $STAND_IN_CUDA. With $STAND_IN_FAULT it crashes or hangs as it loads. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "nccl/net.h"

#pragma GCC visibility push(default)
struct ry_nccl_net ncclNetPlugin_v8 = { .name = "Other" };
int cuInit(unsigned flags);
int cuDriverGetVersion(int *version);
int cuGetErrorString(int result, const char **text);
int cuDeviceGetCount(int *count);
int cuDevicePrimaryCtxRetain(void **context, int device);
#pragma GCC visibility pop

int cuInit(unsigned flags)
{
	(void)flags;
	const char *result = getenv("STAND_IN_CUDA");
	return result ? (int)strtol(result, NULL, 10) : 0;
}

int cuDriverGetVersion(int *version)
{
	*version = 11080;
	return 0;
}

int cuGetErrorString(int result, const char **text)
{
	(void)result;
	*text = "an invented error";
	return 0;
}

int cuDeviceGetCount(int *count)
{
	*count = 1;
	return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
	(void)device;
	*context = NULL;
	return 0;
}

__attribute__((constructor)) static void misbehave(void)
{
	const char *fault = getenv("STAND_IN_FAULT");
	if (fault && strcmp(fault, "crash") == 0)
		(void)raise(SIGKILL);
	while (fault)
		pause();
}
