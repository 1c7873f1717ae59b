/* The control endpoints, one on each rail: opening them, replacing a broken one, and closing. */
#include "base/log.h"
#include "engine/link/private.h"

#include <stdlib.h>
#include <string.h>

#define RETRY_EVERY (200 * RY_MS)
#define CROWD_PER_RAIL 3

static int open_endpoint(const struct ry_engine_config *config, unsigned rail, bool quiet,
			 struct ry_endpoint **out)
{
	struct ry_endpoint_options options = { .role = RY_ROLE_CONTROL,
					       .quiet = quiet,
					       .traffic_class = config->traffic_class,
					       .rails = config->rail_count };
	return ry_endpoint_open(config->nics[rail], &options, out);
}

/* Closing an endpoint gives no completions, so its packets are found in the pool. */
static void take_packets_back(struct ry_rail *rail)
{
	struct ry_links *links = rail->links;
	for (struct ry_slab *slab = links->packets.slabs; slab; slab = slab->next) {
		for (char *at = slab->start; at < slab->untouched;
		     at += links->packets.object_size) {
			struct ry_packet *packet = (void *)at;
			if (!packet->posted)
				continue;
			if (packet->use != RY_PACKET_RECEIVING) {
				if (packet->path->rail == rail->index)
					ry_tx_on_sent(links, packet, ECANCELED);
			} else if (packet->rail == rail->index) {
				packet->posted = false;
				ry_packet_free(links, packet);
			}
		}
	}
	rail->posted_receives = 0;
}

static void resume(struct ry_rail *rail)
{
	struct ry_core *core = rail->links->core;
	rail->state = RY_RAIL_OPEN;
	rail->epoch++;
	ry_rail_top_up(rail);
	RY_LIST_EACH (peer, &core->peers, struct ry_peer, link) {
		if (peer->state == RY_PEER_DEPARTED)
			continue;
		ry_link_of(peer)->pending |= RY_PENDING_ADDRESSES;
		ry_tx_on_new_path(ry_link_of(peer));
	}
	RY_INFO("replaced the control endpoint on %s.", core->config.nics[rail->index]->name);
}

/* The new endpoint opens before the old one closes, so that the rail always has an address. */
static bool replace(struct ry_control_job *job)
{
	struct ry_rail *rail = RY_OWNER(job, struct ry_rail, job);
	struct ry_core *core = job->core;
	struct ry_endpoint *fresh;
	bool retries = rail->retry_at;
	ry_unlock(&core->lock);
	int error = open_endpoint(&core->config, rail->index, retries, &fresh);
	ry_lock(&core->lock);
	if (!error) {
		struct ry_endpoint *old = rail->control;
		rail->control = fresh;
		ry_unlock(&core->lock);
		ry_endpoint_close(old);
		ry_lock(&core->lock);
		take_packets_back(rail);
		error = ry_packets_register_on(rail);
	}
	rail->retry_at = error ? core->clock + RETRY_EVERY : 0;
	if (!error)
		resume(rail);
	return false;
}

RY_COLD void ry_rail_replace(struct ry_rail *rail)
{
	struct ry_core *core = rail->links->core;
	rail->state = RY_RAIL_BROKEN;
	core->plain_polls = 0;
	core->tick_soon = true;
	RY_LIST_EACH (peer, &core->peers, struct ry_peer, link) {
		struct ry_link *link = ry_link_of(peer);
		ry_probes_end(link);
		for (unsigned i = 0; i < link->paths.peer_rails; i++)
			ry_path_of(link, ry_pair(rail->index, i))->resolved = false;
	}
}

