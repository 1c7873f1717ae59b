/* Pairs the hosts for the next round. Each first meets one far from it in rank, so that traffic
 * crosses the fabric. A rail that fails is then tried with good rails of other hosts, which clears
 * it or shows it to be at fault. Where that is a matter of speed, some good rails are tested beside
 * it, as controls. All that is done for all hosts at once. */
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "cli/doctor/job/job.h"

/* In a smaller job, one or two bad hosts could spoil every pair of a single round. */
#define HOSTS_FOR_ONE_PARTNER 8
#define TESTS_OF_A_DEAD_RAIL 2
#define TESTS_OF_A_SLOW_RAIL 3 /* Other work can make any one test slow. */
#define MOST_CANDIDATES 64
#define MOST_CONTROL_PAIRS 4

struct test_wish {
	uint64_t rails;	 /* those to test */
	bool is_survey;	 /* It has not met enough hosts. */
	bool is_suspect; /* Some rail of it has failed, and not passed. */
};

struct planner {
	struct ry_fleet *job;
	unsigned round, partners_wanted;
	struct test_wish *wishes;
	bool needs_controls;
	/* The least for a control. A slower rail could have been measured under the load itself. */
	float control_mbps;
};

static unsigned times_met(const struct ry_fleet *job, uint32_t rank, uint32_t other)
{
	unsigned count = 0;
	for (unsigned round = 0; round < job->rounds; round++) {
		const struct ry_meeting *meeting = ry_job_meeting(job, rank, round);
		count += meeting && (other == RY_NO_RANK || meeting->ranks[RY_HERE] == other ||
				     meeting->ranks[RY_THERE] == other);
	}
	return count;
}

static bool is_up(const struct ry_job_host *host, unsigned rail)
{
	return host->inventory->rails[rail].link != RY_LINK_DOWN;
}

static bool has_few_tests(const struct ry_standing *rail)
{
	return rail->tests <
	       (rail->state == RY_PATH_SLOW ? TESTS_OF_A_SLOW_RAIL : TESTS_OF_A_DEAD_RAIL);
}

static struct test_wish wish_of(struct planner *planner, uint32_t rank)
{
	const struct ry_job_host *host = &planner->job->hosts[rank];
	struct test_wish wish = { .is_survey = times_met(planner->job, rank, RY_NO_RANK) <
					       planner->partners_wanted };
	for (unsigned i = 0; i < ry_job_rail_count(host); i++) {
		const struct ry_standing *rail = &host->rails[i];
		wish.is_suspect |= rail->meeting && !ry_is_good(rail);
		planner->needs_controls |= rail->state == RY_PATH_SLOW;
		if (is_up(host, i) &&
		    (wish.is_survey ||
		     (!ry_is_good(rail) && (has_few_tests(rail) || !rail->has_met_a_good_rail))))
			wish.rails |= RY_BIT(i);
	}
	return wish;
}

/* The counterpart, if the two can be tested. */
static int partner_of(const struct ry_job_host *own, unsigned rail, const struct ry_job_host *other)
{
	int found = ry_counterpart(own->inventory, rail, other->inventory);
	return found != RY_NO_NIC && is_up(own, rail) && is_up(other, (unsigned)found) ? found
										       : RY_NO_NIC;
}

static bool can_meet(const struct ry_job_host *own, const struct ry_job_host *other)
{
	return own->inventory->must_share == other->inventory->must_share;
}

/* It has been fast, and is not to be tested anyway. */
static bool can_control(const struct planner *planner, uint32_t rank, unsigned number)
{
	const struct ry_standing *rail = &planner->job->hosts[rank].rails[number];
	return rail->meeting && rail->state == RY_PATH_OK &&
	       ry_slower_direction(rail->path) >= planner->control_mbps &&
	       !(planner->wishes[rank].rails & RY_BIT(number));
}

/* A rail of the first host, or RY_NO_NIC. */
static int find_control(const struct planner *planner, uint32_t rank, uint32_t other)
{
	const struct ry_job_host *own = &planner->job->hosts[rank];
	for (unsigned rail = 0; planner->needs_controls && rail < own->inventory->count; rail++) {
		int partner = partner_of(own, rail, &planner->job->hosts[other]);
		if (partner != RY_NO_NIC && can_control(planner, rank, rail) &&
		    can_control(planner, other, (unsigned)partner))
			return (int)rail;
	}
	return RY_NO_NIC;
}

