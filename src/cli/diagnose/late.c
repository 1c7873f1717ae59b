/* Names a rank that holds up a running job. In lock-step every rank waits, except that one. */
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "cli/diagnose/verdict.h"

#define MARGIN 0.15 /* of the time */
#define ALIKE 0.7
#define STEADY_PERIODS 3
#define ALL_PERIODS RY_PERIODS

struct waiter {
	const struct ry_member *member;
	double share;
};

struct score {
	const struct ry_members *node;
	double excess;
};

struct lateness {
	const struct ry_job *job;
	struct waiter *waiters; /* by member: the one that has waited most for it */
	enum ry_stance most;	/* Time in the stances up to this one is a process's own. */
	bool whole_node;	/* It counts only while all on its node have it. */
	double usual[ALL_PERIODS + 1], usual_holding;
};

static bool has_history(const struct ry_member *member)
{
	return ry_member_history(member) >= RY_ENOUGH_HISTORY;
}

/* The history of peers is shorter than a process's own, by half a period on average. */
static double share_of(const struct ry_member *member, double time_with_peer)
{
	return fmin(time_with_peer / ry_member_history(member) * RY_PERIODS / (RY_PERIODS - 0.5),
		    1);
}

static double own_share(const struct ry_member *member, enum ry_stance most, unsigned period)
{
	double own = 0, all = 0;
	for (unsigned i = 0; i < RY_PERIODS; i++) {
		for (unsigned stance = RY_STANCE_IDLE;
		     stance <= RY_STANCE_WAITING && (period == i || period == ALL_PERIODS);
		     stance++) {
			all += member->stances[stance][i];
			own += stance <= most ? member->stances[stance][i] : 0;
		}
	}
	return all > 0 ? own / all : 0;
}

/* Infinite if no member has a history. */
static double least_share(const struct ry_members *node, enum ry_stance most, unsigned period)
{
	double least = INFINITY;
	RY_EACH_OF (member, node->members, node->count)
		if (has_history(member))
			least = fmin(least, own_share(member, most, period));
	return least;
}

/* Over the nodes, the lower third of the least that a member has. NaN without two nodes. */
static double usual_share(const struct ry_job *job, enum ry_stance most, unsigned period)
{
	double *shares = ry_resize(NULL, job->node_count, sizeof(*shares));
	size_t count = 0;
	RY_EACH_IN (node, job->nodes, job->node_count) {
		double least = least_share(node, most, period);
		if (isfinite(least))
			shares[count++] = least;
	}
	double usual = count > 1 ? ry_percentile(shares, count, 1.0 / 3) : NAN;
	free(shares);
	return usual;
}

/* The part of its own time that is unusual, and in which a peer may have waited for it. */
static double excess_of(const struct lateness *lateness, const struct ry_member *member)
{
	if (!has_history(member))
		return 0;
	double own = own_share(member, lateness->most, ALL_PERIODS);
	/* A rank that is fed early idles while the others compute with their receives open. */
	double with_receives =
		own_share(member, RY_STANCE_HOLDING, ALL_PERIODS) - lateness->usual_holding;
	return fmin(fmin(own - lateness->usual[ALL_PERIODS], with_receives),
		    lateness->waiters[member->index].share);
}

static bool is_steady(const struct lateness *lateness, const struct ry_member *member,
		      double margin)
{
	unsigned periods = 0;
	for (unsigned i = 0; i < RY_PERIODS; i++)
		periods += own_share(member, lateness->most, i) >= lateness->usual[i] + margin;
	return periods >= STEADY_PERIODS;
}

static int greatest_first(const void *left, const void *right)
{
	const struct score *a = left, *b = right;
	return RY_COMPARE(b->excess, a->excess);
}

