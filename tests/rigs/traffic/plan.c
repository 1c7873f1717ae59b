/* Draws the episodes of a connection from its seed. */
#include "rigs/traffic/plan.h"

#include <unistd.h>

#include "base/settings.h"
#include "rigs/plugin/payload.h"

#define LARGEST_THRESHOLD (2 * RY_MIB)
#define SPLIT_UNIT 128

static size_t thresholds[1024];
static int threshold_count;

static void list_range(size_t first, size_t last)
{
	for (size_t size = first; size <= last; size++)
		thresholds[threshold_count++] = size;
}

static void list_around(uint64_t size)
{
	if (size <= SPLIT_UNIT || size > LARGEST_THRESHOLD)
		return;
	list_range(size - 1, size + 1);
	list_range(size - SPLIT_UNIT, size - SPLIT_UNIT);
	list_range(size + SPLIT_UNIT, size + SPLIT_UNIT);
}

int ry_list_thresholds(void)
{
	/* Providers inject up to 16 to 256 bytes, or 4096, less a header whose size is private. */
	list_range(0, 260);
	list_range(4096 - SPLIT_UNIT, 4096);
	for (size_t size = 512; size <= LARGEST_THRESHOLD; size *= 2) {
		list_around(size);
		list_around(size / 4 * 3);
	}
	struct ry_settings settings;
	ry_settings_default(&settings);
	RY_EXPECT(!ry_settings_read(&settings, environ), "a setting is bad");
	list_around(settings.eager);
	list_around(settings.chunk);
	return threshold_count;
}

static int below(struct ry_script *plan, size_t limit)
{
	return (int)(ry_draw(&plan->random) % limit);
}

/* Each power of two up to 2^bits is about as likely as any other. */
static size_t up_to_bits(struct ry_script *plan, size_t bits)
{
	return (size_t)below(plan, ((size_t)1 << below(plan, bits + 1)) + 1);
}

static size_t draw_size(struct ry_script *plan, size_t bits)
{
	if (plan->style == RY_STYLE_THRESHOLDS)
		return thresholds[plan->next_threshold++ % threshold_count];
	size_t threshold = thresholds[below(plan, (size_t)threshold_count)];
	return threshold <= (size_t)1 << bits && !below(plan, 3) ? threshold
								 : up_to_bits(plan, bits);
}

static void draw_tags(struct ry_script *plan, int *tags, int count)
{
	static const unsigned firsts[] = { 0, 1, 255, INT_MAX, (unsigned)INT_MIN, UINT_MAX };
	/* Tags that differ only in high bits catch a plugin that keeps, or hashes, the low ones. */
	static const unsigned strides[] = { 1, 8, 1U << 8, 1U << 16, 1U << 28 };
	unsigned first = below(plan, 2) ? firsts[below(plan, RY_COUNT(firsts))]
					: (unsigned)ry_draw(&plan->random);
	unsigned stride = strides[below(plan, RY_COUNT(strides))];
	for (int i = 0; i < count; i++)
		tags[i] = (int)(first + (unsigned)i * stride);
}

static void draw_manner(struct ry_script *plan)
{
	static const int flow_counts[] = { 1, 1, 2, 3, RY_MAX_GROUP, RY_MAX_TAGS };
	static const int depths[] = { 1, 2, 4, 8, 8, RY_NCCL_MAX_REQUESTS, RY_NCCL_MAX_REQUESTS };
	struct ry_episode *episode = &plan->episode;
	bool deep = plan->style == RY_STYLE_FULL || plan->style == RY_STYLE_TINY;

	episode->flow_count = flow_counts[below(plan, RY_COUNT(flow_counts))];
	episode->send_depth = deep ? RY_NCCL_MAX_REQUESTS : depths[below(plan, RY_COUNT(depths))];
	episode->receive_depth =
		deep ? RY_NCCL_MAX_REQUESTS : depths[below(plan, RY_COUNT(depths))];
	episode->runaway = plan->style == RY_STYLE_RUNAWAY || !below(plan, 6);
	episode->late = (enum ry_traffic_role)below(plan, RY_NEITHER + 1);
	episode->silent = !below(plan, 3);
	if (plan->style == RY_STYLE_FULL) {
		episode->flow_count = RY_MAX_GROUP;
		episode->runaway = false;
		episode->late = episode->number % 2 ? RY_SENDER : RY_RECEIVER;
	}
	if (plan->style == RY_STYLE_RUNAWAY) {
		episode->flow_count = 2 + below(plan, 3);
		episode->send_depth = RY_NCCL_MAX_REQUESTS;
	}
	/* Otherwise tags that run ahead could take every request, and starve the oldest group. */
	if (episode->send_depth * episode->flow_count > RY_MAX_SENDS)
		episode->send_depth = RY_MAX_SENDS / episode->flow_count;
}

