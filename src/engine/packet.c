#include "engine/packet.h"

#include "base/system.h"
#include "engine/peer.h"

#include <errno.h>
#include <stdlib.h>

#define OWN_PER_PEER 2
#define SHARED 256
#define SPARES 192
#define SPARES_FOR_SENDING 64

static struct ry_packet *take(struct ry_engine *engine, enum ry_packet_use use)
{
	struct ry_packet *packet = ry_pool_take(&engine->packets);
	packet->use = use;
	packet->peer = NULL;
	packet->posted = packet->retired = packet->copy = false;
	return packet;
}

static int register_slab(struct ry_engine *engine, struct ry_slab *slab)
{
	if (!slab->attachment)
		slab->attachment = ry_allocate(engine->config.rail_count * sizeof(struct ry_mr));
	struct ry_mr *mrs = slab->attachment;
	if (!mrs)
		return -ENOMEM;
	struct ry_memory memory = { .start = slab->start,
				    .length = (size_t)(slab->end - slab->start) };
	for (unsigned rail = 0; rail < engine->config.rail_count; rail++) {
		if (mrs[rail].handle)
			continue;
		int error = ry_endpoint_register(engine->rails[rail].control, &memory, ry_random(),
						 &mrs[rail]);
		if (error)
			return error;
	}
	return 0;
}

/* The pool hands out its oldest slabs first, so one that failed to register is never reached. */
static int promise(struct ry_engine *engine, size_t count)
{
	int error = ry_pool_promise(&engine->packets, count);
	if (error || !engine->config.nics[0]->traits.local_mr)
		return error;
	for (struct ry_slab *slab = engine->packets.slabs; slab && !error; slab = slab->next)
		error = register_slab(engine, slab);
	if (error)
		ry_pool_unpromise(&engine->packets, count);
	return error;
}

int ry_packets_open(struct ry_engine *engine)
{
	ry_pool_init(&engine->packets,
		     offsetof(struct ry_packet, header) + engine->plan.packet_size);
	engine->packets.numa_node = engine->config.nics[0]->numa_node;
	size_t receiving = (size_t)engine->config.rail_count * engine->plan.receives_high;
	size_t first_peers = 16;
	int error = promise(engine, receiving + SHARED + SPARES + first_peers * OWN_PER_PEER);
	if (!error)
		ry_pool_unpromise(&engine->packets, first_peers * OWN_PER_PEER);
	return error;
}

void ry_packets_close(struct ry_engine *engine)
{
	for (struct ry_slab *slab = engine->packets.slabs; slab; slab = slab->next)
		free(slab->attachment);
	ry_pool_destroy(&engine->packets);
}

int ry_packets_admit_peer(struct ry_engine *engine)
{
	return promise(engine, OWN_PER_PEER);
}

struct ry_packet *ry_packet_for_receiving(struct ry_engine *engine)
{
	return take(engine, RY_PACKET_RECEIVING);
}

struct ry_packet *ry_packet_for_peer(struct ry_peer *peer)
{
	struct ry_engine *engine = peer->engine;
	if (peer->packets_out >= OWN_PER_PEER) {
		if (engine->shared_packets_out == SHARED)
			return NULL;
		engine->shared_packets_out++;
	}
	peer->packets_out++;
	struct ry_packet *packet = take(engine, RY_PACKET_NUMBERED);
	packet->peer = peer;
	return packet;
}

struct ry_packet *ry_packet_spare(struct ry_engine *engine)
{
	if (engine->spare_packets_out == SPARES)
		return NULL;
	engine->spare_packets_out++;
	return take(engine, RY_PACKET_SPARE);
}

bool ry_packet_keep(struct ry_engine *engine, struct ry_packet *packet)
{
	if (engine->spare_packets_out >= SPARES - SPARES_FOR_SENDING)
		return false;
	engine->spare_packets_out++;
	packet->use = RY_PACKET_SPARE;
	return true;
}

bool ry_packets_scarce(const struct ry_engine *engine)
{
	return engine->shared_packets_out > SHARED * 3 / 4;
}

static void leave_share(struct ry_engine *engine, const struct ry_packet *packet)
{
	if (packet->use == RY_PACKET_SPARE)
		engine->spare_packets_out--;
	else if (packet->use == RY_PACKET_NUMBERED && packet->peer->packets_out-- > OWN_PER_PEER)
		engine->shared_packets_out--;
	else if (packet->use == RY_PACKET_STRANDED)
		ry_pool_unpromise(&engine->packets, 1);
}

bool ry_packet_strand(struct ry_engine *engine, struct ry_packet *packet)
{
	if (promise(engine, 1))
		return false;
	leave_share(engine, packet);
	packet->use = RY_PACKET_STRANDED;
	return true;
}

void ry_packet_free(struct ry_engine *engine, struct ry_packet *packet)
{
	leave_share(engine, packet);
	ry_pool_give(&engine->packets, packet);
}

void *ry_packet_descriptor(const struct ry_engine *engine, const struct ry_packet *packet,
			   unsigned rail)
{
	const struct ry_mr *mrs = ry_pool_slab_of(&engine->packets, packet)->attachment;
	return mrs ? mrs[rail].descriptor : NULL;
}
