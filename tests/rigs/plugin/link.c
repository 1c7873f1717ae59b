/* Opens connections, and sends and checks messages over them. */
#include "rigs/plugin/link.h"

#include <string.h>

#include "rigs/plugin/gpu.h"
#include "rigs/plugin/payload.h"
#include "rigs/plugin/peer.h"

#define MOMENT_SECONDS 0.02

static const size_t each_kind[] = { 0, RY_SMALL, RY_LARGE };

struct ry_parcel ry_nth(int index, size_t size)
{
	return (struct ry_parcel){ .offset = ry_room_for(index, size), .size = size };
}

size_t ry_room_for(int count, size_t size)
{
	return RY_GUARD + (size_t)count * (size + RY_GUARD);
}

struct ry_end ry_end_of(void *comm, bool sends, size_t bytes)
{
	unsigned char *memory =
		ry_gpu_is_for(sends)
			? ry_blank_map_on(sends ? RY_SENDERS_GPU : RY_RECEIVERS_GPU, bytes)
			: ry_blank_map(bytes);
	return (struct ry_end){ comm, sends, memory, bytes, ry_region_open(comm, memory, bytes) };
}

void *ry_listener_open(void *context, int device, void *handle)
{
	void *listener = NULL;
	RY_OK(ry_net_listen(&ry_plugin, context, device, handle, &listener));
	RY_EXPECT(listener, "listen gave no listener");
	return listener;
}

struct ry_end ry_end_open(void *context, int line, bool sends, size_t bytes)
{
	char handle[RY_NCCL_HANDLE_BYTES] = { 0 };
	void *comm = NULL;
	if (sends) {
		ry_hear(line, handle, sizeof(handle));
		RY_AWAIT((comm = ry_try_connect(context, 0, handle)));
	} else {
		void *listener = ry_listener_open(context, 0, handle);
		ry_tell(line, handle, sizeof(handle));
		RY_AWAIT((comm = ry_try_accept(listener)));
		RY_OK(ry_plugin.table.close_listen(listener));
	}
	return ry_end_of(comm, sends, bytes);
}

void ry_end_close_comm(const struct ry_end *end)
{
	if (end->sends)
		RY_OK(ry_plugin.table.close_send(end->comm));
	else
		RY_OK(ry_plugin.table.close_recv(end->comm));
}

void ry_end_close(const struct ry_end *end)
{
	RY_OK(ry_plugin.table.dereg_mr(end->comm, end->region));
	ry_blank_unmap(end->memory, end->bytes);
	ry_end_close_comm(end);
}

struct ry_connection ry_connection_join(void *sending, int device, void *handle, void *listener,
					size_t bytes)
{
	void *send = NULL, *receive = NULL;
	RY_AWAIT((send = send ? send : ry_try_connect(sending, device, handle),
		  receive = receive ? receive : ry_try_accept(listener), send && receive));
	RY_OK(ry_plugin.table.close_listen(listener));
	return (struct ry_connection){ ry_end_of(send, true, bytes),
				       ry_end_of(receive, false, bytes) };
}

struct ry_connection ry_connection_open(void *sending, void *receiving, size_t bytes)
{
	char handle[RY_NCCL_HANDLE_BYTES] = { 0 };
	void *listener = ry_listener_open(receiving, 0, handle);
	return ry_connection_join(sending, 0, handle, listener, bytes);
}

void ry_connection_close(const struct ry_connection *link)
{
	ry_end_close(&link->sender);
	ry_end_close(&link->receiver);
}

struct ry_pair ry_pair_open(int abi, size_t bytes)
{
	ry_load(abi);
	struct ry_pair pair = { .sending = ry_communicator_open() };
	pair.receiving = abi >= 11 ? ry_communicator_open() : NULL; /* Earlier, init comes once. */
	pair.link = ry_connection_open(pair.sending, pair.receiving, bytes);
	return pair;
}

void ry_pair_close(const struct ry_pair *pair)
{
	ry_connection_close(&pair->link);
	ry_communicator_close(pair->sending);
	ry_communicator_close(pair->receiving);
	ry_unload();
}

static uint64_t id_of(struct ry_parcel message)
{
	uint64_t state = message.offset << 32 | message.size;
	return ry_draw(&state) ^ ((uint64_t)message.tag << 32 | (uint32_t)message.serial);
}

