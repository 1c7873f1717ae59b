/* comm.h: what the two ends of a one-way connection share: requests, faults and closing. */
#pragma once

#include "engine/fault.h"
#include "engine/peer.h"

struct ry_request {
	struct ry_list link; /* in the comm's unfinished or finished requests */
	struct ry_comm *comm;
	bool done;
	bool batched;	 /* an eager send that may share its packet with later ones */
	uint32_t packet; /* that packet's number */
	uint64_t since;	 /* on the engine's clock, if it was not done at once */
};

struct ry_comm {
	struct ry_engine *engine;
	struct ry_peer *peer;
	uint32_t id;
	uint32_t remote_id; /* 0 until the peer has accepted */
	bool sends;
	bool has_gpu_memory;
	bool owes_greeting; /* a connect or an accept */
	bool hung_up, owes_close;
	bool peer_closed;
	bool closed; /* by the user; it lives on only to say so */
	enum ry_close_kind close_kind;
	enum ry_fault_kind peer_fault; /* what the peer's close means for work that needs it */
	struct ry_fault fault;
	unsigned requests, unfinished;
	struct ry_list unfinished_requests, finished_requests;
	struct ry_list owing_link, peer_link;
	struct ry_list holdings; /* its registrations */
	const void *owner;
};

/* Starts life as a user's object, counted until ry_comm_end. */
int ry_comm_new(struct ry_peer *peer, bool sends, const void *owner, struct ry_comm **out);
void ry_comm_end(struct ry_comm *comm);
void ry_comm_free(struct ry_comm *comm);

/* Tells the peer that nothing more will come, and lets go of the user's buffers. */
void ry_comm_hang_up(struct ry_comm *comm, enum ry_fault_kind reason);

/* The first fault stays, and fails every unfinished and later request. Buffers are still in use. */
void ry_comm_fail(struct ry_comm *comm, struct ry_fault fault);
void ry_comm_fail_as_closed(struct ry_comm *comm);
void ry_comm_reject(struct ry_comm *comm, const struct ry_record *record);
void ry_comm_on_close(struct ry_comm *comm, unsigned kind);

bool ry_comm_uses(const struct ry_comm *comm, const struct ry_region *region);

/* The comm has records to send: with the next packet, or in one of their own if urgent. */
void ry_comm_owe(struct ry_comm *comm, bool urgent);
/* Sends what there is room for. Frees a closed comm that owes nothing more. */
void ry_comm_settle(struct ry_comm *comm);

/* Gives all the comm's requests back to their pool. */
void ry_comm_free_requests(struct ry_comm *comm, struct ry_pool *pool);

/* Whether the newest request's records should leave now. Otherwise they wait for the test that must
 * follow, and share their packet with those of further requests. */
static inline bool ry_comm_is_prompt(const struct ry_comm *comm)
{
	return comm->requests <= comm->engine->prompt_requests;
}

static inline void ry_request_begin(struct ry_comm *comm, struct ry_request *request, bool done)
{
	struct ry_peer *peer = comm->peer;
	if (!done) {
		request->since = comm->engine->clock;
		comm->unfinished++;
		peer->pending++;
		ry_peer_watch(peer);
	}
	request->comm = comm;
	request->done = done;
	request->batched = false;
	comm->requests++;
	ry_list_append(done ? &comm->finished_requests : &comm->unfinished_requests,
		       &request->link);
}

/* Never on a comm that has failed. */
static inline void ry_request_finish(struct ry_request *request)
{
	struct ry_comm *comm = request->comm;
	request->done = true;
	comm->unfinished--;
	comm->peer->pending--;
	ry_list_unlink(&request->link);
	ry_list_append(&comm->finished_requests, &request->link);
}
