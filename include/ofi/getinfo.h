/* getinfo.h: the calls of fi_getinfo. Results are for fi_freeinfo. */
#pragma once

#include <rdma/fabric.h>
#include <stdbool.h>

/* Lists the entries whose modes this layer supports, of the providers that the environment allows.
 * Returns 0, -ENODATA if there is none, or another -errno. Does not log. */
int ry_getinfo(struct fi_info **infos);

/* The same entry with GPU memory and reads, or NULL. */
struct fi_info *ry_getinfo_for_gpu(const struct fi_info *info);

/* Whether FI_PROVIDER asks for this provider by exactly this name. */
bool ry_provider_is_named(const char *provider);
