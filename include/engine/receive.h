/* receive.h: the receiving end of a comm: posted buffers, the messages that meet them, and grants.
 */
#pragma once

#include "engine/comm.h"
#include "proto/credit.h"
#include "proto/match.h"

enum ry_buffer_state {
	RY_BUFFER_UNMATCHED,
	RY_BUFFER_AWAITING_CHUNKS,
	RY_BUFFER_LOCAL, /* Nothing more is needed from the peer. */
};

struct ry_buffer {
	struct ry_tagged match; /* in the comm's unmatched buffers, until its message is known */
	struct ry_receive *receive;
	char *data;
	struct ry_region *region;
	uint32_t capacity, size;
	uint32_t slot; /* its name on the wire; 0 unless granted */
	enum ry_buffer_state state;
	bool retry_asked;
	uint8_t flush_reads;
	struct ry_list grant_link; /* while a grant record is owed for it */
	uint32_t position, epoch;
	uint64_t expected, arrived; /* a bit per chunk */
	struct ry_receive_tally tally;
};

/* A flush is one too. */
struct ry_receive {
	struct ry_request request;
	unsigned count, unfilled;
	bool is_flush;
	uint8_t rails_written;
	struct ry_buffer buffers[RY_MAX_GROUP];
};

/* A message as its record announced it. */
struct ry_message {
	int32_t tag;
	uint32_t size, position;
	uint32_t chunk_size; /* 0 if it came eagerly */
};

struct ry_receive_comm {
	struct ry_comm comm;
	struct ry_list unmatched;
	struct ry_list parked; /* the message buffer: messages that came before their receives */
	struct ry_list owed_grants;
	uint32_t read, told_read; /* positions */
	struct ry_credit returnable;
	unsigned parked_credit, parked_asks;
	bool carrying_bulk;
	struct ry_flush_notes *flush_notes; /* NULL until it has GPU memory */
	unsigned flushes;
	unsigned confirmation_count;
	uint32_t confirmations[RY_MAX_SENDS]; /* filled slots that the sender has doubts about */
};

static inline struct ry_receive_comm *ry_receiver(struct ry_comm *comm)
{
	return RY_OWNER(comm, struct ry_receive_comm, comm);
}

int ry_receive_open(struct ry_receive_comm *receiver);
void ry_receive_close(struct ry_receive_comm *receiver);
void ry_receive_retire(struct ry_request *request, int *sizes);
bool ry_receive_uses(const struct ry_request *request, const struct ry_region *region);
void ry_receive_release_buffers(struct ry_receive_comm *receiver);
void ry_buffer_finish(struct ry_buffer *buffer);
/* The message no longer takes up room here. */
void ry_receive_return_credit(struct ry_receive_comm *receiver, int32_t tag, uint32_t size);

void ry_receive_on_eager(struct ry_receive_comm *receiver, const struct ry_eager *eager);
void ry_receive_on_ask(struct ry_receive_comm *receiver, const struct ry_ask *ask);
/* Returns whether the unfinished receives can finish all the same. */
bool ry_receive_on_close(struct ry_receive_comm *receiver, bool orderly);
bool ry_receive_settle(struct ry_receive_comm *receiver);

/* Grants: from offering a buffer until its last chunk is in. */
void ry_grants_offer_ahead(struct ry_receive_comm *receiver);
void ry_grants_answer(struct ry_buffer *buffer, const struct ry_message *message);
void ry_grants_renew(struct ry_receive_comm *receiver);
void ry_grants_take_as_delivered(struct ry_buffer *buffer);
void ry_grants_withdraw(struct ry_buffer *buffer);
void ry_grants_on_arrival(struct ry_engine *engine, uint32_t immediate, unsigned rail);
void ry_grants_on_delivered(struct ry_receive_comm *receiver, const struct ry_delivered *notice);
void ry_grants_on_retry(struct ry_receive_comm *receiver, const struct ry_retry *retry);
bool ry_grants_settle(struct ry_receive_comm *receiver);

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is being declared. */
#define RY_EACH_BUFFER(buffer, receive) \
	for (struct ry_buffer *buffer = (receive)->buffers; \
	     (buffer) < (receive)->buffers + (receive)->count; (buffer)++)
/* NOLINTEND(bugprone-macro-parentheses) */
