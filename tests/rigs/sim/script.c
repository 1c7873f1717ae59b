/* What a flow will send, and which of its memory the network may touch. */
#include "base/numbers.h"
#include "rigs/sim/flow.h"

#include <limits.h>

#define SHUFFLE_SPAN 100

static size_t pick_size(size_t largest)
{
	switch (sim_below(6)) {
	case 0:
		return sim_below(2);
	case 1:
		return sim_below(200);
	case 2: {
		size_t power = RY_BIT(sim_between(7, 14));
		return ry_min(power + sim_below(3) - 1, largest);
	}
	default:
		return sim_below(largest + 1);
	}
}

static void make_room(struct sim_flow *flow, unsigned messages)
{
	*flow = (struct sim_flow){ .count = messages, .total = messages };
	flow->messages = sim_new(messages * sizeof(*flow->messages));
	flow->send_order = sim_new(messages * sizeof(*flow->send_order));
}

/* A byte between buffers shows an overrun. */
static void place(struct sim_flow *flow, struct sim_message *message, size_t size)
{
	message->size = size;
	message->capacity = size + (sim_chance(500) ? sim_below(100) : 0);
	message->offset = flow->bytes;
	flow->bytes += message->capacity + 1;
}

void sim_flow_script(struct sim_flow *flow, unsigned messages, size_t largest)
{
	make_room(flow, messages);
	int tags[4] = { 0, -1, 8, (int)sim_below(INT32_MAX) };
	unsigned tag_count = sim_between(1, 4), widest = sim_between(1, RY_MAX_GROUP), left = 0;
	for (unsigned i = 0; i < messages; i++, left--) {
		struct sim_message *message = &flow->messages[i];
		if (!left)
			left = message->group_size = ry_min(sim_between(1, widest), messages - i);
		message->tag = tags[sim_below(tag_count)];
		place(flow, message, pick_size(largest));
	}
	/* Within each span one tag runs ahead of the others. */
	unsigned *next = flow->send_order;
	for (unsigned first = 0; first < messages; first += SHUFFLE_SPAN) {
		int leader = sim_chance(500) ? tags[sim_below(tag_count)] : 12345;
		for (int leading = 1; leading >= 0; leading--)
			for (unsigned i = first; i < ry_min(first + SHUFFLE_SPAN, messages); i++)
				if ((flow->messages[i].tag == leader) == leading)
					*next++ = i;
	}
}

void sim_flow_stream(struct sim_flow *flow, unsigned depth, size_t smallest, size_t largest)
{
	make_room(flow, depth);
	flow->streams = true;
	flow->total = UINT_MAX;
	for (unsigned i = 0; i < depth; i++) {
		flow->send_order[i] = i;
		flow->messages[i].group_size = 1;
		place(flow, &flow->messages[i], sim_between(smallest, largest));
	}
}

void sim_flow_wind_down(struct sim_flow *flow)
{
	if (!flow->streams)
		return;
	flow->total = ry_max(flow->sender.posted, flow->receiver.posted) + 1;
	flow->gap = flow->next_send = 0;
}

static const struct sim_message *message_at(const struct sim_flow *flow, size_t offset)
{
	unsigned low = 0, high = flow->count;
	while (high - low > 1) {
		unsigned middle = (low + high) / 2;
		*(flow->messages[middle].offset <= offset ? &low : &high) = middle;
	}
	return &flow->messages[low];
}

bool sim_flow_check_access(const struct sim_flow *flow, const void *start, size_t length,
			   bool receiving)
{
	const struct sim_side *side = receiving ? &flow->receiver : &flow->sender;
	size_t offset = (uintptr_t)start - (uintptr_t)side->memory;
	if (offset >= flow->bytes)
		return false;
	const struct sim_message *message = message_at(flow, offset);
	if (!(receiving ? message->lent_to_receiver : message->lent_to_sender))
		sim_fail("the network touches a buffer of host%u whose %s is over",
			 side->host->index, receiving ? "receive" : "send");
	SIM_REQUIRE(offset + length <=
		    message->offset +
			    (sim_net.hostile && receiving ? message->capacity : message->size));
	SIM_REQUIRE((offset - message->offset) % RY_CHUNK_ALIGNMENT == 0);
	return true;
}
