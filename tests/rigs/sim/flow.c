/* Makes the calls of one connection, and checks every byte that it receives. */
#include "rigs/sim/flow.h"

#include "base/numbers.h"

#include <stdlib.h>
#include <string.h>

#define POISON 0xee

static const char *content(const struct sim_flow *flow, unsigned number)
{
	static char noise[1 << 17];
	for (uint32_t i = 0, x = 1; !noise[sizeof(noise) - 1] && i < sizeof(noise); i++)
		noise[i] = (char)((x = x * 1664525 + 1013904223) >> 24 | 1);
	return noise + (flow->bytes + (size_t)number * 61) % 50021;
}

static void prepare(const struct sim_flow *flow, struct sim_side *side, struct sim_host *host,
		    unsigned gpu_chance)
{
	side->host = host;
	side->memory = malloc(flow->bytes);
	SIM_REQUIRE(side->memory);
	side->on_gpu = sim_traits.gpu_memory && sim_chance(gpu_chance);
	side->moved_at = sim.now;
}

void sim_flow_start(struct sim_flow *flow, struct sim_host *from, struct sim_host *to)
{
	prepare(flow, &flow->sender, from, 400);
	prepare(flow, &flow->receiver, to, 700);
	sim_caller = to;
	flow->receiver.error = ry_listen(to->engine, NULL, flow->handle, &flow->listener);
	flow->sender.over = flow->receiver.over = flow->receiver.error;
}

static void end_loans(struct sim_flow *flow, const struct sim_side *side)
{
	for (struct sim_message *message = flow->messages; message < flow->messages + flow->count;
	     message++)
		*(side == &flow->sender ? &message->lent_to_sender : &message->lent_to_receiver) =
			false;
}

void sim_flow_forget(struct sim_flow *flow, struct sim_side *side)
{
	end_loans(flow, side);
	if (side == &flow->receiver)
		flow->listener = NULL;
	side->comm = NULL;
	side->region = NULL;
	side->over = true;
	side->ended_at = sim.now;
}

/* In NCCL's order: deregister, free the memory, close. None of it may wait. */
void sim_flow_abort(struct sim_flow *flow, struct sim_side *side)
{
	uint64_t began = sim.now, pause = side->comm && sim_chance(500) ? RY_MS : 0;
	sim_caller = side->host;
	sim_totals.aborts += side->posted != side->finished;
	if (side->region)
		ry_deregister(side->comm, side->region);
	end_loans(flow, side);
	sim_pass(pause);
	if (side->comm)
		ry_comm_close(side->comm);
	if (side == &flow->receiver && flow->listener)
		ry_listener_close(flow->listener);
	SIM_REQUIRE(sim.now == began + pause);
	sim_flow_forget(flow, side);
}

/* The pointer that the engine gets. */
static char *lend(const struct sim_side *side, size_t offset)
{
	return (char *)((uintptr_t)(side->memory + offset) | (side->on_gpu ? SIM_GPU_BIT : 0));
}

static int register_memory(const struct sim_flow *flow, const struct sim_side *side,
			   struct ry_comm *comm, struct ry_region **region)
{
	struct ry_memory memory = { .start = lend(side, 0),
				    .length = flow->bytes,
				    .kind = side->on_gpu ? RY_MEMORY_GPU : RY_MEMORY_HOST };
	return ry_register(comm, &memory, region);
}

/* A failure leaves both comms as they were. */
void sim_flow_share(const struct sim_flow *flow, const struct sim_side *side,
		    const struct sim_side *other)
{
	struct ry_region *region;
	sim_caller = side->host;
	(void)register_memory(flow, side, other->comm, &region);
}

static int set_up(struct sim_flow *flow, struct sim_side *side)
{
	int error = side == &flow->sender
			    ? ry_connect(side->host->engine, NULL, flow->handle, &side->comm)
			    : ry_accept(flow->listener, &side->comm);
	if (error || !side->comm)
		return error;
	if (side == &flow->receiver) {
		ry_listener_close(flow->listener);
		flow->listener = NULL;
	}
	side->may_share = !flow->streams && sim_chance(300);
	return register_memory(flow, side, side->comm, &side->region);
}

static int post_send(struct sim_flow *flow)
{
	struct sim_side *side = &flow->sender;
	unsigned turn = side->posted % flow->count, index = flow->send_order[turn];
	struct sim_message *message = &flow->messages[index];
	if (!sim_net.weightless)
		memcpy(side->memory + message->offset, content(flow, side->posted - turn + index),
		       message->size);
	int error = ry_send(side->comm, lend(side, message->offset), message->size, message->tag,
			    side->region, &message->send);
	message->lent_to_sender = message->send;
	if (message->send) {
		side->posted++;
		flow->next_send = sim.now + flow->gap;
	}
	return error;
}

static int test_send(struct sim_flow *flow)
{
	struct sim_side *side = &flow->sender;
	struct sim_message *message =
		&flow->messages[flow->send_order[side->finished % flow->count]];
	int done, size;
	int error = ry_test(message->send, &done, &size);
	if (done) {
		SIM_REQUIRE(!error && (size_t)size == message->size);
		message->lent_to_sender = false;
		if (!sim_net.weightless)
			memset(side->memory + message->offset, 0, message->size);
		side->finished++;
	}
	return error;
}

