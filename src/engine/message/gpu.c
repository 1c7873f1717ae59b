/* What GPU buffers need beyond writes, both by loopback reads: a way in for eager data, and flushes
 * that make what has arrived visible to the GPU. */
#include "base/log.h"
#include "engine/message/private.h"

/* The receives are for flushes. Each buffer of any receive may be read on every rail. */
#define RESERVATIONS(messages) \
	(const struct ry_reservation[]){ { &(messages)->receives, RY_MAX_RECEIVES }, \
					 { &(messages)->gpu_reads, \
					   RY_MAX_SENDS * (size_t)2 * \
						   (messages)->core->config.rail_count } }, \
		2

int ry_gpu_reads_open(struct ry_receive_comm *receiver)
{
	struct ry_messages *messages = receiver->comm.messages;
	if (!ry_core_traits(messages->core)->self_read)
		return 0;
	int error = ry_bulk_prepare_loopback(messages->bulk);
	if (error || receiver->reads_gpu)
		return error;
	error = ry_reserve_all(RESERVATIONS(messages));
	receiver->reads_gpu = !error;
	return error;
}

static void free_read(struct ry_receive_comm *receiver, struct ry_gpu_read *read)
{
	if (read->message) {
		ry_list_unlink(&read->unstaged_link);
		ry_unexpected_free(receiver, read->message);
	} else {
		ry_loopback_finish(receiver->comm.messages->bulk, &read->loopback);
	}
	ry_list_unlink(&read->link);
	ry_pool_give(&receiver->comm.messages->gpu_reads, read);
}

static void stage_copies(struct ry_messages *messages)
{
	RY_LIST_EACH (read, &messages->unstaged, struct ry_gpu_read, unstaged_link) {
		struct ry_buffer *buffer = read->buffer;
		struct ry_receive_comm *receiver = ry_receiver_of(buffer);
		char *staged = ry_bulk_take_staging(messages->bulk);
		if (!staged)
			return;
		ry_list_unlink(&read->unstaged_link);
		ry_unexpected_copy(read->message, staged);
		ry_unexpected_free(receiver, read->message);
		read->message = NULL;
		ry_replies_return_credit(receiver, buffer->match.tag, buffer->size);
		ry_loopback_copy(messages->bulk, &read->loopback, staged, buffer->region,
				 buffer->data, buffer->size);
	}
}

void ry_gpu_reads_cancel(struct ry_receive_comm *receiver)
{
	RY_LIST_EACH (read, &receiver->gpu_reads, struct ry_gpu_read, link) {
		if (read->message)
			free_read(receiver, read);
		else
			ry_loopback_cancel(receiver->comm.messages->bulk, &read->loopback);
	}
}

void ry_gpu_reads_close(struct ry_receive_comm *receiver)
{
	if (!receiver->reads_gpu)
		return;
	RY_LIST_EACH (read, &receiver->gpu_reads, struct ry_gpu_read, link)
		free_read(receiver, read);
	ry_unreserve_all(RESERVATIONS(receiver->comm.messages));
	stage_copies(receiver->comm.messages);
}

static struct ry_gpu_read *new_read(struct ry_buffer *buffer, struct ry_unexpected *message)
{
	struct ry_receive_comm *receiver = ry_receiver_of(buffer);
	RY_ASSERT(receiver->reads_gpu);
	struct ry_gpu_read *read = ry_pool_take(&receiver->comm.messages->gpu_reads);
	read->buffer = buffer;
	read->message = message;
	ry_list_append(&receiver->gpu_reads, &read->link);
	return read;
}

void ry_gpu_copy_eager(struct ry_buffer *buffer, struct ry_unexpected *message)
{
	struct ry_messages *messages = ry_receiver_of(buffer)->comm.messages;
	ry_cts_withdraw(buffer);
	buffer->gpu_reads = 1;
	messages->core->counters->eager_copies_to_gpu++;
	ry_list_append(&messages->unstaged, &new_read(buffer, message)->unstaged_link);
	stage_copies(messages);
}