enum merit {
	USEFUL = 1,
	UNSUSPECTED = 2,
	NEW = 4,
	FITTING = 8, /* In a survey, it needs a partner too; later, its rails are good. */
	PERFECT = 15,
};

/* 0 if the meeting would show nothing. */
static unsigned merit_of(const struct planner *planner, uint32_t rank, uint32_t other)
{
	const struct ry_job_host *own = &planner->job->hosts[rank],
				 *far = &planner->job->hosts[other];
	const struct test_wish *wish = &planner->wishes[rank], *theirs = &planner->wishes[other];
	bool is_new = !times_met(planner->job, rank, other), is_useful = false, are_good = true;
	RY_EACH_BIT (rail, wish->rails) {
		int partner = partner_of(own, (unsigned)rail, far);
		bool is_good = partner != RY_NO_NIC && ry_is_good(&far->rails[partner]);
		are_good &= is_good;
		if (partner != RY_NO_NIC)
			is_useful |= is_new || (!wish->is_survey &&
						(is_good || has_few_tests(&own->rails[rail])));
	}
	if (!is_useful)
		return 0;
	return USEFUL + UNSUSPECTED * !theirs->is_suspect + NEW * is_new +
	       FITTING * (wish->is_survey ? theirs->is_survey && is_new : are_good);
}

static bool is_free(const struct planner *planner, uint32_t rank)
{
	const struct ry_job_host *host = &planner->job->hosts[rank];
	return ry_job_rail_count(host) && !host->meetings[planner->round];
}

/* Each round looks first at another distance, since neighbours in rank share their switches. */
static uint32_t find_partner(const struct planner *planner, uint32_t rank)
{
	const struct ry_fleet *job = planner->job;
	uint32_t best = RY_NO_RANK,
		 distance = planner->round == 1 ? 1 : job->size / (2 + planner->round);
	unsigned best_merit = 0, candidates = 0;
	for (uint32_t step = 0;
	     step < job->size && best_merit < PERFECT && candidates < MOST_CANDIDATES; step++) {
		uint32_t other = (rank + distance + step) % job->size;
		if (other == rank || !is_free(planner, other) ||
		    !can_meet(&job->hosts[rank], &job->hosts[other]))
			continue;
		unsigned merit = merit_of(planner, rank, other);
		candidates++;
		if (merit > best_merit) {
			best = other;
			best_merit = merit;
		}
	}
	return best;
}

/* It tests what either host wishes for, and a control. The lower rank calls. */
static void arrange(const struct planner *planner, uint32_t one, uint32_t other)
{
	const uint32_t ranks[RY_ENDS] = { (uint32_t)ry_min(one, other),
					  (uint32_t)ry_max(one, other) };
	struct ry_job_host *caller = &planner->job->hosts[ranks[RY_HERE]],
			   *called = &planner->job->hosts[ranks[RY_THERE]];
	const struct test_wish *wishes[RY_ENDS] = { &planner->wishes[ranks[RY_HERE]],
						    &planner->wishes[ranks[RY_THERE]] };
	struct ry_meeting *meeting =
		ry_zeroed(1, sizeof(*meeting) + caller->inventory->count * sizeof(*meeting->paths));
	*meeting = (struct ry_meeting){ { ranks[RY_HERE], ranks[RY_THERE] },
					.is_survey = wishes[RY_HERE]->is_survey ||
						     wishes[RY_THERE]->is_survey,
					.round = planner->round };
	int control = find_control(planner, ranks[RY_HERE], ranks[RY_THERE]);
	for (unsigned rail = 0; rail < caller->inventory->count; rail++) {
		int partner = partner_of(caller, rail, called);
		if ((int)rail == control)
			meeting->control = &meeting->paths[meeting->count];
		else if (partner == RY_NO_NIC || !(wishes[RY_HERE]->rails & RY_BIT(rail) ||
						   wishes[RY_THERE]->rails & RY_BIT(partner)))
			continue;
		meeting->paths[meeting->count].rails[RY_HERE] = rail;
		meeting->paths[meeting->count++].rails[RY_THERE] = (uint32_t)partner;
	}
	caller->meetings[planner->round] = called->meetings[planner->round] = meeting;
}

