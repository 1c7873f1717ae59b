/* Copies happen in order, each after a random delay, or when somebody waits for them. */
#include "rigs/sim/gpu.h"

#include "gpu/copier.h"
#include "gpu/gdrcopy.h"
#include "rigs/sim/world.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct copy {
	struct copy *next;
	char *to;
	const char *from; /* NULL for a store */
	size_t length;
	uint64_t value;
};

struct stream {
	struct copy *first, *last;
	uint64_t queued, done;
	struct engine_turn *turn; /* on the agenda, or NULL */
};

struct engine_turn {
	struct sim_event event;
	struct stream *stream; /* NULL once that is gone */
};

struct ry_copier {
	struct stream streams[RY_COPY_DIRECTIONS];
	void *memory;
};

struct sim_gpu_hooks sim_gpu;

static void run_one(struct stream *stream)
{
	struct copy *copy = stream->first;
	SIM_REQUIRE(copy);
	stream->first = copy->next;
	bool uploads = sim_behind(copy->to) != copy->to;
	sim_gpu.check_access(sim_behind(uploads ? copy->to : copy->from), copy->length, uploads);
	memcpy(sim_behind(copy->to), copy->from ? sim_behind(copy->from) : (char *)&copy->value,
	       copy->length);
	free(copy);
	stream->done++;
	if (uploads)
		sim_gpu.on_write();
}

static void take_turn(void *event)
{
	struct engine_turn *turn = event;
	if (turn->stream && turn->stream->done < turn->stream->queued) {
		run_one(turn->stream);
		sim_schedule(&turn->event, sim.now + sim_below(RY_MS / 2), take_turn);
		return;
	}
	if (turn->stream)
		turn->stream->turn = NULL;
	free(turn);
}

static void queue(struct stream *stream, struct copy wanted)
{
	struct copy *copy = sim_new(sizeof(*copy));
	*copy = wanted;
	*(stream->first ? &stream->last->next : &stream->first) = copy;
	stream->last = copy;
	stream->queued++;
	if (stream->turn)
		return;
	stream->turn = sim_new(sizeof(*stream->turn));
	stream->turn->stream = stream;
	sim_schedule(&stream->turn->event, sim.now + sim_below(2 * RY_MS), take_turn);
}

int ry_copier_open(int device, size_t bytes, struct ry_copier **out, void **memory)
{
	(void)device;
	if (sim_allocation_fails())
		return -ENOMEM;
	struct ry_copier *copier = *out = sim_new(sizeof(*copier));
	*memory = copier->memory = sim_new(bytes);
	return 0;
}

void ry_copier_close(struct ry_copier *copier)
{
	if (!copier)
		return;
	for (int i = 0; i < RY_COPY_DIRECTIONS; i++) {
		ry_copier_wait(copier, i);
		if (copier->streams[i].turn)
			copier->streams[i].turn->stream = NULL;
	}
	free(copier->memory);
	free(copier);
}

void ry_copier_copy(struct ry_copier *copier, enum ry_copy_direction direction, void *to,
		    const void *from, size_t length, bool may_join)
{
	(void)may_join;
	queue(&copier->streams[direction],
	      (struct copy){ .to = to, .from = from, .length = length });
}

void ry_copier_store(struct ry_copier *copier, void *word, uint64_t value, size_t length)
{
	queue(&copier->streams[RY_UPLOAD],
	      (struct copy){ .to = word, .length = length, .value = value });
}

int ry_copier_load(struct ry_copier *copier, void *const *words, uint64_t *values, unsigned count)
{
	ry_copier_wait(copier, RY_DOWNLOAD);
	for (unsigned i = 0; i < count; i++)
		memcpy(&values[i], sim_behind(words[i]), sizeof(*values));
	return 0;
}

uint64_t ry_copier_mark(struct ry_copier *copier, enum ry_copy_direction direction)
{
	return copier->streams[direction].queued + 1;
}

int ry_copier_has_passed(struct ry_copier *copier, enum ry_copy_direction direction, uint64_t mark)
{
	return copier->streams[direction].done + 1 >= mark;
}

int ry_copier_wait(struct ry_copier *copier, enum ry_copy_direction direction)
{
	struct stream *stream = &copier->streams[direction];
	while (stream->done < stream->queued)
		run_one(stream);
	return 0;
}

int ry_copier_error(struct ry_copier *copier)
{
	(void)copier;
	return 0;
}

int ry_gpu_map(void *start, size_t length, struct ry_gpu_mapping *mapping)
{
	*mapping = (struct ry_gpu_mapping){ .pages = sim_behind(start), .bytes = length };
	return 0;
}

void ry_gpu_unmap(struct ry_gpu_mapping *mapping)
{
	mapping->pages = NULL;
}

int ry_mapping_read(const struct ry_gpu_mapping *mapping, size_t offset, void *to, size_t length)
{
	SIM_REQUIRE(offset + length <= mapping->bytes);
	memcpy(to, mapping->pages + offset, length);
	return 0;
}

int ry_mapping_write(const struct ry_gpu_mapping *mapping, size_t offset, const void *from,
		     size_t length)
{
	SIM_REQUIRE(offset + length <= mapping->bytes);
	memcpy(mapping->pages + offset, from, length);
	sim_gpu.on_write();
	return 0;
}
