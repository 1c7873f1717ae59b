/* protocols.h: keeps NCCL from relying on an order of arrival that the NICs do not give.
 * No property can refuse LL128, so this works through defaults for NCCL's variables.
 * Threads: one caller at a time. */
#pragma once

#include "engine/engine.h"

enum ry_ll128_wish {
	RY_WISH_NEVER,
	RY_WISH_LEFT_TO_NCCL, /* which takes LL128 only over GPUDirect */
	RY_WISH_FORCED,
};

/* What a value of NCCL_PROTO, or NULL, says of LL128 for the collective that gets the most. */
enum ry_ll128_wish ry_ll128_wish_of(const char *protocols);

/* Whether a finished receive may not yet be visible to the GPU, whatever its generation. */
bool ry_needs_forced_flush(const struct ry_traits *traits);

/* Sets or withdraws the defaults, after the self-test. Returns 0, or -ENOMEM after a warning. */
int ry_protocols_settle(const struct ry_nic_list *list, enum ry_ll128 *ll128);
