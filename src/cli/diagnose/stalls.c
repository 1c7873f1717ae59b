/* Follows the waits of a job that stands still to the rank at which they end, or round a cycle. */
#include <stdlib.h>

#include "base/numbers.h"
#include "cli/diagnose/verdict.h"
#include "stats/waits.h"

/* With receives posted ahead, a long computation looks like a cycle for as long as it lasts. */
#define CYCLE_AFTER 5.0
#define CLEAR_LAG 0.015 /* a few ticks */

/* Those that wait for one process. */
struct queue {
	size_t count;
	const struct ry_member *first;
	const struct ry_contact *longest;
};

struct stall {
	struct ry_diagnosis *diagnosis;
	const struct ry_job *job;
	struct queue *queues;
	bool *silent; /* by member: nothing has moved lately on its whole node */
	bool still;   /* Nothing moves anywhere, and not for want of a network. */
	double longest;
};

typedef bool suspicion(const struct stall *stall, const struct ry_member *member);

bool ry_is_stalled(const struct ry_contact *contact)
{
	return contact->wait >= RY_STALL &&
	       (contact->view == RY_VIEW_ANSWERING || contact->view == RY_VIEW_CLOSED) &&
	       (contact->reason == RY_WAIT_CTS || contact->reason == RY_WAIT_MESSAGE ||
		contact->reason == RY_WAIT_ROOM || contact->reason == RY_WAIT_ACCEPT);
}

static bool waits_for_its_gpu(const struct ry_contact *contact)
{
	return contact->reason == RY_WAIT_GPU_COPY || contact->reason == RY_WAIT_FLUSH;
}

static void survey_member(struct stall *stall, const struct ry_member *member)
{
	stall->still &= member->quiet >= RY_SILENCE || !member->has_snapshot;
	RY_EACH_IN (contact, member->contacts, member->contact_count) {
		struct queue *queue = &stall->queues[contact->peer->index];
		if (!ry_is_stalled(contact)) {
			stall->still &= contact->wait < RY_STALL || waits_for_its_gpu(contact);
			continue;
		}
		if (!queue->count++ || contact->wait > queue->longest->wait)
			*queue = (struct queue){ queue->count, member, contact };
		if (contact->wait > stall->longest)
			stall->longest = contact->wait;
	}
}

static void survey(struct stall *stall)
{
	RY_EACH_IN (node, stall->job->nodes, stall->job->node_count) {
		bool silent = true;
		RY_EACH_OF (member, node->members, node->count)
			silent &= member->quiet >= RY_SILENCE || !member->has_snapshot;
		RY_EACH_OF (member, node->members, node->count) {
			stall->silent[member->index] = silent;
			survey_member(stall, member);
		}
	}
}

/* Whether it has a reason of its own, outside its host, not to go on. */
static bool is_held_up(const struct ry_member *member)
{
	bool on_its_gpu = false;
	RY_EACH_IN (contact, member->contacts, member->contact_count) {
		if (contact->view >= RY_VIEW_CLOSED)
			return true;
		on_its_gpu |= contact->wait >= RY_STALL && waits_for_its_gpu(contact);
	}
	return member->has_snapshot && member->stance != RY_STANCE_IDLE && !on_its_gpu;
}

static bool node_is_held_up(const struct ry_members *node)
{
	RY_EACH_OF (member, node->members, node->count)
		if (is_held_up(member))
			return true;
	return false;
}

static bool had_nothing_to_leave(const struct stall *stall, const struct ry_member *member)
{
	return stall->job->after_the_job && !member->has_snapshot && !member->lost;
}

static bool is_idle(const struct stall *stall, const struct ry_member *member)
{
	return (member->has_snapshot || had_nothing_to_leave(stall, member)) && !is_held_up(member);
}

static bool is_idle_with_its_node(const struct stall *stall, const struct ry_member *member)
{
	return is_idle(stall, member) && !node_is_held_up(member->node);
}

static bool is_holding(const struct stall *stall, const struct ry_member *member)
{
	return member->stance == RY_STANCE_HOLDING && stall->longest >= CYCLE_AFTER;
}

static bool is_unknown(const struct stall *stall, const struct ry_member *member)
{
	(void)stall;
	return !member->has_snapshot;
}

/* By how much its last send came before the others' on its node, which share its clock. Without
 * others: before its own last arrival. A rank that has not begun the collective is behind both. */