void ry_gpu_flush_buffer(struct ry_buffer *buffer, uint8_t rails)
{
	const struct ry_comm *comm = &ry_receiver_of(buffer)->comm;
	rails = ry_bulk_flush_rails(comm->peer, rails);
	buffer->gpu_reads = __builtin_popcount(rails);
	comm->core->counters->flushes++;
	RY_EACH_BIT (rail, rails)
		ry_loopback_flush(comm->messages->bulk, &new_read(buffer, NULL)->loopback, rail,
				  buffer->region, buffer->data, buffer->size);
}

void ry_gpu_on_loopback(struct ry_loopback *loopback)
{
	struct ry_gpu_read *read = RY_OWNER(loopback, struct ry_gpu_read, loopback);
	struct ry_buffer *buffer = read->buffer;
	struct ry_receive_comm *receiver = ry_receiver_of(buffer);
	if (loopback->state == RY_LOOPBACK_FAILED)
		ry_comm_fail(&receiver->comm, (struct ry_fault){ .kind = RY_FAULT_LOOPBACK });
	if (loopback->staged)
		receiver->unflushed_rails |= loopback->rails;
	free_read(receiver, read);
	if (!--buffer->gpu_reads && !receiver->comm.fault.kind)
		ry_buffer_finish(buffer);
	stage_copies(receiver->comm.messages);
}

static int gpu_of(const struct ry_region *region)
{
	return ry_region_memory(region)->device;
}

static bool covers_gpu(struct ry_receive *flush, int gpu)
{
	RY_EACH_BUFFER (buffer, flush)
		if (gpu_of(buffer->region) == gpu)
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
		if (sizes[i] <= 0 || !ry_region_on_gpu(region) || covers_gpu(flush, gpu_of(region)))
			continue;
		struct ry_buffer *buffer = &flush->buffers[flush->count++];
		*buffer = (struct ry_buffer){
			.receive = flush,
			.data = data[i],
			.region = ry_region_use(region),
			.size = (uint32_t)sizes[i],
			.state = RY_BUFFER_LOCAL,
		};
		ry_list_init(&buffer->cts_link);
	}
}

/* NCCL 2.18 and 2.19 name another receive's buffer, so the address says nothing about the rails.
 * This flush reads on all that have written since the last one. It also repeats the last one, if
 * that may have had this receive's writes in its care and has not finished them. */
static uint8_t rails_to_flush(struct ry_receive_comm *receiver, struct ry_receive *flush)
{
	RY_EACH_BUFFER (buffer, flush) {
		int gpu = gpu_of(buffer->region);
		receiver->several_gpus |=
			receiver->flushed_gpu >= 0 && receiver->flushed_gpu != gpu;
		receiver->flushed_gpu = gpu;
	}
	uint8_t rails = receiver->unflushed_rails;
	if (!rails || receiver->flushes || receiver->several_gpus)
		rails |= receiver->flushed_rails;
	receiver->unflushed_rails = 0;
	receiver->flushed_rails = rails;
	return rails ? rails : UINT8_MAX;
}

static struct ry_request *start_flush(struct ry_receive_comm *receiver, int count,
				      void *const *data, const int *sizes, void *const *regions)
{
	struct ry_messages *messages = receiver->comm.messages;
	struct ry_receive *flush = ry_pool_take(&messages->receives);
	pick_buffers(flush, count, data, sizes, regions);
	if (!flush->count) {
		ry_pool_give(&messages->receives, flush);
		return NULL;
	}
	flush->is_flush = true;
	flush->unfilled = flush->count;
	ry_request_begin(&receiver->comm, &flush->request, false);
	uint8_t rails = rails_to_flush(receiver, flush);
	receiver->flushes++;
	RY_EACH_BUFFER (buffer, flush)
		ry_gpu_flush_buffer(buffer, rails);
	return &flush->request;
}

static int check_flush(struct ry_comm *comm, int count, void *const *data, const int *sizes,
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
			error = ry_comm_check_buffer(comm, regions[i], data[i], (size_t)sizes[i]);
	return error;
}

int ry_flush_post(struct ry_comm *comm, int count, void *const *data, const int *sizes,
		  void *const *regions, struct ry_request **out)
{
	int error = check_flush(comm, count, data, sizes, regions);
	if (error || comm->fault.kind)
		return error ? error : ry_comm_error(comm);
	if (ry_receiver(comm)->reads_gpu)
		*out = start_flush(ry_receiver(comm), count, data, sizes, regions);
	return 0;
}
