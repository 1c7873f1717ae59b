/* protocols.h: keeps NCCL from relying on an order of arrival that the NICs do not give.
 * No property can refuse LL128, so that goes through NCCL_PROTO.
 * Threads: as for base/environment.h. */
#pragma once

#include "nccl/platform.h"
#include "ofi/nic.h"

/* The worst of the NICs, after the self-test. */
enum ry_write_order ry_write_order_of(const struct ry_nic_list *list);

/* Takes LL128 out of NCCL_PROTO if this order needs that, and else restores the user's value.
 * Returns 0, -ENOMEM, or -EDOM if the user asks for LL128 by name. Logs nothing. */
int ry_ll128_restrict(enum ry_write_order order);

/* Whether NCCL_PROTO, as it now stands, rules LL128 out for all collectives. */
bool ry_ll128_is_off(void);

/* Whether a finished receive may not yet be visible to the GPU, whatever its generation. */
bool ry_needs_forced_flush(const struct ry_traits *traits);
