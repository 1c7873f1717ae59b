/* Posts, paces and checks the messages of a flow. */
#include "reliability/flow.h"

#include "rigs/plugin/payload.h"

#define LARGEST (512 * RY_KIB)
#define LARGEST_EAGER (4 * RY_KIB)
/* Each place lies blank for a while between messages, so that a late write has time to show. */
#define PLACES (2 * RY_FLOW_WINDOW)
/* More than two shaped rails carry, and little enough to leave the CPU idle. */
#define BYTES_PER_SECOND 30e6

static struct ry_parcel message_of(const struct ry_flow *flow, long number)
{
	uint64_t state = (uint64_t)number;
	bool bulk = flow->mix == RY_MIX_BOTH ? ry_draw(&state) % 2 : flow->mix == RY_MIX_BULK;
	struct ry_parcel message = ry_nth((int)(number % PLACES), LARGEST);
	message.size =
		bulk ? LARGEST - ry_draw(&state) % (LARGEST / 2) : ry_draw(&state) % LARGEST_EAGER;
	message.serial = (int)number;
	return message;
}

void ry_flow_start(struct ry_flow *flow, void *comm, bool sends, enum ry_mix mix)
{
	flow->end = ry_end_of(comm, sends, ry_room_for(PLACES, LARGEST));
	flow->mix = mix;
	flow->finished_at = ry_seconds();
}

static ry_nccl_result post(struct ry_flow *flow)
{
	double now = ry_seconds();
	if (flow->posted >= flow->limit || flow->posted - flow->finished == RY_FLOW_WINDOW ||
	    now < flow->next_send_at)
		return RY_NCCL_SUCCESS;
	struct ry_parcel message = message_of(flow, flow->posted);
	if (!flow->end.sends)
		ry_blank_expect(flow->end.memory + message.offset,
				flow->mix == RY_MIX_EAGER ? LARGEST_EAGER : LARGEST,
				"a buffer whose receive was done");
	void **request = &flow->requests[flow->posted % RY_FLOW_WINDOW];
	ry_nccl_result result = ry_post_result(&flow->end, message, request);
	if (result || !*request)
		return result;
	flow->posted++;
	if (flow->end.sends)
		flow->next_send_at = now + (double)message.size / BYTES_PER_SECOND;
	return RY_NCCL_SUCCESS;
}

void ry_flow_note_finish(struct ry_flow *flow)
{
	double now = ry_seconds(), gap = now - flow->finished_at;
	if (gap > flow->longest_gap)
		flow->longest_gap = gap;
	flow->finished_at = now;
	flow->finished++;
}

ry_nccl_result ry_flow_step(struct ry_flow *flow)
{
	ry_nccl_result result = post(flow);
	int size = 0;
	while (!result && flow->finished < flow->posted &&
	       ry_has_ended(flow->requests[flow->finished % RY_FLOW_WINDOW], &size, &result) &&
	       !result) {
		struct ry_parcel message = message_of(flow, flow->finished);
		result = ry_flush_arrivals(&flow->end, 1, &message);
		if (result)
			break;
		ry_retire(&flow->end, message, size);
		ry_flow_note_finish(flow);
	}
	return result;
}

ry_nccl_result ry_flow_try_again(const struct ry_flow *flow)
{
	void *request = NULL;
	ry_nccl_result result;
	RY_AWAIT((result = ry_post_result(&flow->end, message_of(flow, flow->posted), &request)) ||
		 request);
	return result ? result : ry_outcome(request, NULL);
}
