/* Posts and tests an episode's requests the way NCCL's progress thread would. */
#include "rigs/plugin/payload.h"
#include "rigs/traffic/stream.h"

static int in_flight(const struct ry_queue *queue)
{
	return (int)(queue->posted - queue->retired);
}

/* False if the post was declined. */
static bool enqueue(struct ry_queue *queue, void *request)
{
	if (!request)
		return false;
	unsigned slot = queue->posted++ % RY_NCCL_MAX_REQUESTS;
	queue->slots[slot].request = request;
	queue->slots[slot].index = queue->next++;
	return true;
}

static bool post_send(struct ry_stream *stream, const struct ry_end *end, int flow)
{
	const struct ry_episode *episode = &stream->plan.episode;
	struct ry_queue *queue = &stream->queues[flow];
	while (queue->next < episode->message_count && episode->messages[queue->next].flow != flow)
		queue->next++;
	return queue->next < episode->message_count && in_flight(queue) < episode->send_depth &&
	       enqueue(queue, ry_try_post(end, episode->messages[queue->next].message));
}

static bool retire_send(struct ry_stream *stream, const struct ry_end *end, int flow)
{
	struct ry_queue *queue = &stream->queues[flow];
	unsigned slot = queue->retired % RY_NCCL_MAX_REQUESTS;
	const struct ry_planned *oldest = &stream->plan.episode.messages[queue->slots[slot].index];
	if (!in_flight(queue) || !ry_try_finish(end, oldest->message, &queue->slots[slot].request))
		return false;
	queue->retired++;
	stream->messages_done++;
	return true;
}

/* Posting comes first, so that the queues really fill. */
bool ry_move_sends(struct ry_stream *stream, const struct ry_end *end)
{
	int flows = stream->others_held ? 1 : stream->plan.episode.flow_count;
	int first = (int)(ry_draw(&stream->order) % (unsigned)flows);
	for (int i = 0; i < flows; i++)
		if (post_send(stream, end, (first + i) % flows))
			return true;
	bool moved = false;
	for (int flow = 0; flow < flows; flow++)
		moved |= retire_send(stream, end, flow);
	return moved;
}

static const struct ry_planned *group_of(const struct ry_episode *episode, int group, int *count)
{
	*count = episode->group_start[group + 1] - episode->group_start[group];
	return &episode->messages[episode->group_start[group]];
}

static bool post_receive(struct ry_stream *stream, const struct ry_end *end)
{
	const struct ry_episode *episode = &stream->plan.episode;
	struct ry_queue *queue = stream->queues;
	if (queue->next == episode->group_count || in_flight(queue) == episode->receive_depth)
		return false;
	void *data[RY_MAX_GROUP], *regions[RY_MAX_GROUP];
	size_t sizes[RY_MAX_GROUP];
	int tags[RY_MAX_GROUP], count;
	const struct ry_planned *group = group_of(episode, queue->next, &count);
	for (int i = 0; i < count; i++) {
		data[i] = end->memory + group[i].message.offset;
		sizes[i] = group[i].capacity;
		tags[i] = group[i].message.tag;
		regions[i] = end->region;
	}
	return enqueue(queue, ry_try_receive(end->comm, count, data, sizes, tags, regions));
}

static bool retire_receive(struct ry_stream *stream, const struct ry_end *end)
{
	struct ry_queue *queue = stream->queues;
	unsigned slot = queue->retired % RY_NCCL_MAX_REQUESTS;
	int sizes[RY_MAX_GROUP + 1], count;
	for (int i = 0; i < RY_COUNT(sizes); i++)
		sizes[i] = RY_STALE_INT;
	if (!in_flight(queue) || !ry_is_done(queue->slots[slot].request, sizes))
		return false;

	const struct ry_planned *group =
		group_of(&stream->plan.episode, queue->slots[slot].index, &count);
	RY_EXPECT(sizes[count] == RY_STALE_INT, "test wrote more than %d sizes", count);
	struct ry_parcel messages[RY_MAX_GROUP];
	for (int i = 0; i < count; i++)
		messages[i] = group[i].message;
	RY_OK(ry_flush_arrivals(end, count, messages));
	for (int i = 0; i < count; i++)
		ry_retire(end, messages[i], sizes[i]);
	queue->retired++;
	stream->messages_done += count;
	return true;
}

bool ry_move_receives(struct ry_stream *stream, const struct ry_end *end)
{
	return post_receive(stream, end) || retire_receive(stream, end);
}
