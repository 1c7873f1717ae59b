/* The defaults, which follow the provider and the CPUs at hand. */
#include "engine/config.h"

#include "base/numbers.h"
#include "proto/workers.h"

#include <limits.h>

/* Room for the records that travel with a full eager message. */
#define PACKET_OVERHEAD 256
/* Every packet is pinned for every rail, and the peers' channels spread over the rails. */
#define RECEIVES_ON_ALL_RAILS 384

#define WORKERS_FOR_BURSTS 4
#define CHUNK_FOR_BURSTS (64 * RY_KIB)
#define SPIN_FOR_BURSTS_US 1000

struct provider_defaults {
	uint32_t eager_limit;
	uint32_t smallest_chunk;
	unsigned receives;
};

/* A software provider pays a system call per operation, and its sockets buffer a burst. */
static const struct provider_defaults software = { 64 * RY_KIB, 64 * RY_KIB, 32 };
/* Copying side by side soon makes up for the CTS and the hand-over. */
static const struct provider_defaults with_workers = { 48 * RY_KIB, 64 * RY_KIB, 32 };
static const struct provider_defaults hardware = { 8 * RY_KIB, 64 * RY_KIB, 256 };

static uint64_t chosen(uint64_t setting, uint64_t fallback)
{
	return setting == RY_AUTO ? fallback : setting;
}

struct ry_worker_count ry_count_workers(const struct ry_engine_config *config,
					unsigned process_ranks, unsigned host_ranks)
{
	if (!config->nics[0]->traits.software)
		return (struct ry_worker_count){ 0 };
	struct ry_cpu_budget budget = {
		.online_cpus = config->host.online_cpus,
		.allowed_cpus = ry_allowed_cpus(),
		.quota_cpus = config->host.quota_cpus,
		.process_ranks = ry_max(process_ranks, config->process_ranks),
		.host_ranks = ry_max(host_ranks, config->host.launched_ranks),
	};
	unsigned workers = chosen(config->settings.workers, ry_affordable_workers(&budget));
	return (struct ry_worker_count){ ry_divide_up(workers, budget.process_ranks), workers,
					 budget.process_ranks };
}

/* Lanes are usually added while traffic lasts, but a burst is over by then. And waking a worker
 * takes longer than it would to copy a chunk. Small chunks let the receiver copy while the sender
 * does. */
void ry_engine_config_for_bursts(struct ry_engine_config *config)
{
	struct ry_settings *settings = &config->settings, defaults;
	unsigned workers = ry_min(ry_count_workers(config, 1, 1).per_rank, WORKERS_FOR_BURSTS);
	ry_settings_default(&defaults);
	if (workers < 2)
		return;
	settings->lanes = chosen(settings->lanes, ry_max(workers / ry_regular_rails(config), 1));
	settings->chunk = chosen(settings->chunk, CHUNK_FOR_BURSTS);
	if (settings->spin == defaults.spin)
		settings->spin = SPIN_FOR_BURSTS_US;
}

void ry_engine_plan_make(const struct ry_engine_config *config, struct ry_engine_plan *plan)
{
	const struct ry_settings *settings = &config->settings;
	const struct ry_traits *traits = &config->nics[0]->traits;
	struct ry_worker_count count = ry_count_workers(config, 1, 1);
	const struct provider_defaults *defaults = traits->software ? &software : &hardware;
	if (count.per_rank)
		defaults = &with_workers;
	plan->workers = count.per_process;

	uint64_t lanes =
		chosen(settings->lanes, ry_divide_up(count.per_rank + 1, ry_regular_rails(config)));
	uint64_t affordable = ry_max((traits->max_endpoints - 1) / 2, 1);
	plan->lanes_per_rail = ry_clamp(
		lanes, 1, ry_min(ry_most_lanes_per_rail(ry_rail_config(config)), affordable));
	plan->keeps_first_lane = plan->lanes_per_rail * ry_regular_rails(config) > count.per_rank;
	plan->endpoints_per_rail = 1 + 2 * plan->lanes_per_rail;

	/* No NIC promises that what a read brings appears in order, as LL128 needs. */
	bool unsafe = (traits->gpu_memory || traits->dmabuf) &&
		      (!traits->self_read || config->ll128 == RY_LL128_ALLOWED);
	uint64_t eager = chosen(settings->eager, unsafe ? 0 : defaults->eager_limit);
	/* Other records are short, and packets that are pinned should be no longer than needed. */
	uint32_t least = !eager && traits->local_mr ? RY_MIN_PACKET : RY_USUAL_PACKET;
	plan->packet_size = ry_clamp(ry_padded(eager + PACKET_OVERHEAD), least,
				     ry_max(traits->max_send & ~(size_t)7, least));
	plan->eager_limit = ry_min(eager, plan->packet_size - sizeof(struct ry_header) -
						  sizeof(struct ry_eager));
	plan->eager_accepted = unsafe ? 0 : plan->eager_limit;
	plan->receives_high =
		ry_clamp(traits->max_receives, 2,
			 ry_min(defaults->receives, RECEIVES_ON_ALL_RAILS / config->rail_count));
	plan->receives_low = ry_divide_up(plan->receives_high * UINT64_C(3), 4);

	plan->smallest_chunk = chosen(settings->chunk, defaults->smallest_chunk);
	/* Behind others, a message has less to gain from threads side by side, and each chunk costs
	 * system calls. */
	bool thrifty = traits->software && settings->chunk == RY_AUTO;
	plan->smallest_later_chunk = thrifty ? 2 * plan->smallest_chunk : plan->smallest_chunk;
	plan->batch = chosen(settings->batch, traits->software);
	/* On hardware, only a request with others ahead of it has more to gain than to lose by
	 * waiting.
	 */
	plan->prompt_requests = plan->batch ? 0 : settings->batch == RY_AUTO ? 1 : UINT_MAX;
	plan->immediate = traits->immediate && settings->bulk != RY_BULK_NOTICE;
}
