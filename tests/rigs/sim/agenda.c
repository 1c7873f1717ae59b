/* What happens next: a binary heap by time, in which ties keep their order. */
#include "rigs/sim/world.h"

#include <stdlib.h>

struct entry {
	uint64_t due, order;
	struct sim_event *event;
};

static struct entry *heap;
static size_t count, capacity;
static uint64_t scheduled;

static bool sooner(const struct entry *a, const struct entry *b)
{
	return a->due != b->due ? a->due < b->due : a->order < b->order;
}

void sim_schedule(struct sim_event *event, uint64_t due, void (*happen)(void *self))
{
	if (count == capacity) {
		capacity = 2 * capacity + 256;
		struct entry *larger = realloc(heap, capacity * sizeof(*heap));
		SIM_REQUIRE(larger);
		heap = larger;
	}
	event->happen = happen;
	struct entry added = { due, scheduled++, event };
	size_t at = count++;
	for (; at && sooner(&added, &heap[(at - 1) / 2]); at = (at - 1) / 2)
		heap[at] = heap[(at - 1) / 2];
	heap[at] = added;
}

static struct entry take_first(void)
{
	struct entry first = heap[0], last = heap[--count];
	size_t at = 0;
	for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
		child += child + 1 < count && sooner(&heap[child + 1], &heap[child]);
		if (!sooner(&heap[child], &last))
			break;
		heap[at] = heap[child];
	}
	heap[at] = last;
	return first;
}

void sim_pass(uint64_t time)
{
	uint64_t end = sim.now + time;
	while (count && heap[0].due <= end) {
		struct entry next = take_first();
		if (next.due > sim.now)
			sim.now = next.due;
		next.event->happen(next.event);
	}
	if (end > sim.now)
		sim.now = end;
}

void sim_agenda_clear(void)
{
	while (count)
		free(heap[--count].event);
}
