#include "sim/flow.h"

#include "base/numbers.h"
#include "base/system.h"
#include "sim/world.h"

#include <stdlib.h>
#include <string.h>

#define POISON 0xee
#define SHUFFLE_SPAN 100

static size_t pick_size(size_t largest)
{
	switch (sim_below(6)) {
	case 0:
		return sim_below(2);
	case 1:
		return sim_below(200);
	case 2:
		return ry_min(RY_BIT(7 + sim_below(8)) + sim_below(3) - 1, largest);
	default:
		return sim_below(largest + 1);
	}
}

static void write_script(struct sim_flow *flow, size_t largest)
{
	int tags[4] = { 0, -1, 8, (int)sim_below(INT32_MAX) };
	unsigned tag_count = 1 + sim_below(4), widest = 1 + sim_below(RY_MAX_GROUP), left = 0;
	for (unsigned i = 0; i < flow->count; i++, left--) {
		struct sim_message *message = &flow->messages[i];
		if (!left)
			left = message->group_size = ry_min(1 + sim_below(widest), flow->count - i);
		message->tag = tags[sim_below(tag_count)];
		message->size = pick_size(largest);
		message->capacity = message->size + sim_below(2) * sim_below(100);
		message->offset = flow->bytes;
		flow->bytes += message->capacity + 1;
	}
	/* Within each span one tag runs ahead of the others. */
	unsigned *next = flow->send_order;
	for (unsigned first = 0; first < flow->count; first += SHUFFLE_SPAN) {
		int leader = sim_chance(500) ? tags[sim_below(tag_count)] : 12345;
		for (int leading = 1; leading >= 0; leading--)
			for (unsigned i = first; i < ry_min(first + SHUFFLE_SPAN, flow->count); i++)
				if ((flow->messages[i].tag == leader) == leading)
					*next++ = i;
	}
}

static const char *content(const struct sim_flow *flow, const struct sim_message *message)
{
	static char noise[1 << 17];
	for (uint32_t i = 0, x = 1; !noise[sizeof(noise) - 1] && i < sizeof(noise); i++)
		noise[i] = (char)((x = x * 1664525 + 1013904223) >> 24 | 1);
	return noise + (flow->bytes + (size_t)(message - flow->messages) * 61) % 50021;
}

void sim_flow_start(struct sim_flow *flow, struct ry_engine *from, struct ry_engine *to,
		    unsigned messages, size_t largest)
{
	*flow = (struct sim_flow){ .sender.engine = from,
				   .receiver.engine = to,
				   .count = messages };
	flow->messages = calloc(messages, sizeof(*flow->messages));
	flow->send_order = calloc(messages, sizeof(*flow->send_order));
	SIM_REQUIRE(flow->messages && flow->send_order);
	write_script(flow, largest);
	flow->sender.memory = malloc(flow->bytes);
	flow->receiver.memory = malloc(flow->bytes);
	SIM_REQUIRE(flow->sender.memory && flow->receiver.memory);
	memset(flow->receiver.memory, POISON, flow->bytes);
	flow->sender.on_gpu = sim.has_gpu && sim_chance(400);
	flow->receiver.on_gpu = sim.has_gpu && sim_chance(700);
	flow->receiver.error = ry_listen(to, NULL, flow->handle, &flow->listener);
	flow->sender.over = flow->receiver.over = flow->receiver.error;
}

/* In NCCL's order: deregister, free the memory, close. */
void sim_flow_abort(struct sim_flow *flow, struct sim_side *side)
{
	bool sending = side == &flow->sender;
	if (side->region)
		ry_deregister(side->comm, side->region);
	for (unsigned i = 0; i < flow->count; i++)
		*(sending ? &flow->messages[i].lent_to_sender
			  : &flow->messages[i].lent_to_receiver) = false;
	if (side->comm && sim_chance(500))
		ry_sleep(RY_MS);
	if (side->comm)
		ry_comm_close(side->comm);
	if (!sending && flow->listener) {
		ry_listener_close(flow->listener);
		flow->listener = NULL;
	}
	side->comm = NULL;
	side->region = NULL;
	side->over = true;
}

/* The pointer that the engine gets. */
static char *lend(const struct sim_side *side, size_t offset)
{
	return (char *)((uintptr_t)(side->memory + offset) | (side->on_gpu ? SIM_GPU_BIT : 0));
}

static int set_up(struct sim_flow *flow, struct sim_side *side)
{
	int error = side == &flow->sender
			    ? ry_connect(side->engine, NULL, flow->handle, &side->comm)
			    : ry_accept(flow->listener, &side->comm);
	if (error || !side->comm)
		return error;
	if (side == &flow->receiver) {
		ry_listener_close(flow->listener);
		flow->listener = NULL;
	}
	struct ry_memory memory = { .start = lend(side, 0),
				    .length = flow->bytes,
				    .kind = side->on_gpu ? RY_MEMORY_GPU : RY_MEMORY_HOST };
	return ry_register(side->comm, &memory, &side->region);
}

static int post_send(struct sim_flow *flow)
{
	struct sim_side *side = &flow->sender;
	struct sim_message *message = &flow->messages[flow->send_order[side->posted]];
	memcpy(side->memory + message->offset, content(flow, message), message->size);
	int error = ry_send(side->comm, lend(side, message->offset), message->size, message->tag,
			    side->region, &message->send);
	message->lent_to_sender = message->send;
	side->posted += message->lent_to_sender;
	return error;
}

