/* flow.h: one connection's scripted and checked traffic, driven a call at a time as NCCL would. */
#pragma once

#include "proto/handle.h"
#include "rigs/sim/hosts.h"

struct sim_message {
	int tag;
	size_t size, capacity, offset;
	unsigned group_size; /* in the first message of each group */
	bool lent_to_sender, lent_to_receiver;
	struct ry_request *send, *receive;
};

struct sim_side {
	struct sim_host *host;
	struct ry_comm *comm;
	struct ry_region *region;
	char *memory;
	bool on_gpu;
	bool may_share;		   /* Its memory is yet to be registered with a second comm. */
	struct ry_request *flush;  /* of the oldest group */
	unsigned posted, finished; /* messages */
	unsigned abort_after;	   /* calls; 0 for never */
	uint64_t asleep_until;
	uint64_t moved_at; /* when it last finished something, or had nothing to wait for */
	uint64_t ended_at;
	bool over;
	int error;
};

struct sim_flow {
	struct sim_side sender, receiver;
	struct ry_listener *listener;
	char handle[RY_HANDLE_BYTES];
	struct sim_message *messages; /* in the order of their receives */
	unsigned *send_order;
	unsigned count;
	unsigned total; /* A stream goes round its script, and so reuses its buffers. */
	size_t bytes;
	bool streams;
	bool lingers;		 /* Its comms stay open after the last message. */
	uint64_t gap, next_send; /* A stream sends no more often than this. */
	uint64_t longest_stall;
};

/* Random sizes, tags and groups, with calls in a random order. */
void sim_flow_script(struct sim_flow *flow, unsigned messages, size_t largest);
/* Keeps `depth` messages in flight, until sim_flow_wind_down. */
void sim_flow_stream(struct sim_flow *flow, unsigned depth, size_t smallest, size_t largest);
void sim_flow_wind_down(struct sim_flow *flow);

void sim_flow_start(struct sim_flow *flow, struct sim_host *from, struct sim_host *to);
/* Returns whether anything was posted or finished. */
bool sim_flow_step(struct sim_flow *flow);
/* Registers the side's memory with the other's comm too, which then keeps it registered. */
void sim_flow_share(const struct sim_flow *flow, const struct sim_side *side,
		    const struct sim_side *other);
void sim_flow_abort(struct sim_flow *flow, struct sim_side *side);
/* The side's process is gone, and with it the memory. */
void sim_flow_forget(struct sim_flow *flow, struct sim_side *side);
void sim_flow_free(struct sim_flow *flow);

/* Whether the range lies in this flow's memory; fails the run if it does but is not on loan. */
bool sim_flow_check_access(const struct sim_flow *flow, const void *start, size_t length,
			   bool receiving);
