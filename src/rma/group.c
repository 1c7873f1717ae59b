/* A group from its opening to its closing. */
#include "base/log.h"
#include "base/numbers.h"
#include "base/system.h"
#include "rma/private.h"

#include <stdlib.h>
#include <string.h>

#define CACHE_LINE 64

static int map_buffer(struct ry_rma_group *group)
{
	const struct ry_rma_config *config = &group->config;
	struct ry_memory *memory = &group->buffer.memory;
	size_t staged = ry_is_staged(group) ? config->piece_bytes : 0;
	group->buffer.group = group;
	group->parcel_bytes = ry_round_up(staged + RY_PARCEL_TRAILER, CACHE_LINE);
	memory->length =
		(size_t)2 * config->parcels * group->parcel_bytes + config->piece_bytes - staged;
	if (!staged)
		return (memory->start = ry_map_pages(memory->length)) ? 0 : ry_rma_explain_memory();
	int error = ry_copier_open(config->gpu, memory->length, &group->copier, &memory->start);
	if (error)
		RY_WARN("CUDA cannot pin %zu bytes for staging one-sided operations: %s.",
			memory->length, strerror(-error));
	return error;
}

static int make_parcels(struct ry_rma_group *group)
{
	unsigned count = 2 * group->config.parcels;
	group->parcels = ry_allocate(count * sizeof(struct ry_parcel));
	if (!group->parcels)
		return ry_rma_explain_memory();
	int error = map_buffer(group);
	for (unsigned i = 0; i < count && !error; i++) {
		struct ry_parcel *parcel = &group->parcels[i];
		parcel->bytes =
			(char *)group->buffer.memory.start + (size_t)i * group->parcel_bytes;
		ry_list_append(i < count / 2 ? &group->free_out : &group->free_in, &parcel->link);
	}
	return error;
}

int ry_rma_open(const struct ry_rma_config *config, void *handle, struct ry_rma_group **out)
{
	struct ry_rma_group *group = ry_allocate(sizeof(*group));
	if (!group)
		return ry_rma_explain_memory();
	group->config = *config;
	ry_list_init(&group->active);
	ry_list_init(&group->windows);
	ry_list_init(&group->closed_windows);
	ry_list_init(&group->free_out);
	ry_list_init(&group->free_in);
	ry_list_init(&group->uploading);
	ry_pool_init(&group->ops, sizeof(struct ry_rma_op));
	struct ry_anchor *anchor = &group->anchor;
	int error = ry_map_init(&group->windows_by_number) ? ry_rma_explain_memory()
							   : make_parcels(group);
	if (!error)
		error = ry_listen(config->engine, anchor, anchor->handle, &anchor->listener);
	if (!error)
		error = ry_hub_open(config->engine, group, handle, &group->hub);
	if (error)
		ry_rma_close(group);
	else
		*out = group;
	return error;
}

int ry_rma_join(struct ry_rma_group *group, void *const *handles, unsigned ranks, unsigned rank)
{
	group->handles = ry_allocate(ranks * sizeof(*group->handles));
	group->peers = (struct ry_rma_peer **)ry_allocate(ranks * sizeof(struct ry_rma_peer *));
	if (!group->handles || !group->peers)
		return ry_rma_explain_memory();
	group->rank = rank;
	group->ranks = ranks;
	for (unsigned i = 0; i < ranks; i++) {
		memcpy(group->handles[i], handles[i], RY_HANDLE_BYTES);
		ry_hub_address(group->handles[i], ry_member_of(group, rank));
	}
	struct ry_rma_peer *next = ry_rma_wake_peer(group, rank + 1 < ranks ? rank + 1 : 0);
	if (!next)
		return -ENOMEM;
	next->out.has_news = true; /* which connects */
	return 0;
}

/* It waits for the previous rank too, whose connect would be refused after our close. */
bool ry_rma_has_joined(struct ry_rma_group *group)
{
	ry_lock(&group->lock);
	const struct ry_rma_peer *next = group->peers[(group->rank + 1) % group->ranks];
	const struct ry_rma_peer *previous =
		group->peers[(group->rank + group->ranks - 1) % group->ranks];
	bool joined = next->out.comm && previous && previous->in.comm;
	ry_unlock(&group->lock);
	return joined;
}

void ry_rma_abort(struct ry_rma_group *group)
{
	ry_lock(&group->lock);
	ry_rma_fail(group, -ECANCELED);
	ry_unlock(&group->lock);
}

void ry_rma_close(struct ry_rma_group *group)
{
	if (group->lacks_a_window || !ry_rma_is_idle(group))
		ry_rma_abort(group);
	ry_engine_evict(group->config.engine, group);
	RY_LIST_EACH (window, &group->windows, struct ry_window, link)
		ry_window_close(window);
	RY_LIST_EACH (window, &group->closed_windows, struct ry_window, link)
		free(window);
	ry_engine_evict(group->config.engine, &group->anchor);
	if (group->buffer.memory.start && !group->copier)
		ry_unmap_pages(group->buffer.memory.start, group->buffer.memory.length);
	ry_copier_close(group->copier);
	for (unsigned i = 0; i < group->ranks; i++)
		free(group->peers[i]);
	ry_pool_destroy(&group->ops);
	ry_map_destroy(&group->windows_by_number);
	free((void *)group->peers);
	free(group->handles);
	free(group->parcels);
	free(group);
}
