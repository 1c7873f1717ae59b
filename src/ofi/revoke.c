/* Takes our memory away from an endpoint whose close may wait for a peer, so that nobody need wait
 * for the close. */
#include "ofi/internal.h"

/* What the ry_op of a receive holds. */
struct posted_receive {
	struct fi_context2 context;
	struct ry_list link;
};

void ry_receive_began(struct ry_endpoint *endpoint, struct ry_op *op)
{
	ry_list_append(&endpoint->receives, &((struct posted_receive *)op)->link);
}

void ry_receive_ended(struct ry_op *op)
{
	ry_list_unlink(&((struct posted_receive *)op)->link);
}

/* Sends without a registration have been copied. */
static bool cancel_receives(struct ry_endpoint *endpoint)
{
	if (!ry_list_empty(&endpoint->registrations))
		return false;
	bool all = true;
	RY_LIST_EACH (receive, &endpoint->receives, struct posted_receive, link)
		all &= !fi_cancel(&endpoint->ep->fid, receive);
	return all;
}

/* Nothing stops the provider from finishing a write that it has begun to copy. */
static bool nic_places_writes(struct ry_endpoint *endpoint)
{
	bool emulated = true;
	size_t size = sizeof(emulated);
	fi_getopt(&endpoint->ep->fid, FI_OPT_ENDPOINT, RY_OPT_EFA_EMULATED_WRITE, &emulated, &size);
	return !emulated;
}

bool ry_endpoint_revoke(struct ry_endpoint *endpoint)
{
	if (!endpoint->ep || fi_version() >= endpoint->nic->fabric->quirks->revocable_since)
		return true;
	if (endpoint->role == RY_ROLE_CONTROL)
		return cancel_receives(endpoint);
	/* Writes go on using their registrations. Removing their targets would drop them, but the
	 * provider then crashes on a silent one. */
	return endpoint->role == RY_ROLE_IN && nic_places_writes(endpoint);
}
