/* gin_choice.h: whether one-sided operations are on, and how they reach the GPU. */
#pragma once

#include "base/settings.h"
#include "gpu/gpu.h"
#include "ofi/nic.h"

#define RY_GIN_ADVICE \
	"RAILYARD_GIN=staged turns it on for any NIC, at about 520 MiB of each GPU's memory."

/* What RAILYARD_GIN comes to on these NICs, with a reason if that is off. The staged way has yet to
 * be proved on the GPU. */
enum ry_gin_setting ry_gin_choose(const struct ry_settings *settings,
				  const struct ry_nic_list *list,
				  char reason[static RY_GPU_REASON_MAX]);
