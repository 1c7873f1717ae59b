/* Keeps messages flowing after a failed send, on a provider that numbers them for each peer.
 *
 * The peer holds back all that follows the lost message, for ever. Only another endpoint starts a
 * new count, and ours must keep its address. So later messages leave by an outlet: an endpoint that
 * only sends. It is taken once the peer's NIC acknowledges again, since an outage would spoil it
 * too. */
#include "base/log.h"
#include "base/system.h"
#include "ofi/internal.h"

#include <stdlib.h>

#define RETRY_EVERY (200 * RY_MS)

struct outlet {
	struct ry_list link;
	struct fid_ep *ep;
	struct fid_av *av;
	unsigned number; /* from 1; 0 stands for the endpoint itself */
	unsigned sends;	 /* in flight */
};

/* A peer to which a send has failed. It lasts as long as its address does. */
struct detour {
	struct ry_map_node by_target;
	struct ry_list link;
	bool broken;
	unsigned outlet;  /* the last that it used */
	fi_addr_t target; /* on that one */
};

struct ry_outlets {
	struct ry_list open;
	struct outlet *newest;
	unsigned last_number;
	struct ry_list detours;
	struct ry_map by_target;
	uint64_t retry_at;
	bool has_warned;
	bool lacks_a_detour; /* Memory was short, so any peer may be holding our messages back. */
};

/* What the ry_op of a send holds. */
struct posted_send {
	struct fi_context2 context;
	struct outlet *outlet;
	uint64_t target;
	const void *data;
	size_t length;
	void *descriptor;
};

int ry_outlets_open(struct ry_endpoint *endpoint)
{
	if (endpoint->role != RY_ROLE_CONTROL || !endpoint->nic->fabric->quirks->numbers_sends)
		return 0;
	struct ry_outlets *outlets = ry_allocate(sizeof(*outlets));
	if (!outlets || ry_map_init(&outlets->by_target)) {
		free(outlets);
		return -FI_ENOMEM;
	}
	ry_list_init(&outlets->open);
	ry_list_init(&outlets->detours);
	endpoint->outlets = outlets;
	return 0;
}

static void close_outlet(struct outlet *outlet)
{
	if (outlet->ep)
		fi_close(&outlet->ep->fid);
	if (outlet->av)
		fi_close(&outlet->av->fid);
	ry_list_unlink(&outlet->link);
	free(outlet);
}

void ry_outlets_close(struct ry_outlets *outlets)
{
	if (!outlets)
		return;
	RY_LIST_EACH (outlet, &outlets->open, struct outlet, link)
		close_outlet(outlet);
	RY_LIST_EACH (detour, &outlets->detours, struct detour, link)
		free(detour);
	ry_map_destroy(&outlets->by_target);
	free(outlets);
}

/* It shares the endpoint's domain and queues, so nobody else need know of it. */
static int assemble(const struct ry_endpoint *endpoint, struct outlet *outlet)
{
	struct fi_av_attr av = { .type = FI_AV_TABLE };
	int result = ry_opened(&outlet->av, fi_av_open(endpoint->domain, &av, &outlet->av, NULL));
	if (!result)
		result = ry_opened(&outlet->ep, fi_endpoint(endpoint->domain, endpoint->info,
							    &outlet->ep, NULL));
	if (!result)
		result = fi_ep_bind(outlet->ep, &outlet->av->fid, 0);
	if (!result)
		result = fi_ep_bind(outlet->ep, &endpoint->cq->fid, FI_TRANSMIT | FI_RECV);
	if (!result)
		result = fi_ep_bind(outlet->ep, &endpoint->eq->fid, 0);
	return result ? result : fi_enable(outlet->ep);
}

/* Returns libfabric's result. */
static int open_outlet(struct ry_endpoint *endpoint)
{
	struct ry_outlets *outlets = endpoint->outlets;
	struct outlet *outlet = ry_allocate(sizeof(*outlet));
	if (!outlet)
		return -FI_ENOMEM;
	outlet->number = ++outlets->last_number;
	ry_list_append(&outlets->open, &outlet->link);
	int result = assemble(endpoint, outlet);
	if (result)
		close_outlet(outlet);
	else
		outlets->newest = outlet;
	return result;
}