/* A NIC that opens nothing, as when its interface has lost its address, is left out. */
static int open_rails(struct ry_links *links)
{
	struct ry_engine_config *config = &links->core->config;
	unsigned opened = 0, regular = ry_regular_rails(config);
	int error = 0;
	for (unsigned i = 0; i < config->rail_count; i++) {
		error = open_endpoint(config, i, false, &links->rails[opened].control);
		if (ry_is_shortage(error))
			return error;
		if (!error)
			config->nics[opened++] = config->nics[i];
		else if (i >= regular)
			config->standbys--;
	}
	if (!opened)
		return error;
	if (opened < config->rail_count)
		RY_INFO("this communicator goes on with %u of its %u rails.", opened,
			config->rail_count);
	config->standbys = ry_min(config->standbys, opened - 1);
	config->rail_count = opened;
	for (unsigned i = 0; i < opened; i++)
		ry_room_open(&links->rails[i]);
	links->crowd = CROWD_PER_RAIL * opened;
	return 0;
}

int ry_links_open(struct ry_core *core, struct ry_links **out)
{
	struct ry_links *links = ry_allocate(sizeof(*links));
	if (!links)
		return -ENOMEM;
	links->core = core;
	ry_list_init(&links->refused);
	ry_list_init(&links->active);
	ry_list_init(&links->keepalives);
	ry_list_init(&links->unused);
	for (unsigned i = 0; i < RY_MAX_RAILS; i++)
		links->rails[i] =
			(struct ry_rail){ .links = links, .index = i, .job.step = replace };
	int error = open_rails(links);
	if (error)
		ry_links_close(links);
	else
		*out = links;
	return error;
}

int ry_links_post_receives(struct ry_links *links)
{
	int error = ry_packets_open(links);
	for (unsigned i = 0; i < links->core->config.rail_count && !error; i++)
		error = ry_rx_refill(&links->rails[i]);
	return error;
}

void ry_links_close(struct ry_links *links)
{
	if (!links)
		return;
	for (unsigned i = 0; i < RY_MAX_RAILS; i++) {
		ry_task_join(&links->rails[i].job.task);
		ry_endpoint_close(links->rails[i].control);
	}
	RY_LIST_EACH (peer, &links->core->peers, struct ry_peer, link) {
		ry_probes_end(ry_link_of(peer));
		free(ry_link_of(peer));
	}
	ry_packets_close(links);
	free(links);
}

struct ry_rail *ry_links_rail(struct ry_links *links, unsigned index)
{
	struct ry_rail *rail = &links->rails[index];
	return rail->state == RY_RAIL_OPEN ? rail : NULL;
}

uint8_t ry_links_busy_rails(const struct ry_links *links)
{
	return links->busy_rails;
}

uint8_t ry_links_take_heard_rails(struct ry_links *links)
{
	uint8_t rails = links->heard_rails;
	links->heard_rails = 0;
	return rails;
}

void ry_links_fill_handle(const struct ry_links *links, struct ry_handle *handle)
{
	const struct ry_core *core = links->core;
	handle->version = RY_WIRE_VERSION;
	handle->protocol_id = core->config.nics[0]->protocol_id;
	handle->engine = core->token;
	handle->rail_config = core->rail_config;
	handle->pid = core->config.host.pid;
	memcpy(handle->host, core->config.host.name, sizeof(handle->host));
	handle->address_count = core->config.rail_count;
	for (unsigned i = 0; i < handle->address_count; i++)
		handle->addresses[i] = *ry_endpoint_address(links->rails[i].control);
}

void ry_links_tick(struct ry_links *links, uint64_t now, uint64_t elapsed)
{
	struct ry_core *core = links->core;
	if (links->rails_used_since_tick)
		links->busy_rails = links->rails_used_since_tick;
	links->rails_used_since_tick = 0;
	for (unsigned i = 0; i < core->config.rail_count; i++) {
		struct ry_rail *rail = &links->rails[i];
		if (rail->state == RY_RAIL_OPEN) {
			ry_endpoint_tick(rail->control, now);
			core->counters->dropped_packets += ry_endpoint_take_dropped(rail->control);
		} else if (core->clock >= rail->retry_at && core->stage == RY_STAGE_RUNNING) {
			ry_core_start_job(core, &rail->job);
		}
	}
	ry_timers_tick(links, elapsed);
}
