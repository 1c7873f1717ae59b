/* The page's clock, the choice of messages to time, and the ageing of speeds. */
#include "base/numbers.h"
#include "base/system.h"
#include "stats/stats.h"

#define ALLOWANCE 128
#define ALLOWANCE_PERIOD (250 * RY_MS)
#define MESSAGES_PER_SAMPLE 61 /* a prime, so as not to keep step with a collective */
#define SPEED_MEMORY (500 * RY_MS)

uint64_t ry_stats_clock(struct ry_stats *stats)
{
	return stats->page->now = ry_max(stats->page->now, ry_now());
}

unsigned ry_sampler_take(struct ry_sampler *sampler)
{
	unsigned weight = sampler->weight;
	sampler->countdown = sampler->weight = sampler->allowance ? 1 : MESSAGES_PER_SAMPLE;
	sampler->allowance -= sampler->allowance > 0;
	return weight;
}

/* The very next message is timed, and stands for those skipped so far. */
static void renew_allowance(struct ry_sampler *sampler)
{
	sampler->weight -= sampler->countdown - 1;
	sampler->countdown = 1;
	sampler->allowance = ALLOWANCE;
}

void ry_speed_age(struct ry_speed *speed, uint64_t now)
{
	if (speed->under_way && now > speed->counted_until) {
		speed->recent_time += now - speed->counted_until;
		speed->counted_until = now;
	}
	while (speed->recent_time > SPEED_MEMORY) {
		speed->recent_bytes /= 2;
		speed->recent_time /= 2;
	}
}

uint64_t ry_stats_tick(struct ry_stats *stats, uint64_t now)
{
	struct ry_page *page = stats->page;
	uint64_t elapsed = now - stats->ticked_at;
	stats->ticked_at = now;
	page->now = ry_max(page->now, now);
	for (unsigned i = 0; i < page->rail_count; i++)
		ry_speed_age(&page->rails[i].speed, now);
	if (now - stats->allowed_at >= ALLOWANCE_PERIOD) {
		stats->allowed_at = now;
		renew_allowance(&stats->sends);
		renew_allowance(&stats->receives);
	}
	return elapsed;
}