/* A rank with a hop more to wait for holds too, but then listens less than the others. */
static bool holds_longest_outside_an_exchange(const struct ry_job *job,
					      const struct ry_member *suspect, double listening)
{
	if (!(own_share(suspect, RY_STANCE_LISTENING, ALL_PERIODS) >= listening + MARGIN))
		return false;
	double own = own_share(suspect, RY_STANCE_HOLDING, ALL_PERIODS);
	RY_EACH_OF (member, job->members, job->count)
		if (member->node != suspect->node && has_history(member) &&
		    own_share(member, RY_STANCE_HOLDING, ALL_PERIODS) > own)
			return false;
	return suspect->contact_count < ry_min(RY_MANY_PEERS, job->node_count - 1);
}

/* The rank that it waits for on its own node may be one of the missing. */
static void blame_late(struct ry_diagnosis *diagnosis, const struct ry_members *node,
		       const struct ry_member *member, char *evidence)
{
	ry_blame_rank(diagnosis, RY_KIND_LATE, node, node->missing ? NULL : member, evidence)
		->partial = node->missing;
}

/* The others on its node wait for it out of our sight, but they send their first part sooner. */
static void blame_node(struct ry_diagnosis *diagnosis, const struct lateness *lateness,
		       const struct score *score, double listening)
{
	struct ry_contest contest = { 0 };
	double waited = 0;
	RY_EACH_OF (member, score->node->members, score->node->count)
		if (excess_of(lateness, member) > score->excess / 2)
			waited = fmax(waited, lateness->waiters[member->index].share);
	RY_EACH_OF (member, score->node->members, score->node->count)
		if (excess_of(lateness, member) > score->excess / 2 &&
		    lateness->waiters[member->index].share > ALIKE * waited &&
		    is_steady(lateness, member, MARGIN / 2))
			ry_contest_enter(&contest, member,
					 member->mean_unsent *
						 own_share(member, RY_STANCE_HOLDING, ALL_PERIODS));
	if (!contest.count)
		return;
	const struct waiter *waiter = &lateness->waiters[contest.leader->index];
	double own = own_share(contest.leader, lateness->most, ALL_PERIODS);
	/* In an exchange, whoever sends first also seems to hold what the others then send. */
	if (lateness->most == RY_STANCE_HOLDING && !(own >= listening + MARGIN) &&
	    !holds_longest_outside_an_exchange(lateness->job, contest.leader, listening))
		return;
	blame_late(diagnosis, score->node, ry_contest_winner(&contest, contest.best / 25),
		   ry_format("In the last %.0f s it spent %.0f%% of the time without waiting for a "
			     "peer or the network, against %.0f%% for the others, and %s waited "
			     "for it %.0f%% of the time.",
			     ry_member_history(contest.leader), 100 * own,
			     100 * lateness->usual[ALL_PERIODS], ry_say_member(waiter->member).text,
			     100 * waiter->share));
}

/* At most `few` nodes may stand out. */
static void judge_by(struct ry_diagnosis *diagnosis, struct lateness *lateness, size_t few)
{
	const struct ry_job *job = lateness->job;
	for (unsigned i = 0; i <= ALL_PERIODS; i++)
		lateness->usual[i] = usual_share(job, lateness->most, i);
	lateness->usual_holding = usual_share(job, RY_STANCE_HOLDING, ALL_PERIODS);
	if (isnan(lateness->usual[ALL_PERIODS]))
		return;
	struct score *scores = ry_zeroed(job->node_count, sizeof(*scores));
	RY_EACH_IN (node, job->nodes, job->node_count) {
		struct score *score = &scores[node->index];
		score->node = node;
		RY_EACH_OF (member, node->members, node->count)
			score->excess = fmax(score->excess, excess_of(lateness, member));
		if (lateness->whole_node)
			score->excess =
				fmin(score->excess, least_share(node, lateness->most, ALL_PERIODS) -
							    lateness->usual[ALL_PERIODS]);
	}
	qsort(scores, job->node_count, sizeof(*scores), greatest_first);
	/* The next in line may be among the missing, so the lead must grow with their share. */
	double lead = MARGIN * (1 + 2 * (double)job->missing / (double)job->count);
	size_t late = ry_max(few, 1);
	while (late && scores[late - 1].excess < scores[late].excess + lead)
		late--;
	double listening = usual_share(job, RY_STANCE_LISTENING, ALL_PERIODS);
	RY_EACH_IN (score, scores, late)
		blame_node(diagnosis, lateness, score, listening);
	free(scores);
}