static double lag_of(const struct ry_member *member)
{
	struct ry_contest others = { 0 };
	RY_EACH_OF (other, member->node->members, member->node->count)
		if (other != member && other->has_snapshot)
			ry_contest_enter(&others, other, other->unsent - (double)other->at / 1000);
	if (!member->has_snapshot)
		return 0;
	return others.count ? member->unsent - (double)member->at / 1000 - others.best
			    : member->unsent - member->quiet;
}

static struct ry_contest suspects_on(const struct stall *stall, const struct ry_members *node,
				     suspicion *suspects)
{
	struct ry_contest contest = { 0 };
	RY_EACH_OF (member, node->members, node->count)
		if (stall->queues[member->index].count && stall->silent[member->index] &&
		    suspects(stall, member))
			ry_contest_enter(&contest, member, lag_of(member));
	return contest;
}

static struct ry_words say_conduct(const struct stall *stall, const struct ry_member *member)
{
	if (had_nothing_to_leave(stall, member))
		return ry_say("It answered, but left no snapshot, so it had no work in flight.");
	if (!member->has_snapshot)
		return ry_say("It answers, but without its snapshot it may only be waiting for "
			      "another.");
	if (member->stance == RY_STANCE_HOLDING)
		return ry_say("It has receives posted, but has sent nothing for %s, though data "
			      "has come since: its GPU has not begun the collective.",
			      ry_say_time(member->unsent).text);
	return ry_say(member->stance == RY_STANCE_IDLE
			      ? "It runs and answers, but has nothing posted."
			      : "Its NIC does not finish a copy to its GPU, or a flush.");
}

/* It may be waiting for such a rank, out of our sight. */
static bool has_unknown_neighbour(const struct stall *stall, const struct ry_member *member)
{
	size_t unknown = member->node->missing;
	RY_EACH_OF (other, member->node->members, member->node->count)
		unknown -=
			other->missing && (other == member || had_nothing_to_leave(stall, other));
	return unknown;
}

static struct ry_blame *blame_node(const struct stall *stall, const struct ry_contest *suspects,
				   bool uncertain)
{
	const struct ry_member *member = suspects->leader;
	const struct queue *queue = &stall->queues[member->index];
	char *evidence = ry_format(
		"%zu process%s for it; %s has waited %s for %s. %s", queue->count,
		queue->count == 1 ? " waits" : "es wait", ry_say_member(queue->first).text,
		ry_say_time(queue->longest->wait).text,
		ry_wait_words(queue->longest->reason).object, say_conduct(stall, member).text);
	bool unknown = has_unknown_neighbour(stall, member);
	struct ry_blame *blame =
		ry_blame_rank(stall->diagnosis, RY_KIND_STOPPED, member->node,
			      unknown ? NULL : ry_contest_winner(suspects, CLEAR_LAG), evidence);
	blame->uncertain |= uncertain;
	/* One that is still connecting may be held up by an accept that we do not see. */
	blame->partial =
		unknown || (stall->job->lost && (!member->has_snapshot || !member->connects));
	return blame;
}

/* Of several without a snapshot, some may only have lost their file. The one that most wait for is
 * likeliest, and leads the report. */
static void weigh_the_silent(const struct stall *stall)
{
	struct ry_blame *culprits = stall->diagnosis->culprits, *first = NULL;
	RY_EACH_IN (blame, culprits, stall->diagnosis->count) {
		if (!blame->member || !blame->member->missing)
			continue;
		first = first ?: blame;
		if (first == blame)
			continue;
		first->partial = blame->partial = true;
		if (stall->queues[blame->member->index].count >
		    stall->queues[first->member->index].count) {
			struct ry_blame less_likely = *first;
			*first = *blame;
			*blame = less_likely;
		}
	}
}

/* Each node with such a suspect is at fault. */
static bool blame_all(const struct stall *stall, suspicion *suspects, bool uncertain)
{
	RY_EACH_IN (node, stall->job->nodes, stall->job->node_count) {
		struct ry_contest contest = suspects_on(stall, node, suspects);
		if (contest.leader)
			blame_node(stall, &contest, uncertain);
	}
	weigh_the_silent(stall);
	return stall->diagnosis->count;
}

/* Such suspects may be victims of a rank on their own node, so one must stand out. A missing
 * one might have stood out more. */
