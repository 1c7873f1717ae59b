/* The event queue, for providers that report failures of their own hidden operations there. */
#include "base/log.h"
#include "ofi/internal.h"

#include <stdlib.h>

int ry_events_open(struct ry_endpoint *endpoint)
{
	if (!endpoint->nic->fabric->quirks->needs_event_queue)
		return 0;
	struct fi_eq_attr attributes = { .wait_obj = FI_WAIT_NONE };
	struct fid_eq *queue;
	int result = fi_eq_open(endpoint->fabric, &attributes, &queue, NULL);
	if (result)
		return result;
	endpoint->eq = queue;
	return fi_ep_bind(endpoint->ep, &queue->fid, 0);
}

/* An event names no peer and none of our operations. On a lane, some write now neither ends nor
 * fails, so the lane counts as broken. A control endpoint has only lost a handshake. */
void ry_events_drain(struct ry_endpoint *endpoint)
{
	struct fi_eq_err_entry entry = { 0 };
	while (endpoint->eq && fi_eq_readerr(endpoint->eq, &entry, 0) > 0) {
		if (!endpoint->had_event)
			RY_INFO("an operation of provider %s's own failed on %s: %s (its code %d).",
				endpoint->nic->provider, endpoint->nic->name,
				fi_strerror(abs(entry.err)), entry.prov_errno);
		endpoint->had_event = true;
		if (endpoint->role != RY_ROLE_CONTROL)
			endpoint->broken = endpoint->polls_specially = true;
		entry = (struct fi_eq_err_entry){ 0 };
	}
}
