/* Sorts the processes into jobs, and those of a job into places and nodes. */
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/diagnose/job.h"

#define MOST_ABSENT_RANKS 65536 /* over all jobs, beyond one for each process that is known */
/* A process that has gone on for longer has got over a failure. */
#define FAILURE_MATTERS 30.0
#define OUTDATED 3.0 /* seconds */

double ry_member_history(const struct ry_member *member)
{
	double time = 0;
	for (unsigned stance = RY_STANCE_IDLE; stance <= RY_STANCE_WAITING; stance++)
		for (unsigned i = 0; i < RY_PERIODS; i++)
			time += member->stances[stance][i];
	return time;
}

struct ry_words ry_say_member(const struct ry_member *member)
{
	return member->rank == RY_NO_RANK ? ry_say("%s (process %lld)", member->host, member->pid)
					  : ry_say("rank %lld on %s (process %lld)", member->rank,
						   member->host, member->pid);
}

/* Those without a snapshot come last on their host, since their namespace is unknown. */
static int by_place(const void *left, const void *right)
{
	const struct ry_member *a = *(void *const *)left, *b = *(void *const *)right;
	return strverscmp(a->host, b->host) ?: b->has_snapshot - a->has_snapshot ?:
		       RY_COMPARE(a->network, b->network) ?: RY_COMPARE(a->rank, b->rank) ?:
		       RY_COMPARE(a->pid, b->pid);
}

static bool talk_among_themselves(const struct ry_members *place)
{
	RY_EACH_OF (member, place->members, place->count)
		RY_EACH_IN (contact, member->contacts, member->contact_count)
			if (contact->peer->place == place && contact->peer != member)
				return true;
	return false;
}

static void find_groups(struct ry_job *job)
{
	qsort(job->members, job->count, sizeof(void *), by_place);
	job->places = ry_zeroed(job->count, sizeof(*job->places));
	job->nodes = ry_zeroed(job->count, sizeof(*job->nodes));
	struct ry_members *place = NULL;
	for (size_t i = 0; i < job->count; i++) {
		struct ry_member *member = job->members[i];
		if (!place || (*place->members)->host != member->host ||
		    (member->has_snapshot && (*place->members)->network != member->network)) {
			place = &job->places[job->place_count];
			*place = (struct ry_members){ &job->members[i],
						      .index = job->place_count++ };
		}
		place->count++;
		member->place = place;
		member->index = i;
	}
	RY_EACH_IN (each, job->places, job->place_count) {
		bool apart = talk_among_themselves(each);
		for (size_t i = 0; i < each->count; i++) {
			if (!i || apart) {
				job->nodes[job->node_count] =
					(struct ry_members){ &each->members[i],
							     apart ? 1 : each->count,
							     .index = job->node_count };
				job->node_count++;
			}
			each->members[i]->node = &job->nodes[job->node_count - 1];
		}
	}
}

static int ascending(const void *left, const void *right)
{
	return RY_COMPARE(*(const json_int_t *)left, *(const json_int_t *)right);
}

static void find_absent_ranks(struct ry_job *job, size_t most)
{
	json_int_t *ranks = ry_resize(NULL, job->count + 1, sizeof(*ranks)), next = 0;
	for (size_t i = 0; i < job->count; i++) {
		ranks[i] = job->members[i]->rank;
		if (job->members[i]->world_size > job->world_size)
			job->world_size = job->members[i]->world_size;
	}
	ranks[job->count] = job->world_size;
	qsort(ranks, job->count + 1, sizeof(*ranks), ascending);
	for (size_t i = 0; i <= job->count && next < job->world_size; i++) {
		if (ranks[i] < next)
			continue;
		job->absent_count += ranks[i] - next;
		for (; next < ranks[i] && job->absent_listed < most; next++)
			*RY_APPEND(job->absent_ranks, job->absent_listed) = next;
		next = ranks[i] + (ranks[i] < job->world_size);
	}
	free(ranks);
}

/* A snapshot that lacks its first line says too little to be used. */
static void note_damage(struct ry_evidence *evidence, struct ry_member *member)
{
	if (member->has_snapshot ? (json_int_t)member->contact_count >= member->listed_peers
				 : member->at < 0)
		return;
	json_array_append_new(evidence->damage,
			      ry_json_text(ry_say("The snapshot of %s lacks some of its lines.",
						  ry_say_member(member).text)
						   .text));
	while (!member->has_snapshot && member->contact_count)
		free(member->contacts[--member->contact_count].flows);
}

