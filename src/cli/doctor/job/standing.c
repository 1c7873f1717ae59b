/* Works out, from the tests so far, which rate is usual and how each rail of each host has fared.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/doctor/job/job.h"

#define PATHS_FOR_STEADINESS 8
#define SLOWEST_CONTROLS 0.1
/* Under load, a few controls do not show the worst that a healthy rail may get. */
#define LUCK 0.75F
#define LEAST_STEADINESS 0.25F /* A rail at a tenth of the usual rate is still slow. */

void ry_job_admit(struct ry_fleet *job, uint32_t rank, const struct ry_inventory *inventory)
{
	struct ry_job_host *host = &job->hosts[rank];
	host->inventory =
		memcpy(ry_zeroed(1, sizeof(*inventory)), inventory, ry_inventory_bytes(inventory));
	host->rails = ry_zeroed(inventory->count + 1, sizeof(*host->rails));
	host->attendance = RY_PRESENT;
}

struct ry_meeting *ry_job_meeting(const struct ry_fleet *job, uint32_t rank, unsigned round)
{
	struct ry_meeting *meeting = job->hosts[rank].meetings[round];
	for (int end = 0; meeting && end < RY_ENDS; end++)
		if (job->hosts[meeting->ranks[end]].attendance != RY_PRESENT)
			return NULL;
	return meeting;
}

static void choose_model(struct ry_fleet *job)
{
	unsigned hosts_with[RY_INVENTORY_RAILS_MAX + 1] = { 0 }, commonest = 1;
	for (uint32_t rank = 0; rank < job->size; rank++)
		hosts_with[ry_job_rail_count(&job->hosts[rank])]++;
	for (unsigned count = 1; count <= RY_INVENTORY_RAILS_MAX; count++)
		commonest = hosts_with[count] >= hosts_with[commonest] ? count : commonest;
	job->model = NULL;
	for (uint32_t rank = 0; rank < job->size && !job->model; rank++)
		if (ry_job_rail_count(&job->hosts[rank]) == commonest)
			job->model = job->hosts[rank].inventory;
	for (struct ry_job_host *host = job->hosts; host < job->hosts + job->size; host++) {
		for (unsigned rail = 0; job->model && rail < ry_job_rail_count(host); rail++) {
			int kind = ry_counterpart(host->inventory, rail, job->model);
			host->rails[rail] =
				(struct ry_standing){ .kind = kind == RY_NO_NIC ? RY_RAIL_KINDS - 1
										: (unsigned)kind };
		}
	}
}

void ry_job_each_path(struct ry_fleet *job, ry_path_visitor *visit, void *context)
{
	for (unsigned round = 0; round < job->rounds; round++) {
		for (uint32_t rank = 0; rank < job->size; rank++) {
			const struct ry_meeting *meeting = ry_job_meeting(job, rank, round);
			for (unsigned i = 0;
			     meeting && meeting->ranks[RY_HERE] == rank && i < meeting->count; i++)
				visit(job, meeting, &meeting->paths[i], context);
		}
	}
}

struct rates {
	double *values;
	size_t count;
};

static void add_rate(struct ry_fleet *job, const struct ry_meeting *meeting,
		     const struct ry_tested_path *path, void *context)
{
	struct rates *rates =
		(struct rates *)context + ry_standing_at(job, meeting, path, RY_HERE)->kind;
	if (meeting->is_survey && path->state == RY_PATH_OK)
		*RY_APPEND(rates->values, rates->count) = ry_slower_direction(path);
}

/* The upper quartile, since each bad host spoils a good one's rate too. A kind that only one pair
 * has shown is also held to the other kinds with links as fast, though more loosely. */
static void find_usual_rates(struct ry_fleet *job)
{
	struct rates rates[RY_RAIL_KINDS] = { 0 };
	float quartiles[RY_RAIL_KINDS];
	ry_job_each_path(job, add_rate, rates);
	for (unsigned kind = 0; kind < RY_RAIL_KINDS; kind++) {
		double quartile = ry_percentile(rates[kind].values, rates[kind].count, 0.75);
		quartiles[kind] = rates[kind].count ? (float)quartile : 0;
		job->usual_mbps[kind] = quartiles[kind];
		free(rates[kind].values);
	}
	for (unsigned kind = 0; kind < job->model->count; kind++)
		for (unsigned other = 0; rates[kind].count == 1 && other < job->model->count;
		     other++)
			if (job->model->rails[other].speed_mbps ==
			    job->model->rails[kind].speed_mbps)
				job->usual_mbps[kind] = fmaxf(job->usual_mbps[kind],
							      RY_SLOW_SHARE * quartiles[other]);
}

