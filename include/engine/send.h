/* send.h: the sending end of a comm.
 *
 * Each chunk of a bulk message is to do, in flight, delivered, or in doubt. One in doubt may still
 * land, so it is repeated only after the receiver has fenced its lane and said so. */
#pragma once

#include "engine/comm.h"
#include "proto/credit.h"
#include "proto/match.h"

/* A buffer of the receiver's, as its latest grant record described it. */
struct ry_grant {
	struct ry_tagged match;
	uint32_t slot, capacity, epoch;
	unsigned key_count;
	uint64_t address;
	uint64_t keys[RY_MAX_LANES];
};

enum ry_retry_state {
	RY_RETRY_NONE,
	RY_RETRY_OWED,
	RY_RETRY_ASKED,
};

struct ry_send {
	struct ry_request request;
	uint32_t size;
	/* The rest is for bulk. */
	uint32_t position, chunk_size;
	const char *data;
	struct ry_region *region;
	struct ry_grant *grant;
	struct ry_list ready_link;
	uint64_t to_do, in_doubt; /* a bit per chunk */
	unsigned in_flight;
	uint32_t doubted_lanes, doubted_epoch;
	enum ry_retry_state retry;
	bool notify;	/* The receiver cannot count on the immediates. */
	bool confirmed; /* It has said that it has everything. */
	struct ry_send_tally tally;
};

struct ry_send_comm {
	struct ry_comm comm;
	struct ry_credit spent;
	struct ry_list open_grants; /* for messages not yet sent */
	struct ry_list notices;	    /* grants whose delivery we have yet to tell */
	unsigned grants;
	uint64_t unfinished_bytes;
	bool owes_retries;
	bool connecting;
	uint64_t connecting_since;
	struct ry_map_node by_listener;
	struct ry_history history;
};

static inline struct ry_send_comm *ry_sender(struct ry_comm *comm)
{
	return RY_OWNER(comm, struct ry_send_comm, comm);
}

int ry_send_open(struct ry_send_comm *sender);
void ry_send_close(struct ry_send_comm *sender);

/* Takes the next step that the message's state calls for. */
void ry_send_advance(struct ry_send *send);
void ry_send_retire(struct ry_request *request, int *sizes);
bool ry_send_uses(const struct ry_request *request, const struct ry_region *region);

/* Starts no more chunks; and ends those in flight. */
void ry_send_stop(struct ry_send_comm *sender);
void ry_send_release_buffers(struct ry_send_comm *sender);

/* What the receiver says, and what we owe it. */
void ry_send_on_grant(struct ry_send_comm *sender, const struct ry_grant_record *record);
void ry_send_on_credit(struct ry_send_comm *sender, const struct ry_credit_record *record);
void ry_send_on_delivered(struct ry_send_comm *sender, const struct ry_delivered *record);
/* Returns whether the unfinished sends can finish all the same. */
bool ry_send_on_close(struct ry_send_comm *sender, bool orderly);
bool ry_send_settle(struct ry_send_comm *sender);

#define RY_MAX_GRANTS (4 * RY_MAX_SENDS) /* open, in use, and awaiting their notices */

void ry_send_use_grant(struct ry_send *send, struct ry_grant *grant);
void ry_send_drop_grant(struct ry_send_comm *sender, struct ry_grant *grant);
