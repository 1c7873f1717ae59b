/* private.h: the state of the message part, and what its files offer each other. */
#pragma once

#include "base/pool.h"
#include "base/system.h"
#include "base/table.h"
#include "engine/message.h"
#include "proto/credit.h"
#include "proto/match.h"

#include <limits.h>

struct ry_messages {
	struct ry_core *core;
	struct ry_links *links;
	struct ry_bulk *bulk;
	struct ry_table comms;
	struct ry_pool sends, receives, clearances, unexpected, blocks, gpu_reads;
	bool batch_grew;	/* since a batched send was last tested */
	bool aborted;		/* A comm ended with work in flight, and none has opened since. */
	bool abort_is_reported; /* Nothing has opened since. */
	bool shared;		/* They have served more than one communicator. */
	const void *last_owner;
	uint64_t warned_of_accept_at, long_wait_at, withdrawal_tried_at, untold_since;
	struct ry_map listeners_by_token, connects_by_token;
	struct ry_list listeners, user_comms;
	atomic_uint handles;	    /* how many those are, for reading without the lock */
	struct ry_list untold;	    /* comms whose requests have failed, unknown to their user */
	struct ry_list unstaged;    /* copies to a GPU that wait for staging room */
	struct ry_list holding_cts; /* receiving comms whose CTS records may be waiting for more */
};

struct ry_message_peer {
	struct ry_list comms;
	struct ry_list pending; /* those with records to add */
};

/* Why a comm failed. Any thread may find the fault; NCCL's thread reports it, once. */
enum ry_fault_kind {
	RY_FAULT_NONE,
	RY_FAULT_OVERSIZE, /* details: bytes sent, bytes posted, tag */
	RY_FAULT_PEER_OVERSIZE,
	RY_FAULT_PEER_CLOSED,
	RY_FAULT_PEER_ABORTED,
	RY_FAULT_NO_LISTENER,
	RY_FAULT_PEER_FULL,
	RY_FAULT_CONFLICT,
	RY_FAULT_PEER_LOST,  /* details: the link's event */
	RY_FAULT_BAD_RECORD, /* details: its type */
	RY_FAULT_LANES_LOST, /* details: errno */
	RY_FAULT_LOOPBACK,
	RY_FAULT_ABORTED,
	RY_FAULT_LEAVING,
};

struct ry_fault {
	enum ry_fault_kind kind;
	bool reported;
	int64_t details[3];
};

enum ry_handshake {
	RY_HANDSHAKE_PENDING, /* Our connect or accept record has yet to be added. */
	RY_HANDSHAKE_SENT,    /* A connect awaits its answer. */
	RY_HANDSHAKE_DONE,
	RY_HANDSHAKE_REFUSED, /* by either end */
};

enum ry_comm_state {
	RY_COMM_OPEN,
	RY_COMM_CLOSING, /* Nothing more will come from us, and the peer has yet to be told. */
	RY_COMM_CLOSED,
};

/* One end of a one-way connection. */
struct ry_comm {
	struct ry_core *core;
	struct ry_messages *messages;
	struct ry_peer *peer;
	uint32_t id, remote_id;
	bool sends;
	bool has_gpu_memory;
	uint8_t region_uses; /* enum ry_region_use: a region must allow one of these */
	enum ry_handshake handshake;
	enum ry_comm_state state;
	enum ry_close_kind close_kind;
	/* What the peer's close means for work that needs it; none while its end is open. */
	enum ry_fault_kind peer_close;
	struct ry_fault fault;
	unsigned requests, unfinished;
	struct ry_list unfinished_requests, finished_requests;
	struct ry_list pending_link, peer_link;
	struct ry_list user_link; /* Once its user has closed it, it lives on only to say so. */
	struct ry_list registrations;
	const void *owner;

	struct ry_listener *hub; /* that reports on it, or NULL */
	struct ry_list news_link;
	uint32_t member;
	enum ry_watch watch;
	bool close_needs_ack;
	struct ry_list untold_link;
};

struct ry_request {
	struct ry_list link; /* in the comm's unfinished or finished requests */
	struct ry_comm *comm;
	bool done;
	bool batched;	      /* an eager send that may share its packet with later ones */
	uint8_t tested_after; /* the engine's poll of that number; 0 until its first test */
	uint32_t packet;      /* that packet's number */
	uint64_t since;	      /* on the engine's clock, if it was not done at once */
};

/* Sending. */

