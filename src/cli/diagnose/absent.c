/* Names the processes that are paused, have ended, never connected, or disagree. */
#include <stdlib.h>

#include "base/numbers.h"
#include "cli/diagnose/verdict.h"

/* What the others say of one process. */
struct hearsay {
	size_t counts[RY_VIEWS];
	const struct ry_member *witnesses[RY_VIEWS];
};

static struct hearsay *gather(const struct ry_job *job)
{
	struct hearsay *all = ry_zeroed(job->count, sizeof(*all));
	RY_EACH_OF (member, job->members, job->count) {
		RY_EACH_IN (contact, member->contacts, member->contact_count) {
			/* A busy peer is silent now and then. */
			if (contact->view == RY_VIEW_SILENT && contact->wait < RY_SILENCE)
				continue;
			all[contact->peer->index].counts[contact->view]++;
			all[contact->peer->index].witnesses[contact->view] = member;
		}
	}
	return all;
}

bool ry_sees(const struct ry_member *member, enum ry_view least)
{
	RY_EACH_IN (contact, member->contacts, member->contact_count)
		if (contact->view >= least)
			return true;
	return false;
}

static struct ry_words say_witnesses(const struct hearsay *hearsay, enum ry_view view)
{
	struct ry_words one = ry_say_member(hearsay->witnesses[view]);
	size_t others = hearsay->counts[view] - 1;
	return others ? ry_say("%s and %zu other%s", one.text, others, RY_PLURAL(others)) : one;
}

static bool is_paused(const struct ry_member *member)
{
	return member->stopped || member->stale > RY_SILENCE;
}

static void judge_unheard(struct ry_diagnosis *diagnosis, const struct ry_member *member,
			  const struct hearsay *hearsay)
{
	const char *snapshot = member->has_snapshot ? "its snapshot is from before that"
						    : "there is no snapshot of it";
	if (hearsay->counts[RY_VIEW_LOST])
		ry_blame_rank(diagnosis, RY_KIND_DEAD, member->node, member,
			      ry_format("It is lost to %s, and %s.",
					say_witnesses(hearsay, RY_VIEW_LOST).text, snapshot));
	else if (hearsay->counts[RY_VIEW_PAUSED])
		ry_blame_rank(diagnosis, RY_KIND_PAUSED, member->node, member,
			      ry_format("It does not answer %s, though its host does, and %s.",
					say_witnesses(hearsay, RY_VIEW_PAUSED).text, snapshot));
	else if (hearsay->counts[RY_VIEW_SILENT])
		ry_blame_rank(diagnosis, RY_KIND_DEAD, member->node, member,
			      ry_format("It does not answer %s, and %s. It may only be paused.",
					say_witnesses(hearsay, RY_VIEW_SILENT).text, snapshot))
			->uncertain = true;
}

void ry_judge_absent(struct ry_diagnosis *diagnosis)
{
	const struct ry_job *job = diagnosis->job;
	size_t paused = 0;
	RY_EACH_OF (member, job->members, job->count)
		paused += is_paused(member);
	if (paused == job->count && paused > 1) {
		ry_note_that(diagnosis, ry_say("The whole job is suspended."));
		return;
	}
	struct hearsay *hearsay = gather(job);
	RY_EACH_OF (member, job->members, job->count) {
		if (is_paused(member))
			ry_blame_rank(diagnosis, RY_KIND_PAUSED, member->node, member,
				      ry_format("%s, and Railyard last ran in it %s ago.",
						member->stopped
							? "The kernel shows it as stopped"
							: "It is frozen, or a thread is stuck",
						ry_say_time(member->stale).text));
		/* One that misses its own peers too was alive, behind a dead network. */
		else if (!member->has_snapshot ||
			 (member->left && !ry_sees(member, RY_VIEW_SILENT)))
			judge_unheard(diagnosis, member, &hearsay[member->index]);
	}
	free(hearsay);
}

static bool waits_for_nothing(const struct ry_member *member)
{
	return member->has_snapshot && member->stance == RY_STANCE_IDLE && member->accept == 0 &&
	       member->quiet >= RY_SILENCE;
}

static bool has_made_no_connect(const struct ry_member *member)
{
	return member->has_snapshot && !member->connects;
}

static bool has_no_snapshot(const struct ry_member *member)
{
	return !member->has_snapshot;
}

static bool blame_unconnected(struct ry_diagnosis *diagnosis, bool (*is)(const struct ry_member *),
			      const char *accepts, const char *why)
{
	const struct ry_job *job = diagnosis->job;
	size_t count = 0;
	RY_EACH_OF (member, job->members, job->count)
		count += is(member);
	if (!count || count > ry_max(job->count / 2, 1))
		return false;
	RY_EACH_OF (member, job->members, job->count) {
		if (!is(member))
			continue;
		struct ry_blame *blame =
			ry_blame_rank(diagnosis, RY_KIND_NEVER_CONNECTED, member->node, member,
				      ry_format("%s, and %s.", accepts, why));
		blame->uncertain = count > 1;
		blame->by_silence = true;
	}
	return true;
}

