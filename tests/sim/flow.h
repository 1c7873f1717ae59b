/* flow.h: one connection's scripted and checked traffic, driven a call at a time as NCCL would. */
#pragma once

#include "engine/engine.h"
#include "proto/handle.h"

struct sim_message {
	int tag;
	size_t size, capacity, offset;
	unsigned group_size; /* in the first message of each group */
	bool lent_to_sender, lent_to_receiver;
	struct ry_request *send, *receive;
};

struct sim_side {
	struct ry_engine *engine;
	struct ry_comm *comm;
	struct ry_region *region;
	char *memory;
	bool on_gpu;
	struct ry_request *flush;  /* of the oldest group */
	unsigned posted, finished; /* messages */
	unsigned abort_after;	   /* calls; 0 for never */
	uint64_t asleep_until;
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
	size_t bytes;
};

void sim_flow_start(struct sim_flow *flow, struct ry_engine *from, struct ry_engine *to,
		    unsigned messages, size_t largest);
void sim_flow_step(struct sim_flow *flow);
void sim_flow_abort(struct sim_flow *flow, struct sim_side *side);
void sim_flow_free(struct sim_flow *flow);

/* Whether the range lies in this flow's memory; fails the run if it does but is not on loan. */
bool sim_flow_check_access(const struct sim_flow *flow, const void *start, size_t length,
			   bool receiving);