/* Where both rails have passed with others, the fault is between them or has gone. */
static void repeat_doubtful(struct ry_fleet *job, const struct ry_meeting *meeting,
			    const struct ry_tested_path *path, void *context)
{
	struct planner *planner = context;
	if (!is_free(planner, meeting->ranks[RY_HERE]) ||
	    !is_free(planner, meeting->ranks[RY_THERE]))
		return;
	uint64_t rails = 0;
	for (path = meeting->paths; path < meeting->paths + meeting->count; path++) {
		struct ry_link_record record = ry_job_link_record(job, meeting, path);
		bool is_slow = path->state == RY_PATH_OK;
		if (!record.tests || record.failures < record.tests ||
		    record.tests >= (is_slow ? TESTS_OF_A_SLOW_RAIL : TESTS_OF_A_DEAD_RAIL))
			continue;
		rails |= RY_BIT(path->rails[RY_HERE]);
		planner->needs_controls |= is_slow;
	}
	if (!rails)
		return;
	planner->wishes[meeting->ranks[RY_HERE]].rails |= rails;
	arrange(planner, meeting->ranks[RY_HERE], meeting->ranks[RY_THERE]);
}

static bool has_meetings(const struct ry_fleet *job, unsigned round, bool with_a_control)
{
	for (uint32_t rank = 0; rank < job->size; rank++) {
		const struct ry_meeting *meeting = job->hosts[rank].meetings[round];
		if (meeting && (meeting->control || !with_a_control))
			return true;
	}
	return false;
}

/* If the last round had no hosts or rails to spare for controls, they get one of their own. */
static void add_control_pairs(const struct planner *planner)
{
	const struct ry_fleet *job = planner->job;
	if (!planner->needs_controls || (!has_meetings(job, planner->round, false) &&
					 has_meetings(job, planner->round - 1, true)))
		return;
	uint32_t single = RY_NO_RANK;
	for (uint32_t rank = 0, pairs = 0; rank < job->size && pairs < MOST_CONTROL_PAIRS; rank++) {
		if (!is_free(planner, rank) || planner->wishes[rank].rails ||
		    find_control(planner, rank, rank) == RY_NO_NIC)
			continue;
		bool fits = single != RY_NO_RANK &&
			    can_meet(&job->hosts[single], &job->hosts[rank]) &&
			    find_control(planner, single, rank) != RY_NO_NIC;
		if (fits)
			arrange(planner, single, rank);
		pairs += fits;
		single = fits ? RY_NO_RANK : rank;
	}
}

bool ry_job_plan_round(struct ry_fleet *job)
{
	if (job->rounds == RY_JOB_ROUNDS_MAX)
		return false;
	ry_job_assess(job);
	unsigned hosts = 0;
	for (uint32_t rank = 0; rank < job->size; rank++)
		hosts += ry_job_rail_count(&job->hosts[rank]) > 0;
	struct planner planner = { job, job->rounds,
				   hosts > 2 && hosts < HOSTS_FOR_ONE_PARTNER ? 2 : 1,
				   .wishes = ry_zeroed(job->size, sizeof(*planner.wishes)) };
	for (unsigned kind = 0; kind < RY_RAIL_KINDS; kind++)
		planner.control_mbps =
			fmaxf(planner.control_mbps, RY_SLOW_SHARE * job->usual_mbps[kind]);
	for (uint32_t rank = 0; rank < job->size; rank++)
		planner.wishes[rank] = wish_of(&planner, rank);
	/* Those that have met too few choose first, or suspects could keep them waiting to the end.
	 */
	for (int in_survey = 1; in_survey >= 0; in_survey--) {
		for (uint32_t rank = 0; rank < job->size; rank++) {
			const struct test_wish *wish = &planner.wishes[rank];
			uint32_t partner = wish->rails && wish->is_survey == in_survey &&
							   is_free(&planner, rank)
						   ? find_partner(&planner, rank)
						   : RY_NO_RANK;
			if (partner != RY_NO_RANK)
				arrange(&planner, rank, partner);
		}
	}
	ry_job_each_path(job, repeat_doubtful, &planner);
	add_control_pairs(&planner);
	free(planner.wishes);
	job->rounds += has_meetings(job, planner.round, false);
	return job->rounds > planner.round;
}