static bool add_message(struct ry_script *plan, int flow, int tag, size_t bits)
{
	struct ry_episode *episode = &plan->episode;
	size_t size = draw_size(plan, bits);
	size_t capacity = size + (below(plan, 2) ? up_to_bits(plan, bits) : 0);
	size_t offset = episode->bytes + (size_t)below(plan, RY_GUARD);
	if (offset + capacity + RY_GUARD > plan->buffer_bytes) {
		plan->next_threshold--; /* It opens the next episode. */
		return false;
	}
	episode->messages[episode->message_count++] = (struct ry_planned){
		.message = { offset, size, tag, below(plan, INT_MAX) },
		.capacity = capacity,
		.flow = flow,
	};
	episode->bytes = offset + capacity + RY_GUARD;
	return true;
}

/* False if the buffer ran out first. */
static bool add_group(struct ry_script *plan, const int *tags, size_t bits)
{
	struct ry_episode *episode = &plan->episode;
	int widest = episode->flow_count < RY_MAX_GROUP ? episode->flow_count : RY_MAX_GROUP;
	int width = plan->style == RY_STYLE_FULL ? widest : 1 + below(plan, (size_t)widest);
	int first = episode->message_count, added = 0;
	for (unsigned taken = 0; added < width;) {
		int flow = below(plan, (size_t)episode->flow_count);
		if (taken >> flow & 1)
			continue;
		if (!add_message(plan, flow, tags[flow], bits))
			break;
		taken |= 1U << flow;
		added++;
	}
	if (added)
		episode->group_start[++episode->group_count] = first + added;
	return added == width;
}

/* For each style: the most messages in an episode, and the sizes that its episodes may reach. */
static const struct {
	int most_messages;
	size_t size_bits[4];
} styles[] = {
	[RY_STYLE_THRESHOLDS] = { 48, { 0, 8, 12, 20 } },
	[RY_STYLE_MIXED] = { 96, { 8, 16, 19, 21 } },
	[RY_STYLE_FULL] = { 2 * RY_MAX_SENDS, { 6, 14, 16, 17 } },
	[RY_STYLE_RUNAWAY] = { RY_EPISODE_MESSAGES - RY_MAX_GROUP, { 0, 7, 14, 17 } },
	[RY_STYLE_TINY] = { RY_EPISODE_MESSAGES - RY_MAX_GROUP, { 3, 5, 7, 9 } },
};

bool ry_script_next(struct ry_script *plan)
{
	if (plan->messages_left <= 0)
		return false;
	struct ry_episode *episode = &plan->episode;
	episode->number++;
	episode->message_count = episode->group_count = 0;
	episode->bytes = RY_GUARD;
	draw_manner(plan);

	int tags[RY_MAX_TAGS] = { 0 };
	draw_tags(plan, tags, episode->flow_count);
	size_t bits = styles[plan->style].size_bits[below(plan, RY_COUNT(styles->size_bits))];
	int length = styles[plan->style].most_messages;
	if (plan->style == RY_STYLE_THRESHOLDS || plan->style == RY_STYLE_MIXED)
		length = 1 + below(plan, (size_t)length);
	while (episode->message_count < length && add_group(plan, tags, bits))
		continue;
	plan->messages_left -= episode->message_count;
	return true;
}