/* A buffer of the receiver's, as its latest CTS described it. */
struct ry_clearance {
	struct ry_tagged match;
	uint32_t capacity;
	uint32_t direct_size; /* of the message that was written to it with no RTS, or 0 */
	bool prefers_write;
	struct ry_target target;
};

/* Unused, in use, unconfirmed, and awaiting their notices. */
#define RY_MAX_CLEARANCES (5 * RY_MAX_SENDS)

enum ry_retry_state {
	RY_RETRY_NONE,
	RY_RETRY_PENDING,
	RY_RETRY_ASKED,
};

struct ry_send {
	struct ry_request request;
	uint32_t size;
	/* The rest is for bulk. */
	uint32_t position;
	struct ry_tagged match; /* In the comm's unannounced sends, or in no list. `cts` is 0 once
				   it has one. */
	struct ry_region *region;
	struct ry_clearance *clearance;
	enum ry_retry_state retry;
	bool notify; /* The receiver cannot count on the immediates. */
	struct ry_transfer transfer;
};

struct ry_send_comm {
	struct ry_comm comm;
	uint32_t eager_limit;
	struct ry_credit spent;
	struct ry_list unused_clearances; /* for messages not yet sent */
	struct ry_list notices;		  /* those whose delivery we have yet to tell */
	/* Those of finished direct messages, whose sizes the receiver may yet have to be told. */
	struct ry_list unconfirmed;
	struct ry_list unannounced; /* sends that have neither started nor had their RTS added */
	unsigned clearances, direct_clearances;
	uint64_t next_cts;   /* the number of the next to come ahead */
	bool gets_cts_ahead; /* The receiver needs no RTS in order to send them. */
	bool amid_bulk; /* Set with either of its neighbours, and while a send is unannounced. */
	bool writes_preferred; /* by any CTS so far */
	uint64_t unfinished_bytes;
	bool has_retries;
	bool connecting; /* Its user has yet to collect it. */
	uint64_t connecting_since, connect_deadline;
	struct ry_map_node by_listener;
	struct ry_history history;
};

/* Receiving. */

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
	enum ry_buffer_state state;
	bool retry_asked;
	uint8_t gpu_reads;
	uint32_t position;
	struct ry_list cts_link; /* while a CTS for it has yet to be added */
	struct ry_slot slot;
};