/* A dump from before a neighbour's last wait began says nothing of how the job ended. */
static void forget_outdated(const struct ry_evidence *evidence)
{
	RY_EACH_OF (member, evidence->members, evidence->count) {
		RY_EACH_IN (contact, member->contacts, member->left ? member->contact_count : 0) {
			struct ry_member *peer = contact->peer;
			if (peer->has_snapshot && !peer->left && peer->at > 0 &&
			    peer->host == member->host &&
			    (double)(member->at - peer->at) / 1000 > contact->wait + OUTDATED)
				ry_member_begin_anew(peer, -1);
		}
	}
}

static bool has_bare_file(const struct ry_evidence *evidence, const struct ry_member *member)
{
	int length = (int)strcspn(member->host, "/.");
	return json_object_get(evidence->bare_files,
			       ry_say("%.*s-%lld", length, member->host, member->pid).text);
}

/* A peer that has said goodbye has simply finished. */
static void find_missing(const struct ry_evidence *evidence, struct ry_job *job)
{
	job->after_the_job = true;
	RY_EACH_OF (member, job->members, job->count) {
		job->after_the_job &= member->left || !member->has_snapshot;
		RY_EACH_IN (contact, member->contacts, member->contact_count)
			contact->peer->missing |=
				!contact->peer->has_snapshot && contact->view != RY_VIEW_GONE;
	}
	RY_EACH_OF (member, job->members, job->count) {
		if (member->has_snapshot)
			continue;
		member->missing |= member->rank != RY_NO_RANK;
		member->lost = member->missing && (!job->after_the_job || member->at >= 0 ||
						   has_bare_file(evidence, member));
		job->lost += member->lost;
		member->node->missing += member->missing;
		member->place->missing += member->missing;
		job->missing += member->missing;
	}
}

/* Launchers give each host as many ranks, and a host's dump shows them all, even the idle. */
static void place_absent_ranks(const struct ry_job *job)
{
	size_t most = 0;
	RY_EACH_IN (place, job->places, job->place_count)
		most = ry_max(most, place->count);
	RY_EACH_IN (node, job->nodes, job->node_count) {
		const struct ry_member *first = *node->members;
		if (first->has_snapshot && node->count == first->place->count)
			node->missing += ry_min(most - node->count, (size_t)job->absent_count);
	}
}

void ry_evidence_find_jobs(struct ry_evidence *evidence, const char *name)
{
	if (!evidence->count)
		return;
	struct ry_job *jobs = evidence->jobs = ry_zeroed(evidence->count, sizeof(*jobs));
	RY_EACH_OF (member, evidence->members, evidence->count) {
		note_damage(evidence, member);
		RY_EACH_IN (contact, member->contacts, member->contact_count)
			if (contact->failed > member->quiet + FAILURE_MATTERS)
				contact->view = RY_VIEW_GONE;
	}
	forget_outdated(evidence);
	size_t *runs = ry_evidence_find_runs(evidence);
	RY_EACH_OF (member, evidence->members, evidence->count)
		json_object_del(evidence->empty_hosts, member->host);
	RY_EACH_OF (member, evidence->members, evidence->count) {
		struct ry_job *job = &jobs[runs[member->index]];
		*RY_APPEND(job->members, job->count) = member;
		job->snapshots += member->has_snapshot;
		if (!job->name || !*job->name || (name && strcmp(member->job, name) == 0))
			job->name = member->job;
	}
	size_t room = MOST_ABSENT_RANKS;
	RY_EACH_IN (job, jobs, evidence->count) {
		if (!job->snapshots || (name && strcmp(job->name, name) != 0)) {
			free(job->members);
			continue;
		}
		if (json_object_size(evidence->empty_hosts) == 1)
			job->empty_host =
				json_object_iter_key(json_object_iter(evidence->empty_hosts));
		find_groups(job);
		find_missing(evidence, job);
		room += job->count;
		find_absent_ranks(job, room);
		room -= job->absent_listed;
		if (!job->after_the_job)
			place_absent_ranks(job);
		jobs[evidence->job_count++] = *job;
	}
	free(runs);
}