void *ry_try_post(const struct ry_end *end, struct ry_parcel message)
{
	void *data = end->memory + message.offset, *region = end->region;
	if (!end->sends)
		return ry_try_receive(end->comm, 1, &data, &message.size, &message.tag, &region);
	ry_payload_write(data, message.size, id_of(message));
	return ry_try_send(end->comm, data, message.size, message.tag, region);
}

ry_nccl_result ry_post_result(const struct ry_end *end, struct ry_parcel message, void **request)
{
	void *data = end->memory + message.offset, *region = end->region;
	*request = NULL;
	if (!end->sends)
		return ry_net_irecv(&ry_plugin, end->comm, 1, &data, &message.size, &message.tag,
				    &region, request);
	ry_payload_write(data, message.size, id_of(message));
	return ry_net_isend(&ry_plugin, end->comm, data, message.size, message.tag, region,
			    request);
}

void *ry_post(const struct ry_end *end, struct ry_parcel message)
{
	void *request = NULL;
	RY_AWAIT((request = ry_try_post(end, message)));
	return request;
}

ry_nccl_result ry_flush_arrivals(const struct ry_end *end, int count,
				 const struct ry_parcel *messages)
{
	if (end->sends || !ry_is_on_gpu(end->memory))
		return RY_NCCL_SUCCESS;
	void *data[RY_NET_MAX_GROUP], *regions[RY_NET_MAX_GROUP];
	int sizes[RY_NET_MAX_GROUP];
	for (int i = 0; i < count; i++) {
		data[i] = end->memory + messages[i].offset;
		sizes[i] = (int)messages[i].size;
		regions[i] = end->region;
	}
	return ry_flush_and_wait(end->comm, count, data, sizes, regions);
}

void ry_retire(const struct ry_end *end, struct ry_parcel message, int size)
{
	RY_EXPECT(size == (int)message.size, "a %s of %zu bytes was reported as %d",
		  end->sends ? "send" : "receive", message.size, size);
	unsigned char *data = end->memory + message.offset;
	ry_payload_expect(data, message.size, id_of(message));
	memset(ry_visible(data), end->sends ? RY_SCRIBBLE : RY_BLANK, message.size);
	if (end->sends)
		return;
	ry_blank_expect(data - RY_GUARD, RY_GUARD, "the memory before a message");
	ry_blank_expect(data + message.size, RY_GUARD, "the memory after a message");
}

bool ry_try_finish(const struct ry_end *end, struct ry_parcel message, void **request)
{
	int sizes[2] = { RY_STALE_INT, RY_STALE_INT };
	if (*request && ry_is_done(*request, sizes)) {
		RY_EXPECT(sizes[1] == RY_STALE_INT, "test wrote more than one int for one message");
		RY_OK(ry_flush_arrivals(end, 1, &message));
		ry_retire(end, message, sizes[0]);
		*request = NULL;
	}
	return !*request;
}

void ry_finish(const struct ry_end *end, struct ry_parcel message, void *request)
{
	RY_AWAIT(ry_try_finish(end, message, &request));
}

void ry_finish_both(const struct ry_connection *link, struct ry_parcel message, void *send,
		    void *receive)
{
	RY_AWAIT((ry_try_finish(&link->sender, message, &send),
		  ry_try_finish(&link->receiver, message, &receive) && !send));
}

void ry_transfer(const struct ry_connection *link, struct ry_parcel message)
{
	void *receive = ry_post(&link->receiver, message);
	ry_finish_both(link, message, ry_post(&link->sender, message), receive);
}

void ry_transfer_each_kind(const struct ry_connection *link)
{
	for (int i = 0; i < RY_COUNT(each_kind); i++)
		ry_transfer(link, ry_nth(0, each_kind[i]));
}

void ry_pass_each_kind(const struct ry_end *end)
{
	for (int i = 0; i < RY_COUNT(each_kind); i++)
		ry_finish(end, ry_nth(0, each_kind[i]), ry_post(end, ry_nth(0, each_kind[i])));
}

ry_nccl_result ry_connect_failure(void *context, void *handle)
{
	void *comm = NULL;
	ry_nccl_result result;
	RY_AWAIT((result = ry_net_connect(&ry_plugin, context, 0, handle, &comm)) || comm);
	RY_EXPECT(!comm, "connect gave a comm, with %s", ry_net_result_name(result));
	return result;
}

void ry_expect_pending(void *request)
{
	for (double start = ry_seconds(); ry_seconds() - start < MOMENT_SECONDS; ry_nap(100e-6))
		RY_EXPECT(!ry_is_done(request, NULL), "a request was done too early");
}