/* Launchers give each host as many ranks. NULL unless just one host is short of them. */
static const char *host_of_absent_ranks(const struct ry_job *job)
{
	size_t most = 0, short_places = 0;
	const char *host = NULL;
	RY_EACH_IN (place, job->places, job->place_count)
		most = ry_max(most, place->count);
	RY_EACH_IN (place, job->places, job->place_count) {
		short_places += place->count < most;
		if (place->count + (size_t)job->absent_count == most)
			host = (*place->members)->host;
	}
	if (!short_places && (size_t)job->absent_count == most)
		return job->empty_host;
	return short_places == 1 ? host : NULL;
}

static void blame_absent_ranks(struct ry_diagnosis *diagnosis, const char *accepts)
{
	const struct ry_job *job = diagnosis->job;
	const char *host = host_of_absent_ranks(job);
	RY_EACH_IN (rank, job->absent_ranks, job->absent_listed)
		ry_blame(
			diagnosis,
			(struct ry_blame){
				RY_KIND_NEVER_CONNECTED,
				.uncertain = job->absent_count > 1 && !host, .host = host,
				.rank = rank,
				.headline = ry_format("Rank %lld%s%s never connected", *rank,
						      host ? " on " : "", host ?: ""),
				.evidence = ry_format(
					"%s. There is no snapshot of this rank, and no peer has heard of it.%s",
					accepts,
					host ? " Only that host is short of ranks." : "") });
}

/* An accept does not know whom it waits for, so the culprit is found by what it has not done. */
void ry_judge_accepts(struct ry_diagnosis *diagnosis)
{
	const struct ry_job *job = diagnosis->job;
	struct ry_contest longest = { 0 };
	RY_EACH_OF (member, job->members, job->count)
		if (member->accept >= RY_STALL)
			ry_contest_enter(&longest, member, member->accept);
	if (!longest.count)
		return;
	struct ry_words accepts =
		ry_say("Accept has waited in %zu process%s, for %s in %s", longest.count,
		       longest.count == 1 ? "" : "es", ry_say_time(longest.best).text,
		       ry_say_member(longest.leader).text);
	if (job->absent_listed && job->absent_count <= (json_int_t)job->count) {
		blame_absent_ranks(diagnosis, accepts.text);
	} else if (!blame_unconnected(diagnosis, has_made_no_connect, accepts.text,
				      "this one has never called connect") &&
		   !blame_unconnected(diagnosis, waits_for_nothing, accepts.text,
				      "this one waits for nothing") &&
		   !blame_unconnected(diagnosis, has_no_snapshot, accepts.text,
				      "there is no snapshot of this one")) {
		ry_blame_rank(diagnosis, RY_KIND_NEVER_CONNECTED, NULL, NULL,
			      ry_format("%s.", accepts.text));
	}
}

static bool ended_first(const struct ry_member *member, const struct hearsay *hearsay)
{
	return !ry_sees(member, RY_VIEW_CLOSED) &&
	       (member->aborted || hearsay->counts[RY_VIEW_CLOSED]);
}

/* An error spreads from rank to rank. The first to end has seen nobody else do so. */
void ry_judge_endings(struct ry_diagnosis *diagnosis)
{
	const struct ry_job *job = diagnosis->job;
	struct hearsay *all = gather(job);
	size_t count = 0;
	RY_EACH_OF (member, job->members, job->count)
		count += ended_first(member, &all[member->index]);
	bool together = count > ry_max(job->count / 2, 1);
	if (together)
		ry_note_that(diagnosis, ry_say("Most ranks aborted of their own accord."));
	RY_EACH_OF (member, job->members, job->count) {
		const struct hearsay *hearsay = &all[member->index];
		if (together || !ended_first(member, hearsay))
			continue;
		char *evidence =
			hearsay->counts[RY_VIEW_CLOSED]
				? ry_format(
					  "It closed its connections while %s had work for it, and "
					  "no error of its own is known.",
					  say_witnesses(hearsay, RY_VIEW_CLOSED).text)
				: ry_format(
					  "It aborted with work in flight, and had seen no error.");
		struct ry_blame *blame =
			ry_blame_rank(diagnosis, RY_KIND_DEAD, member->node, member, evidence);
		blame->uncertain = count > 1;
		blame->by_silence = true;
	}
	free(all);
}

/* Either of the two may be the one that is in another collective than the rest. */
void ry_judge_mismatches(struct ry_diagnosis *diagnosis)
{
	RY_EACH_OF (member, diagnosis->job->members, diagnosis->job->count) {
		RY_EACH_IN (contact, member->contacts, member->contact_count) {
			if (contact->view != RY_VIEW_OVERSIZE)
				continue;
			struct ry_words ours = ry_say_member(member),
					theirs = ry_say_member(contact->peer);
			for (const struct ry_member *end = member; end;
			     end = end == contact->peer ? NULL : contact->peer)
				ry_blame(
					diagnosis,
					(struct ry_blame){
						RY_KIND_MISMATCH, end->place, end, NULL, true,
						end != member
							? NULL
							: ry_format(
								  "Two ranks disagree about a collective: %s and %s",
								  ours.text, theirs.text),
						.evidence = ry_format(
							"A message from %s was larger than the receive of %s.",
							theirs.text, ours.text) });
		}
	}
}
