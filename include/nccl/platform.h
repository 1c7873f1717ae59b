/* platform.h: the defaults that each kind of host needs for libfabric and NCCL.
 * Ranks must agree on NCCL's variables, so those follow from the hardware and the user's variables
 * alone, and stay in place even if the plugin then fails to start.
 * Threads: as for base/environment.h. */
#pragma once

#include "ofi/nic.h"

#include <stdbool.h>

/* Whether each aligned 128 bytes of a message appear in order, as LL128 needs. Best first. */
enum ry_write_order {
	RY_ORDER_KEPT,
	RY_ORDER_LOST_IN_HOST_MEMORY, /* where NCCL takes LL128 only if NCCL_PROTO allows it */
	RY_ORDER_LOST_IN_GPU_MEMORY,  /* where it does by default */
};

struct ry_platform {
	const struct ry_profile *profile; /* the best that FI_PROVIDER allows here, or NULL */
	const char *fabric; /* "AWS EFA" or "Slingshot" if the host has that hardware, else NULL */
	enum ry_write_order order; /* as far as the kind of host tells */
	char product[64];	   /* as the firmware names the host; may be empty */
};

/* `sysfs` is where that is mounted. */
void ry_platform_read(struct ry_platform *platform, const char *sysfs);

/* These two return 0 or -ENOMEM. The second comes before our first call of libfabric. */
int ry_platform_configure_nccl(const struct ry_platform *platform);
int ry_platform_prepare(const struct ry_platform *platform);

/* Once the provider is known: withdraws the defaults for other providers, and logs the rest.
 * Returns 0, or -ENODEV after a warning if the provider lacks a default that makes it safe. */
int ry_platform_settle(const struct ry_platform *platform, const char *provider);

/* After the self-test: adds what only the type of host tells about a NIC. */
void ry_platform_correct(const struct ry_platform *platform, struct ry_nic *nic);

/* Like the field `fabric`, for a provider in use. */
const char *ry_fabric_of_provider(const char *provider);
