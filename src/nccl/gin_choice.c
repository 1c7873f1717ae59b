/* Decides between the direct way, the staged way and none. */
#include "nccl/gin_choice.h"

#include "gpu/gdrcopy.h"

#include <stdio.h>

enum ry_gin_setting ry_gin_choose(const struct ry_settings *settings,
				  const struct ry_nic_list *list,
				  char reason[static RY_GPU_REASON_MAX])
{
	if (settings->gin == RY_GIN_STAGED)
		return RY_GIN_STAGED;
	if (settings->gin == RY_GIN_OFF) {
		(void)snprintf(reason, RY_GPU_REASON_MAX, "RAILYARD_GIN says so");
		return RY_GIN_OFF;
	}
	for (unsigned i = 0; i < list->count; i++) {
		/* A flush by CUDA might wait for the kernel that waits for it. */
		const struct ry_nic *nic = &list->nics[i];
		if (ry_reaches_gpu(&nic->traits) && nic->traits.self_read)
			continue;
		(void)snprintf(reason, RY_GPU_REASON_MAX, "%.100s %s", nic->name,
			       ry_reaches_gpu(&nic->traits)
				       ? "cannot read GPU memory, which a flush needs"
				       : "has no GPUDirect");
		return RY_GIN_OFF;
	}
	return ry_gdrcopy_start(reason) ? RY_GIN_OFF : RY_GIN_DIRECT;
}
