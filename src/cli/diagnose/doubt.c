/* Marks the verdicts that the missing snapshots might have overturned. */
#include "cli/diagnose/verdict.h"

#define MANY 0.2 /* of a job, or of a culprit's peers */

static bool is_many(size_t missing, size_t all)
{
	return missing && (double)missing >= MANY * (double)all;
}

/* Slow and late are relative: to the rest of the job, and to what the peers did meanwhile. */
static bool lacks_comparison(const struct ry_job *job, const struct ry_blame *blame)
{
	size_t peers = 0, missing = 0;
	RY_EACH_OF (member, blame->place->members, blame->place->count) {
		peers += member->contact_count;
		RY_EACH_IN (contact, member->contacts, member->contact_count)
			missing += contact->peer->missing;
	}
	/* A link rests on few paths. */
	if (blame->kind == RY_KIND_SLOW_LINK && missing)
		return true;
	return is_many(job->missing, job->count) || is_many(missing, peers);
}

/* Its own snapshot might have shown an error that another caused. */
static bool may_be_a_victim(const struct ry_job *job, const struct ry_member *member)
{
	return member->missing &&
	       (job->after_the_job ? job->lost : job->lost > 1 || job->absent_count);
}

static bool is_doubtful(const struct ry_job *job, const struct ry_blame *blame)
{
	const struct ry_member *member = blame->member;
	if (blame->by_silence)
		return member && may_be_a_victim(job, member);
	/* A dead path is seen and not inferred, but which end is at fault may be in doubt. */
	if (blame->kind == RY_KIND_DEAD_RAIL)
		return blame->uncertain && lacks_comparison(job, blame);
	if (blame->kind > RY_KIND_SLOW_LINK && blame->kind != RY_KIND_LATE)
		return false;
	return (member ? member->missing : blame->place->missing) || lacks_comparison(job, blame);
}

void ry_weigh_missing(struct ry_diagnosis *diagnosis)
{
	struct ry_blame *culprits = diagnosis->culprits;
	for (size_t first = 0, end = 0; first < diagnosis->count; first = end) {
		bool partial = false;
		do
			partial |= culprits[end].partial ||
				   is_doubtful(diagnosis->job, &culprits[end]);
		while (++end < diagnosis->count && !culprits[end].headline);
		RY_EACH_IN (blame, culprits + first, end - first) {
			blame->partial = partial;
			blame->uncertain |= partial;
		}
	}
}
