/* platform.h: supplies the defaults of the profile that fits this host and its provider.
 * libfabric reads its variables before a provider is chosen, so those go by the hardware. NCCL's
 * wait for the provider, which is the one thing that all ranks of a job have in common.
 * Threads: as for base/environment.h. */
#pragma once

#include <stdbool.h>

struct ry_platform {
	const struct ry_profile *hardware; /* the best that FI_PROVIDER allows, or NULL */
	char product[64];		   /* as the firmware names the host; may be empty */
	bool userfaultfd;		   /* This process may use it. */
};

/* `sysfs` is where that is mounted. */
void ry_platform_read(struct ry_platform *platform, const char *sysfs);

/* Before the first call of libfabric. These two return 0, or -ENOMEM after a warning. */
int ry_platform_prepare(const struct ry_platform *platform);

/* Once the provider is known: leaves only this provider's defaults in place, and logs them. */
int ry_platform_settle(const struct ry_platform *platform, const char *provider);