static void judge(struct ry_diagnosis *diagnosis, enum ry_stance most, size_t few)
{
	const struct ry_job *job = diagnosis->job;
	struct lateness lateness = { job, ry_zeroed(job->count, sizeof(*lateness.waiters)),
				     .most = most, .whole_node = true };
	RY_EACH_OF (member, job->members, job->count) {
		RY_EACH_IN (contact, member->contacts,
			    has_history(member) ? member->contact_count : 0) {
			struct waiter *waiter = &lateness.waiters[contact->peer->index];
			double share = share_of(member, contact->waited);
			if (share > waiter->share)
				*waiter = (struct waiter){ member, share };
		}
	}
	judge_by(diagnosis, &lateness, few);
	/* In small collectives, the others on its node keep receives open. */
	lateness.whole_node = false;
	if (!diagnosis->count && most == RY_STANCE_IDLE)
		judge_by(diagnosis, &lateness, few);
	free(lateness.waiters);
}

void ry_judge_idling(struct ry_diagnosis *diagnosis)
{
	judge(diagnosis, RY_STANCE_IDLE, diagnosis->job->node_count / 4);
}

static double longest_sending(const struct ry_member *member)
{
	double longest = 0;
	RY_EACH_IN (contact, member->contacts, member->contact_count)
		RY_EACH_IN (flow, contact->flows, contact->flow_count)
			longest = fmax(longest, flow->busy);
	return longest;
}

/* The peer that it has waited for much longer than for any other, and not because of the network.
 */
static const struct ry_member *vote_of(const struct ry_member *member)
{
	struct ry_contest contest = { 0 };
	RY_EACH_IN (contact, member->contacts, member->contact_count)
		if (contact->waited > 0)
			ry_contest_enter(&contest, contact->peer, contact->waited);
	if (contest.count < RY_MANY_PEERS || !has_history(member))
		return NULL;
	double on_its_way = fmax(longest_sending(contest.leader) - longest_sending(member), 0);
	return share_of(member, contest.best - contest.second - on_its_way) > MARGIN
		       ? contest.leader
		       : NULL;
}

/* Where each has many peers, they can be asked whose message comes last. */
static void judge_by_vote(struct ry_diagnosis *diagnosis)
{
	const struct ry_job *job = diagnosis->job;
	struct lateness lateness = { job, .most = RY_STANCE_IDLE };
	size_t *votes = ry_zeroed(job->count, sizeof(*votes));
	for (unsigned i = 0; i < RY_PERIODS; i++)
		lateness.usual[i] = usual_share(job, lateness.most, i);
	RY_EACH_OF (member, job->members, job->count) {
		const struct ry_member *last = vote_of(member);
		if (last)
			votes[last->index]++;
	}
	RY_EACH_OF (member, job->members, job->count)
		if (votes[member->index] > ry_max(member->contact_count / 2, RY_MANY_PEERS / 2) &&
		    is_steady(&lateness, member, MARGIN / 4))
			blame_late(
				diagnosis, member->node, member,
				ry_format("%zu peers waited much longer for it than for any other, "
					  "though its data travels as fast as theirs.",
					  votes[member->index]));
	free(votes);
}

void ry_judge_holding(struct ry_diagnosis *diagnosis)
{
	judge_by_vote(diagnosis);
	/* Two ranks that take turns each hold the other's data. */
	if (!diagnosis->count && diagnosis->job->node_count > 2)
		judge(diagnosis, RY_STANCE_HOLDING, diagnosis->job->node_count / 8);
}
