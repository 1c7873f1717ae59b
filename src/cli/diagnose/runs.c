/* Tells which processes are of one run. A job's name does not: restarts and steps share it. */
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/diagnose/job.h"

#define MOST_RUNS 64 /* of one name that a group is tried against */

/* A tree of members. Only its root's ranks and world size count. */
struct group {
	size_t parent;
	json_t *ranks; /* as keys */
	json_int_t world_size;
};

/* Two processes of one name and host, with no other's id between theirs. */
struct neighbours {
	size_t first, second;
	json_int_t gap;
};

static int by_job(const void *left, const void *right)
{
	const struct ry_member *a = *(void *const *)left, *b = *(void *const *)right;
	return strverscmp(a->job, b->job) ?: b->has_snapshot - a->has_snapshot ?:
		       strverscmp(a->host, b->host) ?: RY_COMPARE(a->pid, b->pid);
}

static int closest_first(const void *left, const void *right)
{
	const struct neighbours *a = left, *b = right;
	return RY_COMPARE(a->gap, b->gap) ?: RY_COMPARE(a->first, b->first);
}

static size_t root_of(struct group *groups, size_t index)
{
	while (groups[index].parent != index)
		index = groups[index].parent = groups[groups[index].parent].parent;
	return index;
}

static void join_by_contacts(const struct ry_evidence *evidence, struct group *groups)
{
	RY_EACH_OF (member, evidence->members, evidence->count) {
		RY_EACH_IN (contact, member->contacts, member->contact_count) {
			size_t root = root_of(groups, member->index);
			groups[root_of(groups, contact->peer->index)].parent = root;
		}
	}
	RY_EACH_OF (member, evidence->members, evidence->count) {
		struct group *root = &groups[root_of(groups, member->index)];
		char rank[24];
		RY_PRINT(rank, "%lld", member->rank);
		root->ranks = root->ranks ?: json_object();
		if (member->rank != RY_NO_RANK)
			json_object_set_new_nocheck(root->ranks, rank, json_null());
		if (member->world_size > root->world_size)
			root->world_size = member->world_size;
	}
}

/* False if they cannot be of one run. */
static bool join(struct group *groups, size_t one, size_t other)
{
	struct group *large = &groups[root_of(groups, one)],
		     *small = &groups[root_of(groups, other)];
	if (large == small)
		return true;
	if (large->world_size && small->world_size && large->world_size != small->world_size)
		return false;
	if (json_object_size(large->ranks) < json_object_size(small->ranks)) {
		struct group *larger = small;
		small = large;
		large = larger;
	}
	const char *rank;
	const json_t *nothing;
	json_object_foreach(small->ranks, rank,
			    nothing) if (json_object_get(large->ranks, rank)) return false;
	json_object_update(large->ranks, small->ranks);
	json_object_clear(small->ranks);
	large->world_size = large->world_size ?: small->world_size;
	small->parent = large->parent;
	return true;
}

/* The ranks of a host may have no peer in common, and then fit another run as well as their own.
 * Those that were started together have the closest ids. */
static void join_on_hosts(const struct ry_evidence *evidence, struct group *groups)
{
	struct neighbours *pairs = ry_resize(NULL, evidence->count, sizeof(*pairs));
	size_t count = 0;
	for (size_t i = 1; i < evidence->count; i++) {
		const struct ry_member *a = evidence->members[i - 1], *b = evidence->members[i];
		if (a->has_snapshot && b->has_snapshot && a->job == b->job && a->host == b->host)
			pairs[count++] = (struct neighbours){ i - 1, i, b->pid - a->pid };
	}
	qsort(pairs, count, sizeof(*pairs), closest_first);
	RY_EACH_IN (pair, pairs, count)
		join(groups, pair->first, pair->second);
	free(pairs);
}

static void join_by_name(const struct ry_evidence *evidence, struct group *groups)
{
	size_t runs[MOST_RUNS], count = 0;
	RY_EACH_OF (member, evidence->members, evidence->count) {
		if (!member->has_snapshot)
			continue;
		if (count && evidence->members[*runs]->job != member->job)
			count = 0;
		size_t run = 0;
		while (run < count && !join(groups, runs[run], member->index))
			run++;
		if (run == count && count < MOST_RUNS)
			runs[count++] = member->index;
	}
}

size_t *ry_evidence_find_runs(struct ry_evidence *evidence)
{
	struct group *groups = ry_zeroed(evidence->count, sizeof(*groups));
	size_t *runs = ry_zeroed(evidence->count, sizeof(*runs));
	qsort(evidence->members, evidence->count, sizeof(void *), by_job);
	for (size_t i = 0; i < evidence->count; i++)
		evidence->members[i]->index = groups[i].parent = i;
	join_by_contacts(evidence, groups);
	join_on_hosts(evidence, groups);
	join_by_name(evidence, groups);
	for (size_t i = 0; i < evidence->count; i++) {
		runs[i] = root_of(groups, i);
		json_decref(groups[i].ranks);
	}
	free(groups);
	return runs;
}