static int test_send(struct sim_flow *flow)
{
	struct sim_side *side = &flow->sender;
	struct sim_message *message = &flow->messages[flow->send_order[side->finished]];
	int done, size;
	int error = ry_test(message->send, &done, &size);
	if (done) {
		SIM_REQUIRE(!error && (size_t)size == message->size);
		message->lent_to_sender = false;
		memset(side->memory + message->offset, 0, message->size);
		side->finished++;
	}
	return error;
}

static int post_receive(struct sim_flow *flow)
{
	struct sim_side *side = &flow->receiver;
	struct sim_message *group = &flow->messages[side->posted];
	void *data[RY_MAX_GROUP], *regions[RY_MAX_GROUP];
	size_t sizes[RY_MAX_GROUP];
	int tags[RY_MAX_GROUP];
	for (unsigned i = 0; i < group->group_size; i++) {
		data[i] = lend(side, group[i].offset);
		regions[i] = side->region;
		sizes[i] = group[i].capacity;
		tags[i] = group[i].tag;
	}
	int error = ry_receive(side->comm, (int)group->group_size, data, sizes, tags, regions,
			       &group->receive);
	for (unsigned i = 0; group->receive && i < group->group_size; i++, side->posted++)
		group[i].lent_to_receiver = true;
	return error;
}

static int start_flush(struct sim_side *side, const struct sim_message *group, const int *sizes)
{
	void *data[RY_MAX_GROUP], *regions[RY_MAX_GROUP];
	size_t bytes = 0;
	for (unsigned i = 0; i < group->group_size; i++) {
		data[i] = lend(side, group[i].offset);
		regions[i] = side->region;
		bytes += group[i].size;
	}
	int error =
		ry_flush(side->comm, (int)group->group_size, data, sizes, regions, &side->flush);
	SIM_REQUIRE(error || !side->flush == !(bytes && side->on_gpu));
	return error;
}

static void take_back(struct sim_flow *flow, struct sim_message *group)
{
	struct sim_side *side = &flow->receiver;
	for (unsigned i = 0; i < group->group_size; i++, side->finished++) {
		const char *data = side->memory + group[i].offset;
		SIM_REQUIRE(memcmp(data, content(flow, &group[i]), group[i].size) == 0);
		for (size_t at = group[i].size; at <= group[i].capacity; at++)
			SIM_REQUIRE((unsigned char)data[at] == POISON);
		group[i].lent_to_receiver = false;
	}
}

static int test_receive(struct sim_flow *flow)
{
	struct sim_side *side = &flow->receiver;
	struct sim_message *group = &flow->messages[side->finished];
	int done, sizes[RY_MAX_GROUP];
	int error = side->flush ? ry_test(side->flush, &done, NULL)
				: ry_test(group->receive, &done, sizes);
	if (!done)
		return error;
	SIM_REQUIRE(!error);
	if (side->flush) {
		side->flush = NULL;
	} else {
		for (unsigned i = 0; i < group->group_size; i++)
			SIM_REQUIRE((size_t)sizes[i] == group[i].size);
		if (sim.may_flush && sim_chance(300))
			error = start_flush(side, group, sizes);
	}
	if (!side->flush)
		take_back(flow, group);
	return error;
}

static void step_side(struct sim_flow *flow, struct sim_side *side)
{
	bool sending = side == &flow->sender;
	if (side->over || sim.now < side->asleep_until)
		return;
	if (sim_chance(2))
		side->asleep_until = sim.now + sim_below(30 * RY_MS);
	if (!side->comm)
		side->error = set_up(flow, side);
	else if (side->posted < flow->count && (side->posted == side->finished || sim_chance(500)))
		side->error = sending ? post_send(flow) : post_receive(flow);
	else
		side->error = sending ? test_send(flow) : test_receive(flow);
	bool gives_up = side->comm && side->abort_after && !--side->abort_after;
	if (side->error || gives_up || side->finished == flow->count)
		sim_flow_abort(flow, side);
}

void sim_flow_step(struct sim_flow *flow)
{
	for (uint64_t calls = sim_below(6); calls; calls--)
		step_side(flow, &flow->sender);
	for (uint64_t calls = sim_below(6); calls; calls--)
		step_side(flow, &flow->receiver);
}

void sim_flow_free(struct sim_flow *flow)
{
	free(flow->messages);
	free(flow->send_order);
	free(flow->sender.memory);
	free(flow->receiver.memory);
}

bool sim_flow_check_access(const struct sim_flow *flow, const void *start, size_t length,
			   bool receiving)
{
	const struct sim_side *side = receiving ? &flow->receiver : &flow->sender;
	size_t offset = (uintptr_t)start - (uintptr_t)side->memory;
	if (offset >= flow->bytes)
		return false;
	const struct sim_message *message = flow->messages;
	while (offset > message->offset + message->capacity)
		message++;
	SIM_REQUIRE(receiving ? message->lent_to_receiver : message->lent_to_sender);
	SIM_REQUIRE(offset + length <= message->offset + message->size);
	SIM_REQUIRE((offset - message->offset) % RY_CHUNK_ALIGNMENT == 0);
	return true;
}
