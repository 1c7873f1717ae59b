#include "engine/plan.h"

#include "base/numbers.h"
#include "proto/staffing.h"

/* Room for the records that travel with a full eager message. */
#define PACKET_OVERHEAD 256

struct defaults {
	uint32_t eager_limit;
	uint32_t smallest_chunk;
	unsigned receives;
};

/* A software provider pays a system call per operation, and its sockets buffer a burst. */
static const struct defaults software = { 64 * RY_KIB, 64 * RY_KIB, 32 };
/* Copying side by side soon makes up for the grant and the hand-over. */
static const struct defaults staffed = { 8 * RY_KIB, 16 * RY_KIB, 32 };
static const struct defaults hardware = { 8 * RY_KIB, 64 * RY_KIB, 256 };

static uint64_t chosen(uint64_t setting, uint64_t fallback)
{
	return setting == RY_AUTO ? fallback : setting;
}

struct ry_staffing ry_plan_staff(const struct ry_engine_config *config, unsigned process_ranks,
				 unsigned host_ranks)
{
	if (!config->nics[0]->traits.software)
		return (struct ry_staffing){ 0 };
	struct ry_census census = {
		.online_cpus = config->host.online_cpus,
		.allowed_cpus = ry_allowed_cpus(),
		.quota_cpus = config->host.quota_cpus,
		.process_ranks = ry_max(process_ranks, config->process_ranks),
		.host_ranks = ry_max(host_ranks, config->host.launched_ranks),
	};
	unsigned workers = chosen(config->settings.workers,
				  (uint64_t)ry_workers_per_rank(&census) * census.process_ranks);
	return (struct ry_staffing){ ry_divide_up(workers, census.process_ranks), workers,
				     census.process_ranks };
}

void ry_plan_make(const struct ry_engine_config *config, struct ry_plan *plan)
{
	const struct ry_settings *settings = &config->settings;
	const struct ry_traits *traits = &config->nics[0]->traits;
	struct ry_staffing staff = ry_plan_staff(config, 1, 1);
	const struct defaults *defaults = traits->software ? &software : &hardware;
	if (staff.per_rank > 1)
		defaults = &staffed;
	plan->workers = staff.per_process;

	uint64_t lanes =
		chosen(settings->lanes, ry_divide_up(staff.per_rank + 1, ry_regular_rails(config)));
	uint64_t affordable = ry_max((traits->max_endpoints - 1) / 2, 1);
	plan->lanes_per_rail =
		ry_clamp(lanes, 1, ry_min(RY_MAX_LANES / config->rail_count, affordable));
	plan->keeps_first_lane = plan->lanes_per_rail * ry_regular_rails(config) > staff.per_rank;
	plan->endpoints_per_rail = 1 + 2 * plan->lanes_per_rail;

	uint64_t eager = chosen(settings->eager, defaults->eager_limit);
	plan->packet_size = ry_clamp(ry_padded(eager + PACKET_OVERHEAD), RY_MIN_PACKET,
				     ry_max(traits->max_send & ~(size_t)7, RY_MIN_PACKET));
	plan->eager_limit = ry_min(eager, plan->packet_size - sizeof(struct ry_header) -
						  sizeof(struct ry_eager));
	bool unsafe = (traits->gpu_memory || traits->dmabuf) &&
		      (!traits->self_read ||
		       (config->ll128 == RY_LL128_ALLOWED && !traits->ordered_reads));
	plan->eager_accepted = unsafe ? 0 : plan->eager_limit;
	plan->receives_high = ry_clamp(traits->max_receives, 2, defaults->receives);
	plan->receives_low = ry_divide_up(plan->receives_high * UINT64_C(3), 4);

	plan->smallest_chunk = chosen(settings->chunk, defaults->smallest_chunk);
	plan->batch = chosen(settings->batch, traits->software);
	plan->immediate = traits->immediate && settings->bulk != RY_BULK_NOTICE;
}
