/* The pool of packets, its shares, and its registration on the control endpoints. */
#include "engine/link/private.h"

#include <stdlib.h>

#define OWN_PER_PEER 2
#define SHARED 256
#define SPARES 192
#define SPARES_FOR_SENDING 64

/* The first slab has room for these, so that a small job needs no second registration. */
#define FIRST_PEERS ((size_t)16)

static struct ry_packet *take(struct ry_links *links, enum ry_packet_use use, struct ry_link *owner)
{
	struct ry_packet *packet = ry_pool_take(&links->packets);
	packet->use = use;
	packet->owner = owner;
	packet->posted = packet->retired = packet->copy = false;
	return packet;
}

static int register_slab(const struct ry_slab *slab, const struct ry_rail *rail, struct ry_mr *mrs)
{
	struct ry_memory memory = { .start = slab->start,
				    .length = (size_t)(slab->end - slab->start) };
	if (mrs[rail->index].handle)
		return 0;
	return ry_endpoint_register(rail->control, &memory, ry_random(), &mrs[rail->index]);
}

/* With the lock held: the control endpoints may be used by one thread at a time, so its waiters
 * could do nothing anyway. The pool grows by half, which makes this rare. */
static int register_everywhere(struct ry_links *links, struct ry_slab *slab)
{
	unsigned rail_count = links->core->config.rail_count;
	if (!slab->attachment)
		slab->attachment = ry_allocate(rail_count * sizeof(struct ry_mr));
	int error = slab->attachment ? 0 : -ENOMEM;
	for (unsigned i = 0; i < rail_count && !error; i++)
		if (links->rails[i].state == RY_RAIL_OPEN)
			error = register_slab(slab, &links->rails[i], slab->attachment);
	return error;
}

/* Slabs are only ever appended, so this also reaches those that come meanwhile. */
int ry_packets_register_on(struct ry_rail *rail)
{
	struct ry_core *core = rail->links->core;
	int error = 0;
	for (struct ry_slab *slab = rail->links->packets.slabs; slab && slab->attachment && !error;
	     slab = slab->next) {
		struct ry_mr *mrs = slab->attachment;
		ry_unlock(&core->lock);
		error = register_slab(slab, rail, mrs);
		ry_lock(&core->lock);
	}
	return error;
}

/* The pool hands out its oldest slabs first, so one that failed to register is never reached. */
static int reserve(struct ry_links *links, size_t count)
{
	int error = ry_pool_reserve(&links->packets, count);
	const struct ry_traits *traits = ry_core_traits(links->core);
	if (error || !traits->local_mr || links->core->plan.packet_size <= traits->max_copied)
		return error;
	for (struct ry_slab *slab = links->packets.slabs; slab && !error; slab = slab->next)
		error = register_everywhere(links, slab);
	if (error)
		ry_pool_unreserve(&links->packets, count);
	return error;
}

int ry_packets_open(struct ry_links *links)
{
	const struct ry_core *core = links->core;
	ry_pool_init(&links->packets, offsetof(struct ry_packet, header) + core->plan.packet_size);
	links->packets.numa_node = core->config.nics[0]->numa_node;
	size_t receiving = (size_t)core->config.rail_count * core->plan.receives_high;
	int error = reserve(links, receiving + SHARED + SPARES + FIRST_PEERS * OWN_PER_PEER);
	if (!error)
		ry_pool_unreserve(&links->packets, FIRST_PEERS * OWN_PER_PEER);
	return error;
}

void ry_packets_close(struct ry_links *links)
{
	for (struct ry_slab *slab = links->packets.slabs; slab; slab = slab->next)
		free(slab->attachment);
	ry_pool_destroy(&links->packets);
}

int ry_packets_admit_peer(struct ry_links *links)
{
	return reserve(links, OWN_PER_PEER);
}

void ry_packets_forget_peer(struct ry_links *links)
{
	ry_pool_unreserve(&links->packets, OWN_PER_PEER);
}

struct ry_packet *ry_packet_for_receiving(struct ry_links *links)
{
	return take(links, RY_PACKET_RECEIVING, NULL);
}

struct ry_packet *ry_packet_numbered(struct ry_link *link)
{
	struct ry_links *links = link->links;
	if (link->packets_out >= OWN_PER_PEER) {
		if (links->shared_packets_out == SHARED)
			return NULL;
		links->shared_packets_out++;
	}
	link->packets_out++;
	return take(links, RY_PACKET_NUMBERED, link);
}

bool ry_packets_have_spare(const struct ry_links *links)
{
	return links->spare_packets_out < SPARES;
}

struct ry_packet *ry_packet_spare(struct ry_links *links)
{
	if (!ry_packets_have_spare(links))
		return NULL;
	links->spare_packets_out++;
	return take(links, RY_PACKET_SPARE, NULL);
}

struct ry_packet *ry_packet_extra(struct ry_link *link)
{
	return reserve(link->links, 1) ? NULL : take(link->links, RY_PACKET_EXTRA, link);
}

bool ry_packet_keep(struct ry_links *links, struct ry_packet *packet)
{
	if (links->spare_packets_out >= SPARES - SPARES_FOR_SENDING)
		return false;
	links->spare_packets_out++;
	packet->use = RY_PACKET_SPARE;
	return true;
}

bool ry_packets_scarce(const struct ry_links *links)
{
	return links->shared_packets_out > SHARED * 3 / 4;
}

static void leave_share(struct ry_links *links, const struct ry_packet *packet)
{
	if (packet->use == RY_PACKET_SPARE)
		links->spare_packets_out--;
	else if (packet->use == RY_PACKET_NUMBERED && packet->owner->packets_out-- > OWN_PER_PEER)
		links->shared_packets_out--;
	else if (packet->use == RY_PACKET_EXTRA)
		ry_pool_unreserve(&links->packets, 1);
}

bool ry_packet_write_off(struct ry_links *links, struct ry_packet *packet)
{
	if (reserve(links, 1))
		return false;
	leave_share(links, packet);
	packet->use = RY_PACKET_EXTRA;
	return true;
}

void ry_packet_free(struct ry_links *links, struct ry_packet *packet)
{
	RY_ASSERT(!packet->posted);
	leave_share(links, packet);
	ry_pool_give(&links->packets, packet);
}

void *ry_packet_descriptor(const struct ry_links *links, const struct ry_packet *packet,
			   unsigned rail)
{
	const struct ry_mr *mrs = ry_pool_slab_of(&links->packets, packet)->attachment;
	return mrs ? mrs[rail].descriptor : NULL;
}
