/* Makes received data visible to the GPU, with a read on each rail that wrote some of it. */
#include "base/log.h"
#include "engine/fetch.h"
#include "engine/region.h"

#include <errno.h>

void ry_flush_note(struct ry_receive_comm *receiver, const struct ry_receive *receive)
{
	struct ry_flush_notes *notes = receiver->flush_notes;
	unsigned at = notes->next++ % RY_MAX_RECEIVES;
	notes->recent[at].data = receive->buffers[0].data;
	notes->recent[at].rails = receive->rails_written;
}

static uint8_t rails_that_wrote(const struct ry_receive_comm *receiver, const void *data)
{
	const struct ry_flush_notes *notes = receiver->flush_notes;
	for (unsigned age = 1; age <= RY_MAX_RECEIVES; age++) {
		unsigned at = (notes->next - age) % RY_MAX_RECEIVES;
		if (notes->recent[at].data == data && notes->recent[at].rails)
			return notes->recent[at].rails;
	}
	return UINT8_MAX;
}

static bool covers_device(struct ry_receive *flush, int device)
{
	RY_EACH_BUFFER (buffer, flush)
		if (buffer->region->memory.device == device)
			return true;
	return false;
}

/* One buffer on each GPU stands for all that were written to it. */
static void pick_buffers(struct ry_receive *flush, int count, void *const *data, const int *sizes,
			 void *const *regions)
{
	flush->count = 0;
	for (int i = 0; i < count; i++) {
		struct ry_region *region = regions[i];
		if (sizes[i] <= 0 || !ry_region_on_gpu(region) ||
		    covers_device(flush, region->memory.device))
			continue;
		struct ry_buffer *buffer = &flush->buffers[flush->count++];
		*buffer = (struct ry_buffer){
			.receive = flush,
			.data = data[i],
			.region = ry_region_use(region),
			.size = (uint32_t)sizes[i],
			.state = RY_BUFFER_LOCAL,
		};
		ry_list_init(&buffer->grant_link);
	}
}

static struct ry_request *start_flush(struct ry_receive_comm *receiver, int count,
				      void *const *data, const int *sizes, void *const *regions)
{
	struct ry_engine *engine = receiver->comm.engine;
	struct ry_receive *flush = ry_pool_take(&engine->receives);
	pick_buffers(flush, count, data, sizes, regions);
	if (!flush->count) {
		ry_pool_give(&engine->receives, flush);
		return NULL;
	}
	flush->is_flush = true;
	flush->unfilled = flush->count;
	ry_request_begin(&receiver->comm, &flush->request, false);
	receiver->flushes++;
	uint8_t rails = rails_that_wrote(receiver, data[0]);
	RY_EACH_BUFFER (buffer, flush)
		ry_fetch_flush(buffer, rails);
	return &flush->request;
}

static int check_arguments(struct ry_comm *comm, int count, void *const *data, const int *sizes,
			   void *const *regions)
{
	if (comm->sends || count < 1 || count > RY_MAX_GROUP || !regions) {
		RY_WARN("cannot flush: that takes a receiving comm and 1 to %d registered buffers.",
			RY_MAX_GROUP);
		return -EDOM;
	}
	/* Declining is not possible: NCCL would take that for "flushed". */
	if (ry_receiver(comm)->flushes == RY_MAX_RECEIVES) {
		RY_WARN("cannot flush: %d flushes are already in flight.", RY_MAX_RECEIVES);
		return -EDOM;
	}
	int error = 0;
	for (int i = 0; i < count && !error; i++)
		if (sizes[i] > 0)
			error = ry_region_check(comm, regions[i], data[i], (size_t)sizes[i]);
	return error;
}

int ry_flush(struct ry_comm *comm, int count, void *const *data, const int *sizes,
	     void *const *regions, struct ry_request **out)
{
	*out = NULL;
	ry_lock(&comm->engine->lock);
	int error = check_arguments(comm, count, data, sizes, regions);
	if (!error && comm->fault.kind)
		error = ry_fault_report(comm);
	else if (!error && ry_receiver(comm)->flush_notes)
		*out = start_flush(ry_receiver(comm), count, data, sizes, regions);
	ry_unlock(&comm->engine->lock);
	return error;
}
