#include "engine/crew.h"

#include "engine/lanes.h"
#include "engine/peer.h"
#include "engine/plan.h"
#include "engine/worker.h"

#define BUSY_FOR (10 * RY_MS)
#define WIDTH_WITHOUT_NCCL 5

/* Peers on this host are ranks that no launcher told us of. */
static struct ry_staffing count_staff(const struct ry_engine *engine)
{
	const struct ry_host *host = &engine->config.host;
	unsigned in_process = 1, on_host = 1;
	RY_LIST_EACH (peer, &engine->peers, struct ry_peer, link) {
		if (peer->by_token.key != engine->token && !peer->departed &&
		    peer->hello.boot_id == host->boot_id) {
			on_host++;
			in_process += peer->hello.pid == host->pid;
		}
	}
	return ry_plan_staff(&engine->config, in_process, on_host);
}

static unsigned lanes_for(const struct ry_engine *engine, unsigned threads)
{
	if (engine->config.settings.lanes != RY_AUTO)
		return engine->plan.lanes_per_rail;
	return ry_clamp(ry_divide_up(threads, ry_regular_rails(&engine->config)), 1,
			engine->plan.lanes_per_rail);
}

void ry_crew_assign(struct ry_engine *engine, unsigned index)
{
	struct ry_lane *in = &engine->in_lanes[index];
	struct ry_crew *crew = &engine->crew;
	unsigned position = index - in->rail * engine->plan.lanes_per_rail;
	if (!crew->workers || in->worker || (engine->plan.keeps_first_lane && !index))
		return;
	struct ry_vacancy vacancy = { .wanted = crew->workers,
				      .position = position,
				      .numa_node = engine->config.nics[in->rail]->numa_node,
				      .spin = engine->config.settings.spin * RY_US };
	ry_workers_adopt(in, &engine->out_lanes[index], &vacancy);
}

void ry_crew_hire(struct ry_engine *engine)
{
	struct ry_crew *crew = &engine->crew;
	const struct ry_endpoint *sample = engine->in_lanes[ry_regular_lanes(engine) - 1].endpoint;
	if (crew->hired || engine->leaving || !engine->plan.workers || !sample)
		return;
	crew->hired = true;
	struct ry_staffing staff = count_staff(engine);
	if (ry_endpoint_wait_fd(sample) < 0)
		staff.per_rank = staff.per_process = 0;
	unsigned own = engine->plan.keeps_first_lane;
	crew->workers = staff.per_process;
	crew->threads = staff.per_process + own * staff.ranks;
	crew->most_width = crew->width = lanes_for(engine, staff.per_rank + own);
	for (unsigned i = 0; i < engine->lane_count; i++)
		if (i < ry_regular_lanes(engine) || engine->in_lanes[i].endpoint)
			ry_crew_assign(engine, i);
}

static void set_busy(struct ry_crew *crew, bool busy)
{
	if (busy != crew->busy)
		ry_workers_count_client(busy);
	crew->busy = busy;
}

void ry_crew_dismiss(struct ry_engine *engine)
{
	set_busy(&engine->crew, false);
	engine->crew.workers = 0;
	for (unsigned i = 0; i < 2 * engine->lane_count; i++)
		ry_workers_release(&engine->in_lanes[i]);
}

void ry_crew_tick(struct ry_engine *engine)
{
	struct ry_crew *crew = &engine->crew;
	if (!crew->workers)
		return;
	set_busy(crew, engine->clock - engine->stirred_at < BUSY_FOR);
	unsigned clients = ry_max(ry_workers_clients(), 1);
	unsigned threads = ry_divide_up(crew->threads, clients);
	crew->width = ry_min(lanes_for(engine, threads), crew->most_width);
	crew->spares_first_lane =
		engine->plan.keeps_first_lane && crew->width >= WIDTH_WITHOUT_NCCL;
}