static int post_receive(struct sim_flow *flow)
{
	struct sim_side *side = &flow->receiver;
	struct sim_message *group = &flow->messages[side->posted % flow->count];
	void *data[RY_MAX_GROUP], *regions[RY_MAX_GROUP];
	size_t sizes[RY_MAX_GROUP];
	int tags[RY_MAX_GROUP];
	for (unsigned i = 0; i < group->group_size; i++) {
		data[i] = lend(side, group[i].offset);
		regions[i] = side->region;
		sizes[i] = group[i].capacity;
		tags[i] = group[i].tag;
		if (!sim_net.weightless)
			memset(side->memory + group[i].offset, POISON, group[i].capacity + 1);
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
		bytes += (size_t)sizes[i];
	}
	int error =
		ry_flush(side->comm, (int)group->group_size, data, sizes, regions, &side->flush);
	SIM_REQUIRE(error || !side->flush == !(bytes && side->on_gpu));
	return error;
}

static void check_content(const struct sim_flow *flow, const struct sim_message *message)
{
	const struct sim_side *side = &flow->receiver;
	const char *data = side->memory + message->offset;
	if (memcmp(data, content(flow, side->finished), message->size) != 0)
		sim_fail("message %u to host%u has wrong bytes", side->finished, side->host->index);
	for (size_t at = message->size; at <= message->capacity; at++)
		SIM_REQUIRE((unsigned char)data[at] == POISON);
	sim_totals.messages++;
}

static int test_receive(struct sim_flow *flow)
{
	struct sim_side *side = &flow->receiver;
	struct sim_message *group = &flow->messages[side->finished % flow->count];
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
			if (sim_net.hostile ? (size_t)sizes[i] > group[i].capacity
					    : (size_t)sizes[i] != group[i].size)
				sim_fail("a message of %zu bytes to host%u arrives with %d",
					 group[i].size, side->host->index, sizes[i]);
		if (sim_traits.self_read && sim_chance(300))
			error = start_flush(side, group, sizes);
	}
	for (unsigned i = 0; !side->flush && i < group->group_size; i++, side->finished++) {
		if (!sim_net.weightless && !sim_net.hostile)
			check_content(flow, &group[i]);
		group[i].lent_to_receiver = false;
	}
	return error;
}

static bool may_post(const struct sim_flow *flow, const struct sim_side *side)
{
	return side->posted < flow->total && side->posted - side->finished < flow->count &&
	       (side == &flow->receiver || sim.now >= flow->next_send);
}

static unsigned progress_of(const struct sim_side *side)
{
	return side->posted + side->finished + (side->comm != NULL) + 2 * side->over;
}

/* Makes one call, if there is any to make. Returns whether it got anywhere. */
static bool call(struct sim_flow *flow, struct sim_side *side, bool rather_post)
{
	bool sending = side == &flow->sender, pending = side->posted != side->finished;
	if (side->over || sim.now < side->asleep_until || side->host->state != SIM_RUNNING)
		return false;
	unsigned before = progress_of(side);
	sim_caller = side->host;
	if (!side->comm)
		side->error = set_up(flow, side);
	else if (may_post(flow, side) && (rather_post || !pending))
		side->error = sending ? post_send(flow) : post_receive(flow);
	else if (pending)
		side->error = sending ? test_send(flow) : test_receive(flow);
	bool gives_up = side->comm && side->abort_after && !--side->abort_after;
	if (side->error)
		SIM_TRACE("host%u gets error %d", side->host->index, side->error);
	if (side->error || gives_up || (side->finished == flow->total && !flow->lingers))
		sim_flow_abort(flow, side);
	return progress_of(side) != before;
}

static void call_at_random(struct sim_flow *flow, struct sim_side *side)
{
	if (sim_chance(5))
		side->asleep_until = ry_max(side->asleep_until, sim.now + sim_below(30 * RY_MS));
	for (uint64_t calls = sim_below(6); calls; calls--)
		call(flow, side, sim_chance(500));
}

/* A side stalls until its first message, and while one that is due does not finish there. */
static void call_steadily(struct sim_flow *flow, struct sim_side *side)
{
	unsigned finished = side->finished;
	bool waited = !finished || flow->sender.posted > finished ||
		      (side == &flow->sender && may_post(flow, side));
	while (side->posted != side->finished && call(flow, side, false))
		;
	while ((!side->comm || may_post(flow, side)) && call(flow, side, true))
		;
	if (waited)
		flow->longest_stall = ry_max(flow->longest_stall, sim.now - side->moved_at);
	if (!waited || side->finished != finished)
		side->moved_at = sim.now;
}

bool sim_flow_step(struct sim_flow *flow)
{
	unsigned before = progress_of(&flow->sender) + progress_of(&flow->receiver);
	void (*step)(struct sim_flow *, struct sim_side *) =
		flow->streams ? call_steadily : call_at_random;
	if (!flow->sender.over)
		step(flow, &flow->sender);
	if (!flow->receiver.over)
		step(flow, &flow->receiver);
	return progress_of(&flow->sender) + progress_of(&flow->receiver) != before;
}

void sim_flow_free(struct sim_flow *flow)
{
	free(flow->messages);
	free(flow->send_order);
	free(flow->sender.memory);
	free(flow->receiver.memory);
}