static void add_agreement(struct ry_fleet *job, const struct ry_meeting *meeting,
			  const struct ry_tested_path *path, void *context)
{
	struct rates *ratios = context;
	(void)job;
	if (meeting->is_survey && path->state == RY_PATH_OK)
		*RY_APPEND(ratios->values, ratios->count) =
			ry_slower_direction(path) /
			fmaxf(path->mbps_from[RY_HERE], path->mbps_from[RY_THERE]);
}

/* Where busy CPUs set the pace, healthy rates scatter widely. The two directions of most paths then
 * disagree, which a few bad hosts do not bring about. */
static void find_steadiness(struct ry_fleet *job)
{
	struct rates ratios = { 0 };
	ry_job_each_path(job, add_agreement, &ratios);
	float agreement = ratios.count < PATHS_FOR_STEADINESS
				  ? 1
				  : (float)ry_median(ratios.values, ratios.count);
	job->steadiness = fmaxf(agreement * agreement * agreement, LEAST_STEADINESS);
	free(ratios.values);
}

static float usual_for(const struct ry_fleet *job, const struct ry_meeting *meeting,
		       const struct ry_tested_path *path)
{
	return job->usual_mbps[ry_standing_at(job, meeting, path, RY_HERE)->kind];
}

static const struct ry_round_pace full_pace = { .share = 1 };

static void add_control(struct ry_fleet *job, const struct ry_meeting *meeting,
			const struct ry_tested_path *path, void *context)
{
	struct rates *shares = (struct rates *)context + meeting->round;
	if (path != meeting->control || path->state != RY_PATH_OK)
		return;
	float mbps = ry_slower_direction(path);
	*RY_APPEND(shares->values, shares->count) = mbps / usual_for(job, meeting, path);
	job->paces[meeting->round].misses_least_mbps |= mbps < (float)job->least_mbps;
}

/* Other work may start after the usual rate was measured, and then slows every later test. A round
 * without controls takes the pace of the next that has some, or else of the last. */
static void find_paces(struct ry_fleet *job)
{
	struct rates shares[RY_JOB_ROUNDS_MAX] = { 0 };
	memset(job->paces, 0, sizeof(job->paces));
	ry_job_each_path(job, add_control, shares);
	struct ry_round_pace pace = full_pace;
	unsigned paced = 0;
	for (unsigned round = 0; round < RY_JOB_ROUNDS_MAX; round++) {
		if (!shares[round].count)
			continue;
		pace = job->paces[round];
		pace.share = (float)ry_percentile(shares[round].values, shares[round].count,
						  SLOWEST_CONTROLS);
		if (pace.share < RY_SLOW_SHARE)
			pace.share *= LUCK;
		while (paced <= round)
			job->paces[paced++] = pace;
		free(shares[round].values);
	}
	while (paced < RY_JOB_ROUNDS_MAX)
		job->paces[paced++] = pace;
}

static bool is_below(const struct ry_fleet *job, const struct ry_meeting *meeting,
		     const struct ry_tested_path *path, float share, struct ry_round_pace pace)
{
	float mbps = ry_slower_direction(path);
	return path->state == RY_PATH_OK &&
	       (mbps < share * fminf(job->steadiness, pace.share) * usual_for(job, meeting, path) ||
		(mbps < (float)job->least_mbps && !pace.misses_least_mbps));
}

static enum ry_path_result state_at(const struct ry_fleet *job, const struct ry_meeting *meeting,
				    const struct ry_tested_path *path, struct ry_round_pace pace)
{
	return is_below(job, meeting, path, RY_SLOW_SHARE, pace) ? RY_PATH_SLOW : path->state;
}

