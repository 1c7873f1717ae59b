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

/* Nothing stops the provider from going on with an operation that it has begun. Removing the
 * targets would drop those, but it then crashes on a silent one. */
static bool may_hold_buffers(const struct ry_endpoint *endpoint)
{
	if (endpoint->role == RY_ROLE_OUT)
		return endpoint->writes.in_flight || endpoint->writes.failed_at;
	return endpoint->writes.emulated || !ry_list_empty(&endpoint->reads);
}

enum ry_way_to_close ry_endpoint_revoke(struct ry_endpoint *endpoint)
{
	if (!endpoint->ep || fi_version() >= endpoint->nic->fabric->quirks->revocable_since)
		return RY_CLOSE_LATER;
	if (endpoint->role == RY_ROLE_CONTROL)
		return cancel_receives(endpoint) ? RY_CLOSE_LATER : RY_CLOSE_NOW;
	if (!may_hold_buffers(endpoint))
		return RY_CLOSE_LATER;
	return ry_endpoint_settle(endpoint) ? RY_CLOSE_NOW : RY_CLOSE_NEVER;
}
