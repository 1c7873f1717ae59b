/* Receives for the immediates of arriving writes to use up, where the provider needs that. */
#include "base/log.h"
#include "base/system.h"
#include "ofi/internal.h"

#include <stdlib.h>

#define RECEIVES_MAX 256
#define BUFFER_BYTES 64

struct ry_landing {
	struct fi_context2 contexts[RECEIVES_MAX];
	struct fi_context2 *unposted[RECEIVES_MAX];
	unsigned unposted_count;
	unsigned count;
	void *buffer; /* No write touches it, but a receive needs a registered one. */
	struct ry_mr mr;
};

int ry_landing_open(struct ry_endpoint *endpoint)
{
	struct ry_landing *landing = endpoint->landing = ry_allocate(sizeof(*landing));
	if (landing)
		landing->buffer = ry_map_pages(BUFFER_BYTES);
	if (!landing || !landing->buffer) {
		if (!endpoint->quiet)
			RY_WARN("out of memory for the receives of an endpoint on %s",
				endpoint->nic->name);
		return -ENOMEM;
	}
	struct ry_memory memory = { .start = landing->buffer, .length = BUFFER_BYTES };
	int error = ry_register_for(endpoint, FI_RECV, &memory, ry_random(), &landing->mr);
	if (error)
		return error;

	size_t allowed = endpoint->nic->traits.max_receives;
	landing->count = allowed < RECEIVES_MAX ? (unsigned)allowed : RECEIVES_MAX;
	for (unsigned i = 0; i < landing->count; i++)
		ry_landing_reclaim(landing, &landing->contexts[i]);
	ry_landing_refill(endpoint);
	return 0;
}

void ry_landing_reclaim(struct ry_landing *landing, void *context)
{
	uintptr_t offset = (uintptr_t)context - (uintptr_t)landing->contexts;
	if (offset < sizeof(landing->contexts) && landing->unposted_count < landing->count)
		landing->unposted[landing->unposted_count++] = context;
}

void ry_landing_refill(struct ry_endpoint *endpoint)
{
	struct ry_landing *landing = endpoint->landing;
	while (landing->unposted_count &&
	       !fi_recv(endpoint->ep, landing->buffer, BUFFER_BYTES, landing->mr.descriptor,
			FI_ADDR_UNSPEC, landing->unposted[landing->unposted_count - 1]))
		landing->unposted_count--;
}

void ry_landing_free(struct ry_landing *landing)
{
	if (landing)
		ry_unmap_pages(landing->buffer, BUFFER_BYTES);
	free(landing);
}