static bool is_better(enum ry_path_result state, const struct ry_tested_path *path,
		      const struct ry_standing *rail)
{
	if (!rail->meeting || ry_passes(state) != ry_passes(rail->state))
		return !rail->meeting || ry_passes(state);
	if (state == rail->state && state <= RY_PATH_SLOW)
		return ry_slower_direction(path) > ry_slower_direction(rail->path);
	return state <= rail->state;
}

static void note_path(struct ry_fleet *job, const struct ry_meeting *meeting,
		      const struct ry_tested_path *path, void *context)
{
	(void)context;
	enum ry_path_result state = state_at(job, meeting, path, full_pace);
	for (enum ry_path_end end = 0; end < RY_ENDS; end++) {
		struct ry_standing *rail = ry_standing_at(job, meeting, path, end);
		rail->tests++;
		/* The first round has no controls of its own, and only raises the suspicion. */
		if (meeting->round &&
		    state_at(job, meeting, path, job->paces[meeting->round]) != state)
			rail->is_excused = true;
		if (!is_better(state, path, rail))
			continue;
		rail->state = state;
		rail->meeting = meeting;
		rail->path = path;
		rail->end = end;
	}
}

static void note_partner(struct ry_fleet *job, const struct ry_meeting *meeting,
			 const struct ry_tested_path *path, void *context)
{
	(void)context;
	for (enum ry_path_end end = 0; end < RY_ENDS; end++)
		ry_standing_at(job, meeting, path, end)->has_met_a_good_rail |=
			ry_is_good(ry_standing_at(job, meeting, path, !end));
}

void ry_job_assess(struct ry_fleet *job)
{
	choose_model(job);
	if (!job->model)
		return;
	find_usual_rates(job);
	find_steadiness(job);
	find_paces(job);
	ry_job_each_path(job, note_path, NULL);
	ry_job_each_path(job, note_partner, NULL);
}

struct ry_link_record ry_job_link_record(const struct ry_fleet *job,
					 const struct ry_meeting *meeting,
					 const struct ry_tested_path *path)
{
	struct ry_link_record record = { 0 };
	if (!ry_is_good(ry_standing_at(job, meeting, path, RY_HERE)) ||
	    !ry_is_good(ry_standing_at(job, meeting, path, RY_THERE)) ||
	    path->state == RY_PATH_DIVERTED ||
	    (path->state == RY_PATH_OK &&
	     (path == meeting->control ||
	      !is_below(job, meeting, path, RY_HOPELESS_SHARE, job->paces[meeting->round]))))
		return record;
	for (unsigned round = 0; round < job->rounds; round++) {
		const struct ry_meeting *other =
			ry_job_meeting(job, meeting->ranks[RY_HERE], round);
		for (unsigned i = 0; other && other->ranks[RY_THERE] == meeting->ranks[RY_THERE] &&
				     i < other->count;
		     i++) {
			if (other->paths[i].rails[RY_HERE] != path->rails[RY_HERE])
				continue;
			record.is_latest = &other->paths[i] == path;
			record.tests++;
			record.failures += !ry_passes(
				state_at(job, other, &other->paths[i], job->paces[round]));
		}
	}
	return record;
}

struct ry_spread ry_job_spread(const struct ry_fleet *job, unsigned kind,
			       float (*figure)(const struct ry_tested_path *path))
{
	struct ry_spread spread = { NAN, NAN, NAN, RY_NO_RANK };
	struct rates found = { 0 };
	for (uint32_t rank = 0; rank < job->size; rank++) {
		for (unsigned i = 0; i < ry_job_rail_count(&job->hosts[rank]); i++) {
			const struct ry_standing *rail = &job->hosts[rank].rails[i];
			if (rail->kind != kind || !rail->meeting || rail->state > RY_PATH_SLOW ||
			    isnan(figure(rail->path)))
				continue;
			double value = *RY_APPEND(found.values, found.count) = figure(rail->path);
			spread.rank_of_least = value >= spread.least ? spread.rank_of_least : rank;
			spread.least = fmin(spread.least, value);
			spread.most = fmax(spread.most, value);
		}
	}
	spread.median = ry_median(found.values, found.count);
	free(found.values);
	return spread;
}