static bool blame_one(const struct stall *stall, suspicion *suspects)
{
	struct ry_contest nodes = { 0 };
	RY_EACH_IN (node, stall->job->nodes, stall->job->node_count) {
		struct ry_contest contest = suspects_on(stall, node, suspects);
		if (contest.count)
			ry_contest_enter(&nodes, contest.leader, contest.best);
	}
	const struct ry_member *winner =
		ry_contest_winner(&nodes, CLEAR_LAG + (nodes.second > 0 ? nodes.second / 2 : 0));
	if (!winner)
		return false;
	struct ry_contest contest = suspects_on(stall, winner->node, suspects);
	if (contest.leader)
		blame_node(stall, &contest, nodes.count > 1)->partial |=
			stall->job->lost > winner->lost;
	return true;
}

static const struct ry_contact *contact_with(const struct ry_member *member,
					     const struct ry_member *peer)
{
	const struct ry_contact *contact = member->contacts;
	while (contact->peer != peer || !ry_is_stalled(contact))
		contact++;
	return contact;
}

static void blame_cycle(const struct stall *stall, const struct ry_cycle *cycle)
{
	char names[300] = "";
	RY_EACH_OF (member, cycle->members, cycle->count)
		ry_text_add(names, sizeof(names), ", ", "%s", ry_say_member(member).text);
	for (size_t i = 0; i < cycle->count; i++) {
		const struct ry_member *member = cycle->members[i],
				       *next = cycle->members[(i + 1) % cycle->count];
		const struct ry_contact *contact = contact_with(member, next);
		struct ry_blame blame = { RY_KIND_CYCLE, member->place, member,
					  .uncertain = cycle->set_size > cycle->count };
		blame.evidence =
			ry_format("The %s of %s has waited %s for %s: %s.",
				  ry_wait_words(contact->reason).request,
				  ry_say_member(member).text, ry_say_time(contact->wait).text,
				  ry_wait_words(contact->reason).object, ry_say_member(next).text);
		if (!i)
			blame.headline = ry_format("%zu ranks wait for each other in a cycle: %s",
						   cycle->count, names);
		ry_blame(stall->diagnosis, blame);
	}
	if (cycle->set_size > cycle->count)
		ry_note_that(
			stall->diagnosis,
			ry_say("That is one of several cycles among %zu ranks.", cycle->set_size));
	if (cycle->set_size >= stall->job->node_count)
		ry_note_that(
			stall->diagnosis,
			ry_say("Ranks that all compute for so long, with receives posted, look "
			       "the same. Take the snapshots again to be sure."));
}

/* A collective's own shape makes cycles too, but those are large or tangled. */
static bool is_plain(const struct stall *stall, const struct ry_cycle *cycle)
{
	size_t waits = 0;
	RY_EACH_OF (member, cycle->members, cycle->count)
		RY_EACH_IN (contact, member->contacts, member->contact_count)
			waits += ry_is_stalled(contact);
	return waits == cycle->count && cycle->count <= ry_max(stall->job->node_count / 2, 3) &&
	       cycle->count < stall->job->node_count;
}

static void judge(const struct stall *stall)
{
	if (blame_all(stall, is_idle_with_its_node, false))
		return;
	struct ry_cycle cycle = ry_find_cycle(stall->job, stall->silent);
	bool has_cycle = cycle.count && stall->longest >= CYCLE_AFTER;
	bool found = !(has_cycle && is_plain(stall, &cycle)) && stall->still &&
		     (blame_one(stall, is_idle) || blame_one(stall, is_holding) ||
		      blame_all(stall, is_idle, true) || blame_all(stall, is_unknown, true));
	if (!found && has_cycle && (stall->still || is_plain(stall, &cycle)))
		blame_cycle(stall, &cycle);
	free(cycle.members);
}

void ry_judge_stalls(struct ry_diagnosis *diagnosis)
{
	const struct ry_job *job = diagnosis->job;
	struct stall stall = { diagnosis, job, ry_zeroed(job->count, sizeof(*stall.queues)),
			       ry_zeroed(job->count, sizeof(*stall.silent)), .still = true };
	survey(&stall);
	if (stall.longest > 0)
		judge(&stall);
	if (stall.longest > 0 && stall.still && !diagnosis->count)
		ry_note_that(diagnosis,
			     ry_say("Requests have waited for %s. Take the snapshots again "
				    "if the job stays still.",
				    ry_say_time(stall.longest).text));
	free(stall.queues);
	free(stall.silent);
}
