/* driver.h: loads CUDA's driver, for the plugin and the command. Needs no CUDA header. */
#pragma once

#include <stdbool.h>

#define RY_GPU_REASON_MAX 200

/* An entry of `names`, spelt as cuda.h's macros rename it. */
#define RY_CUDA_NAME(call) RY_CUDA_QUOTE(call),
#define RY_CUDA_QUOTE(call) #call

/* Fills `table`, a struct of one function pointer for each of the NULL-terminated `names`. Unless
 * `may_load`, the driver must be in the process already. It is never unloaded. Returns 0, or with a
 * reason -ENODEV if there is no driver and -ENOSYS if it is too old. */
int ry_cuda_bind(void *table, const char *const names[], bool may_load,
		 char reason[static RY_GPU_REASON_MAX]);
