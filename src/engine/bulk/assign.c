/* Decides which threads copy an engine's bulk data on a software provider. NCCL's thread polls
 * anyway, so it takes the first lane, and workers take the rest. An engine uses as many lanes as
 * gain it something, and no more than its share of the cores among those that are busy at once. */
#include "engine/bulk/private.h"
#include "engine/bulk/worker.h"

#define BUSY_FOR (10 * RY_MS)
#define WIDTH_WITHOUT_NCCL 5

/* Peers on this host are ranks that no launcher told us of. */
static struct ry_worker_count count_workers(const struct ry_core *core)
{
	const struct ry_host *host = &core->config.host;
	unsigned in_process = 1, on_host = 1;
	RY_LIST_EACH (peer, &core->peers, struct ry_peer, link) {
		if (peer->by_token.key != core->token && peer->state != RY_PEER_DEPARTED &&
		    peer->hello.boot_id == host->boot_id) {
			on_host++;
			in_process += peer->hello.pid == host->pid;
		}
	}
	return ry_count_workers(&core->config, in_process, on_host);
}

static unsigned lanes_for(const struct ry_core *core, unsigned threads)
{
	if (core->config.settings.lanes != RY_AUTO)
		return core->plan.lanes_per_rail;
	return ry_clamp(ry_divide_up(threads, ry_regular_rails(&core->config)), 1,
			core->plan.lanes_per_rail);
}

void ry_assign_lanes(struct ry_bulk *bulk, unsigned index)
{
	const struct ry_core *core = bulk->core;
	struct ry_lane *in = &bulk->in_lanes[index];
	if (!bulk->assignment.workers || in->worker || (core->plan.keeps_first_lane && !index))
		return;
	struct ry_worker_request request = {
		.wanted = bulk->assignment.workers,
		.position = index - ry_our_first_lane(core, in->rail),
		.numa_node = core->config.nics[in->rail]->numa_node,
	};
	in->spin = bulk->out_lanes[index].spin = core->config.settings.spin * RY_US;
	ry_workers_adopt(in, &bulk->out_lanes[index], &request);
}

static double link_rate(const struct ry_engine_config *config)
{
	double mbps = 0;
	for (unsigned i = 0; i < ry_regular_rails(config); i++) {
		if (!config->nics[i]->speed_is_real)
			return 0;
		mbps += config->nics[i]->speed_mbps;
	}
	return mbps / 8000;
}

void ry_bulk_start_workers(struct ry_bulk *bulk)
{
	const struct ry_core *core = bulk->core;
	struct ry_assignment *assignment = &bulk->assignment;
	unsigned regular_lanes = ry_regular_rails(&core->config) * core->plan.lanes_per_rail;
	const struct ry_lane *sample = &bulk->in_lanes[regular_lanes - 1];
	if (assignment->made || core->stage != RY_STAGE_RUNNING || !core->plan.workers ||
	    !ry_lane_is_usable(sample))
		return;
	assignment->made = true;
	struct ry_worker_count count = count_workers(core);
	if (ry_endpoint_wait_fd(sample->endpoint) < 0)
		count.per_rank = count.per_process = 0;
	unsigned own = core->plan.keeps_first_lane;
	assignment->workers = count.per_process;
	assignment->threads = count.per_process + own * count.ranks;
	assignment->most_width = assignment->width = lanes_for(core, count.per_rank + own);
	assignment->gainful = (struct ry_width){ .threads = assignment->width,
						 .rails = ry_regular_rails(&core->config),
						 .link_rate = link_rate(&core->config) };
	for (unsigned i = 0; i < bulk->lane_count; i++) {
		if (assignment->workers)
			bulk->in_lanes[i].meter = bulk->out_lanes[i].meter =
				&bulk->out_lanes[i].own_meter;
		if (i < regular_lanes || bulk->in_lanes[i].endpoint)
			ry_assign_lanes(bulk, i);
	}
}

static void set_busy(struct ry_assignment *assignment, bool busy)
{
	if (busy != assignment->busy)
		ry_workers_count_client(busy);
	assignment->busy = busy;
}

void ry_bulk_stop_workers(struct ry_bulk *bulk)
{
	set_busy(&bulk->assignment, false);
	bulk->assignment.workers = 0;
	RY_EACH_LANE (lane, bulk)
		ry_workers_release(lane);
}

static unsigned gainful_width(struct ry_bulk *bulk, unsigned most)
{
	struct ry_assignment *assignment = &bulk->assignment;
	struct ry_lane_work work[RY_MAX_LANES];
	for (unsigned i = 0; i < bulk->lane_count; i++)
		work[i] = ry_meter_take(&bulk->out_lanes[i].own_meter, &assignment->counted[i]);
	ry_width_update(&assignment->gainful, work, bulk->lane_count, most, bulk->core->clock);
	return assignment->gainful.threads;
}

void ry_assignment_tick(struct ry_bulk *bulk)
{
	const struct ry_core *core = bulk->core;
	struct ry_assignment *assignment = &bulk->assignment;
	if (!assignment->workers)
		return;
	set_busy(assignment, core->clock - core->progressed_at < BUSY_FOR);
	unsigned threads = ry_divide_up(assignment->threads, ry_max(ry_workers_clients(), 1));
	assignment->width = ry_min(lanes_for(core, threads), assignment->most_width);
	if (core->config.settings.lanes == RY_AUTO)
		assignment->width = gainful_width(bulk, assignment->width);
	assignment->spares_first_lane =
		core->plan.keeps_first_lane && assignment->width >= WIDTH_WITHOUT_NCCL;
}