/* Its peers move on as they do after a failure. */
static bool give_up_newest(struct ry_outlets *outlets)
{
	if (!outlets->newest || outlets->newest->sends)
		return false;
	close_outlet(outlets->newest);
	outlets->newest = NULL;
	RY_LIST_EACH (detour, &outlets->detours, struct detour, link)
		detour->broken = true;
	return true;
}

static bool add_outlet(struct ry_endpoint *endpoint)
{
	struct ry_outlets *outlets = endpoint->outlets;
	if (ry_now() < outlets->retry_at)
		return false;
	int result = open_outlet(endpoint);
	if (result && give_up_newest(outlets))
		result = open_outlet(endpoint);
	if (!result)
		return true;
	if (!outlets->has_warned)
		RY_WARN("cannot open the further endpoint that %s needs after an outage: %s. " RY_ADVICE_FOR_A_FULL_NIC,
			endpoint->nic->name, fi_strerror(abs(result)));
	outlets->has_warned = true;
	outlets->retry_at = ry_now() + RETRY_EVERY;
	return false;
}

static bool move_to(struct ry_endpoint *endpoint, struct detour *detour,
		    const struct outlet *outlet)
{
	uint64_t address[RY_ADDRESS_MAX / sizeof(uint64_t) + 1];
	fi_addr_t target;
	if (fi_av_lookup(endpoint->av, detour->by_target.key, address,
			 &(size_t){ sizeof(address) }) ||
	    fi_av_insert(outlet->av, address, 1, &target, 0, NULL) != 1)
		return false;
	detour->outlet = outlet->number;
	detour->target = target;
	return true;
}

ssize_t ry_outlets_send(struct ry_endpoint *endpoint, const void *data, size_t length,
			void *descriptor, uint64_t target, struct ry_op *op)
{
	struct detour *detour = ry_map_find(&endpoint->outlets->by_target, target);
	struct outlet *outlet = detour && !detour->broken ? endpoint->outlets->newest : NULL;
	if (outlet && detour->outlet != outlet->number && !move_to(endpoint, detour, outlet))
		return -FI_EAGAIN;
	*(struct posted_send *)op =
		(struct posted_send){ .outlet = outlet, target, data, length, descriptor };
	ssize_t result = fi_send(outlet ? outlet->ep : endpoint->ep, data, length, descriptor,
				 outlet ? detour->target : target, op);
	if (outlet && !result)
		outlet->sends++;
	return result;
}

static void add_detour(struct ry_outlets *outlets, uint64_t target)
{
	struct detour *detour = ry_allocate(sizeof(*detour));
	outlets->lacks_a_detour |= !detour;
	if (!detour)
		return;
	*detour = (struct detour){ .by_target.key = target, .broken = true };
	ry_map_add(&outlets->by_target, &detour->by_target);
	ry_list_append(&outlets->detours, &detour->link);
}

/* Peers that come back together share an outlet, since each has a count of its own there. */
static void mend(struct ry_endpoint *endpoint, struct detour *detour)
{
	const struct outlet *outlet = endpoint->outlets->newest;
	if ((outlet && outlet->number != detour->outlet) || add_outlet(endpoint))
		detour->broken = false;
}

int ry_outlets_on_sent(struct ry_endpoint *endpoint, struct ry_op *op, bool failed)
{
	struct ry_outlets *outlets = endpoint->outlets;
	const struct posted_send *send = (struct posted_send *)op;
	struct detour *detour = ry_map_find(&outlets->by_target, send->target);
	bool held_back = !send->outlet;
	if (send->outlet)
		send->outlet->sends--;
	if (!detour) {
		if (failed)
			add_detour(outlets, send->target);
		return failed || outlets->lacks_a_detour ? -EIO : 0;
	}
	if (!failed && detour->broken)
		mend(endpoint, detour);
	else if (failed && send->outlet && send->outlet->number == detour->outlet)
		detour->broken = true;
	RY_LIST_EACH (outlet, &outlets->open, struct outlet, link)
		if (!outlet->sends && outlet != outlets->newest)
			close_outlet(outlet);
	/* Were the NIC's acknowledgement passed on, the peer would seem to be merely paused. */
	if (failed || detour->broken)
		return -EIO;
	if (!held_back)
		return 0;
	bool refused = ry_outlets_send(endpoint, send->data, send->length, send->descriptor,
				       send->target, op);
	return refused ? -EIO : -EINPROGRESS;
}
