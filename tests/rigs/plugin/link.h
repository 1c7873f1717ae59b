/* link.h: connections with a registered buffer at each end, and checked messages over them. */
#pragma once

#include "rigs/plugin/library.h"

/* Sizes on either side of every eager limit that the settings allow. */
#define RY_SMALL ((size_t)100)
#define RY_LARGE (RY_MIB + 1)

/* Unwritten bytes expected on each side of a message. */
#define RY_GUARD ((size_t)64)

struct ry_end {
	void *comm;
	bool sends;
	unsigned char *memory;
	size_t bytes;
	void *region;
};

struct ry_connection {
	struct ry_end sender, receiver;
};

/* Two communicators of this process, and a link from one to the other. */
struct ry_pair {
	void *sending, *receiving;
	struct ry_connection link;
};

/* A message has the same place in the buffers of both ends. Its contents follow from its fields. */
struct ry_parcel {
	size_t offset;
	size_t size;
	int tag;
	int serial;
};

/* The `index`-th of a row of equal messages, and the bytes that `count` of them need. */
struct ry_parcel ry_nth(int index, size_t size);
size_t ry_room_for(int count, size_t size);

/* Gives a comm its buffer. */
struct ry_end ry_end_of(void *comm, bool sends, size_t bytes);
/* Makes this process's end of a connection, with the handle passing over `line`. */
struct ry_end ry_end_open(void *context, int line, bool sends, size_t bytes);
void ry_end_close_comm(const struct ry_end *end);
/* In NCCL's order: deregister, free, close. */
void ry_end_close(const struct ry_end *end);

void *ry_listener_open(void *context, int device, void *handle);
/* Alternates connect and accept, then closes the listener. */
struct ry_connection ry_connection_join(void *sending, int device, void *handle, void *listener,
					size_t bytes);
struct ry_connection ry_connection_open(void *sending, void *receiving, size_t bytes);
void ry_connection_close(const struct ry_connection *link);

/* Loads the library too. */
struct ry_pair ry_pair_open(int abi, size_t bytes);
void ry_pair_close(const struct ry_pair *pair);

/* isend or irecv, as suits the end. The first may be declined; the second insists. */
void *ry_try_post(const struct ry_end *end, struct ry_parcel message);
void *ry_post(const struct ry_end *end, struct ry_parcel message);
/* The first of those, where it may fail. */
ry_nccl_result ry_post_result(const struct ry_end *end, struct ry_parcel message, void **request);

/* Flushes the messages of one receive, if they are on a GPU. */
ry_nccl_result ry_flush_arrivals(const struct ry_end *end, int count,
				 const struct ry_parcel *messages);
/* Checks a message that test reported done with `size`, then scribbles on it or blanks it. */
void ry_retire(const struct ry_end *end, struct ry_parcel message, int size);
/* Tests once, and retires the message if it is done. `*request` is then NULL. */
bool ry_try_finish(const struct ry_end *end, struct ry_parcel message, void **request);
void ry_finish(const struct ry_end *end, struct ry_parcel message, void *request);
void ry_finish_both(const struct ry_connection *link, struct ry_parcel message, void *send,
		    void *receive);

void ry_transfer(const struct ry_connection *link, struct ry_parcel message);
/* An empty, a small and a large message. The buffers need ry_room_for(1, RY_LARGE). */
void ry_transfer_each_kind(const struct ry_connection *link);
/* This process's half of the same. */
void ry_pass_each_kind(const struct ry_end *end);

/* Repeats connect until it fails. */
ry_nccl_result ry_connect_failure(void *context, void *handle);
/* Tests for a moment a request that must stay unfinished. */
void ry_expect_pending(void *request);