/* A flush is one too. */
struct ry_receive {
	struct ry_request request;
	unsigned count, unfilled;
	bool is_flush;
	struct ry_buffer buffers[RY_MAX_GROUP];
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is being declared. */
#define RY_EACH_BUFFER(buffer, receive) \
	for (struct ry_buffer *buffer = (receive)->buffers; \
	     (buffer) < (receive)->buffers + (receive)->count; (buffer)++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* A message as its record announced it. */
struct ry_envelope {
	int32_t tag;
	uint32_t size, position;
	uint32_t chunk_size; /* 0 if it came eagerly */
};

struct ry_block {
	struct ry_block *next;
	char bytes[RY_CREDIT_UNIT];
};

/* A message that came before its receive. */
struct ry_unexpected {
	struct ry_tagged match;
	struct ry_envelope envelope;
	struct ry_block *blocks;
};

/* A copy of eager data into a GPU buffer, or a flush on one rail. */
struct ry_gpu_read {
	struct ry_list link, unstaged_link;
	struct ry_buffer *buffer;
	struct ry_unexpected *message; /* the eager data, until it is staged */
	struct ry_loopback loopback;
};

struct ry_receive_comm {
	struct ry_comm comm;
	struct ry_list unmatched, unexpected;
	struct ry_list pending_cts, holding_link;
	uint32_t read, told_read; /* positions */
	struct ry_credit returnable;
	unsigned unexpected_credit, unexpected_rts;
	uint64_t next_cts; /* the number of the next to go ahead */
	bool carrying_bulk;

	bool reads_gpu; /* It has GPU memory, and the NIC can reach that by loopback reads. */
	bool several_gpus;
	uint8_t unflushed_rails, flushed_rails; /* written since the last flush; read by it */
	int flushed_gpu;
	unsigned flushes;
	struct ry_list gpu_reads;

	unsigned confirmation_count;
	uint32_t confirmations[RY_MAX_SENDS]; /* filled slots that the sender has doubts about */
};

static inline struct ry_send_comm *ry_sender(struct ry_comm *comm)
{
	RY_ASSERT(comm->sends);
	return RY_OWNER(comm, struct ry_send_comm, comm);
}

static inline struct ry_receive_comm *ry_receiver(struct ry_comm *comm)
{
	RY_ASSERT(!comm->sends);
	return RY_OWNER(comm, struct ry_receive_comm, comm);
}

static inline struct ry_receive_comm *ry_receiver_of(const struct ry_buffer *buffer)
{
	return ry_receiver(buffer->receive->request.comm);
}

static inline bool ry_comm_has_user(const struct ry_comm *comm)
{
	return ry_list_linked(&comm->user_link);
}

/* comm.c: what both ends share: requests, pending records and failing. */

void ry_request_begin(struct ry_comm *comm, struct ry_request *request, bool done);
void ry_request_finish(struct ry_request *request);
void ry_comm_free_requests(struct ry_comm *comm, struct ry_pool *pool);
/* The comm has records to add: to the next packet, or to one of their own if urgent. */
void ry_comm_want_flush(struct ry_comm *comm, bool urgent);
void ry_comm_begin_closing(struct ry_comm *comm, enum ry_close_kind kind);
/* The first fault stays, and fails every unfinished and later request. Buffers are still in use. */
void ry_comm_fail(struct ry_comm *comm, struct ry_fault fault);
/* Tells its hub, if it has one, that the comm has failed or been closed. */
void ry_comm_stop_watching(struct ry_comm *comm);
void ry_comm_fail_as_closed(struct ry_comm *comm);
void ry_comm_reject(struct ry_comm *comm, const struct ry_record *record);
/* 0 if the comm may move these bytes with this region; else -EDOM, after a warning. */
int ry_comm_check_buffer(const struct ry_comm *comm, const struct ry_region *region,
			 const void *data, size_t size);

/* send.c: the sending end. */

int ry_send_open(struct ry_send_comm *sender);
void ry_send_close(struct ry_send_comm *sender);
void ry_send_retire(struct ry_request *request, int *sizes);
void ry_send_release_buffers(struct ry_send_comm *sender);
void ry_send_on_transfer(struct ry_transfer *transfer);
/* Returns whether the unfinished sends can finish all the same. */
bool ry_send_on_close(struct ry_send_comm *sender, bool orderly);
bool ry_send_add_pending(struct ry_send_comm *sender);
/* Gives a send the buffer that its CTS describes. */
void ry_send_clear(struct ry_send *send, struct ry_clearance *clearance);

/* clearance.c: what a sender knows of the receiver's buffers, from the receiver's records. */

void ry_send_on_record(struct ry_send_comm *sender, const struct ry_record *record);
void ry_clearance_drop(struct ry_send_comm *sender, struct ry_clearance *clearance);
bool ry_clearances_add_notices(struct ry_send_comm *sender);

/* unexpected.c: messages that came before their receives. */

#define RY_MAX_UNEXPECTED (RY_CREDIT_PER_COMM + RY_MAX_SENDS)

/* NULL if the sender has gone past its limits. `payload` is NULL for an RTS. */
struct ry_unexpected *ry_unexpected_keep(struct ry_receive_comm *receiver,
					 const struct ry_envelope *envelope,
					 const uint8_t *payload);
void ry_unexpected_copy(const struct ry_unexpected *message, char *destination);
void ry_unexpected_free(struct ry_receive_comm *receiver, struct ry_unexpected *message);

/* replies.c: what a receiver tells its sender: CTS records, confirmations and credit. */

void ry_cts_send(struct ry_buffer *buffer);
/* For every unmatched buffer that has had none, while the comm carries bulk messages or has GPU
 * memory. */
void ry_cts_send_ahead(struct ry_receive_comm *receiver);
/* After a buffer is filled, the sender may be running out of them. */
void ry_cts_review_held(struct ry_receive_comm *receiver);
void ry_cts_renew(struct ry_receive_comm *receiver);
void ry_cts_withdraw(struct ry_buffer *buffer);
void ry_replies_on_retry(struct ry_receive_comm *receiver, const struct ry_retry *retry);
/* The buffer of this comm that has that slot open, or NULL. */
struct ry_buffer *ry_buffer_in_slot(struct ry_receive_comm *receiver, uint32_t slot);
void ry_buffer_finish(struct ry_buffer *buffer);
/* The message no longer takes up room here. */
void ry_replies_return_credit(struct ry_receive_comm *receiver, int32_t tag, uint32_t size);
void ry_replies_tell_credit(struct ry_receive_comm *receiver);
bool ry_replies_add_pending(struct ry_receive_comm *receiver);

/* gpu.c: eager data into GPU buffers, and flushes. */

/* Sets up what a comm with GPU memory needs, unless that was done. Drops the lock. */
int ry_gpu_reads_open(struct ry_receive_comm *receiver);
void ry_gpu_reads_close(struct ry_receive_comm *receiver);
void ry_gpu_reads_cancel(struct ry_receive_comm *receiver);
/* Both finish the buffer when they are done. The first takes the message over. */
void ry_gpu_copy_eager(struct ry_buffer *buffer, struct ry_unexpected *message);
void ry_gpu_flush_buffer(struct ry_buffer *buffer, uint8_t rails);
void ry_gpu_on_loopback(struct ry_loopback *loopback);

/* receive.c: the receiving end. */

int ry_receive_open(struct ry_receive_comm *receiver);
void ry_receive_close(struct ry_receive_comm *receiver);
void ry_receive_retire(struct ry_request *request, int *sizes);
void ry_receive_release_buffers(struct ry_receive_comm *receiver);
void ry_receive_on_record(struct ry_receive_comm *receiver, const struct ry_record *record);
void ry_receive_on_slot_full(struct ry_slot *slot);
/* Returns whether the unfinished receives can finish all the same. */
bool ry_receive_on_close(struct ry_receive_comm *receiver, bool orderly);

/* lifecycle.c: a comm from its first record to its last. */

int ry_comm_new(struct ry_messages *messages, struct ry_peer *peer, bool sends, const void *owner,
		struct ry_comm **out);
void ry_comm_free(struct ry_comm *comm);
/* Tells the peer that nothing more will come, and begins to end all access to the user's buffers.
 * That is complete after ry_bulk_await_resets. */
void ry_comm_hang_up(struct ry_comm *comm, enum ry_fault_kind reason);
void ry_comm_on_close(struct ry_comm *comm, unsigned kind);
bool ry_add_close_record(struct ry_peer *peer, uint32_t remote_id, enum ry_close_kind kind);

/* memory.c: a comm's registrations. */

/* Some NCCL releases never deregister user buffers. Drops the lock. */
void ry_comm_deregister_all(struct ry_comm *comm);

/* connect.c: listeners and the handshake. */

struct ry_listener {
	struct ry_map_node by_token;
	struct ry_list link;
	struct ry_messages *messages;
	const void *owner;
	struct ry_comm *comm;		   /* until accept collects it */
	uint64_t first_asked_at, asked_at; /* by accept, in vain; 0 if it has not been */
	bool reached, is_hub;
	int error;
	struct ry_list news; /* a hub's comms */
};

static inline void ry_comm_has_news(struct ry_comm *comm)
{
	if (comm->hub)
		ry_list_append_once(&comm->hub->news, &comm->news_link);
}

void ry_connect_on_request(struct ry_messages *messages, struct ry_peer *peer,
			   const struct ry_connect *request);
void ry_connect_on_accept(struct ry_comm *comm, const struct ry_accept *accept);

/* members.c: the comms of a hub. */

void ry_members_release(struct ry_listener *hub);

/* report.c: a comm's fault, in the stats and in the log. */

/* Whether the two ranks' settings would make NCCL run differently on them. */
bool ry_peer_conflicts(const struct ry_peer *peer);
/* Once it has failed. Its requests count as waiting until their user hears of that. */
void ry_comm_note_fault(struct ry_comm *comm);

/* waits.c: what comms wait for. */

/* Gives the reason, size and tag of an unfinished request. */
void ry_request_explain(const struct ry_request *request, struct ry_wait *wait);
bool ry_messages_have_waits(const struct ry_messages *messages);
/* `failed` is the peer whose fault is being reported, or NULL. */
void ry_messages_list_waits(const struct ry_messages *messages, struct ry_peer *failed);
/* Before either is ended. It is an abort if work is in flight, or connecting has taken long. */
void ry_comm_report_end(struct ry_comm *comm);
void ry_listener_report_end(struct ry_listener *listener);

/* history.c: samples, and snapshots for after the job. */

void ry_messages_sample(const struct ry_messages *messages);
/* Once the waits have been listed. */
void ry_messages_watch_waits(struct ry_messages *messages);
void ry_messages_leave_snapshot(const struct ry_messages *messages, const char *cause);
/* False if RAILYARD_TRACE_DIR is not set. */
bool ry_messages_trace_folder(const struct ry_messages *messages, char folder[PATH_MAX]);
