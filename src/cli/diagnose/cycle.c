/* Finds processes that wait only for each other, in time linear in the waits. */
#include <stdlib.h>

#include "cli/diagnose/verdict.h"

#define UNSEEN SIZE_MAX

struct vertex {
	size_t *edges[2], counts[2]; /* to those that it waits for; from those that wait for it */
	size_t from;		     /* in the latest search */
};

enum direction {
	FORWARDS,
	BACKWARDS,
};

struct graph {
	struct vertex *vertices;
	size_t *queue, count;
};

/* Marks what the start reaches, breadth first. Returns how many are new; the queue lists them. */
static size_t search(const struct graph *graph, size_t start, enum direction direction)
{
	size_t count = 0;
	if (graph->vertices[start].from == UNSEEN)
		graph->vertices[start].from = graph->queue[count++] = start;
	for (size_t next = 0; next < count; next++) {
		const struct vertex *vertex = &graph->vertices[graph->queue[next]];
		RY_EACH_IN (edge, vertex->edges[direction], vertex->counts[direction]) {
			if (graph->vertices[*edge].from == UNSEEN) {
				graph->vertices[*edge].from = graph->queue[next];
				graph->queue[count++] = *edge;
			}
		}
	}
	return count;
}

static void forget(const struct graph *graph)
{
	RY_EACH_IN (vertex, graph->vertices, graph->count)
		vertex->from = UNSEEN;
}

/* Returns how many of the roots are left: one in each set that no wait leads out of. */
static size_t find_closed_sets(const struct graph *graph, const bool *stuck, size_t *roots)
{
	size_t count = 0, kept = 0;
	forget(graph);
	for (size_t i = 0; i < graph->count; i++)
		if (!stuck[i] || !graph->vertices[i].counts[FORWARDS])
			search(graph, i, BACKWARDS);
	for (size_t i = 0; i < graph->count; i++)
		if (search(graph, i, BACKWARDS))
			roots[count++] = i;
	/* A root leads to no earlier one, so it is in such a set unless it leads to a later one. */
	forget(graph);
	for (size_t i = count; i--;)
		if (!search(graph, roots[i], BACKWARDS))
			roots[i] = UNSEEN;
	for (size_t i = 0; i < count; i++)
		if (roots[i] != UNSEEN)
			roots[kept++] = roots[i];
	return kept;
}

static size_t degree(const struct vertex *vertex)
{
	return vertex->counts[FORWARDS] + vertex->counts[BACKWARDS];
}

/* The shortest through the member of the set that has most waits to and from it. */
static struct ry_cycle shortest_cycle(const struct graph *graph, const struct ry_job *job,
				      size_t root)
{
	forget(graph);
	struct ry_cycle cycle = { .set_size = search(graph, root, FORWARDS) };
	RY_EACH_IN (each, graph->queue, cycle.set_size)
		if (degree(&graph->vertices[*each]) > degree(&graph->vertices[root]))
			root = *each;
	forget(graph);
	size_t count = search(graph, root, BACKWARDS), first = UNSEEN;
	const struct vertex *start = &graph->vertices[root];
	for (size_t i = 0; i < count && first == UNSEEN; i++) {
		const struct vertex *vertex = &graph->vertices[graph->queue[i]];
		RY_EACH_IN (edge, vertex->edges[BACKWARDS], vertex->counts[BACKWARDS])
			if (&graph->vertices[*edge] == start)
				first = graph->queue[i];
	}
	cycle.members = ry_resize(NULL, cycle.set_size, sizeof(void *));
	cycle.members[cycle.count++] = job->members[root];
	for (size_t at = first; at != root; at = graph->vertices[at].from)
		cycle.members[cycle.count++] = job->members[at];
	return cycle;
}

struct ry_cycle ry_find_cycle(const struct ry_job *job, const bool *stuck)
{
	struct graph graph = { ry_zeroed(job->count, sizeof(struct vertex)),
			       ry_zeroed(job->count, sizeof(size_t)), job->count };
	RY_EACH_OF (member, job->members, job->count) {
		RY_EACH_IN (contact, member->contacts, member->contact_count) {
			struct vertex *from = &graph.vertices[member->index],
				      *to = &graph.vertices[contact->peer->index];
			if (!ry_is_stalled(contact) || from == to)
				continue;
			*RY_APPEND(from->edges[FORWARDS], from->counts[FORWARDS]) =
				contact->peer->index;
			*RY_APPEND(to->edges[BACKWARDS], to->counts[BACKWARDS]) = member->index;
		}
	}
	size_t *roots = ry_zeroed(job->count, sizeof(*roots)), smallest = UNSEEN, root = 0;
	size_t count = find_closed_sets(&graph, stuck, roots);
	forget(&graph);
	RY_EACH_IN (each, roots, count) {
		size_t size = search(&graph, *each, FORWARDS);
		if (size < smallest) {
			smallest = size;
			root = *each;
		}
	}
	struct ry_cycle cycle = count ? shortest_cycle(&graph, job, root) : (struct ry_cycle){ 0 };
	RY_EACH_IN (vertex, graph.vertices, graph.count) {
		free(vertex->edges[FORWARDS]);
		free(vertex->edges[BACKWARDS]);
	}
	free(graph.vertices);
	free(graph.queue);
	free(roots);
	return cycle;
}
