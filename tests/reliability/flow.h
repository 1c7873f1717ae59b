/* flow.h: one end of an endless, paced row of checked messages. It may lie in shared memory, where
 * another process watches the atomic fields. */
#pragma once

#include <stdatomic.h>

#include "rigs/plugin/link.h"

#define RY_FLOW_WINDOW 4
#define RY_ENDLESS LONG_MAX

enum ry_mix {
	RY_MIX_BULK,
	RY_MIX_EAGER,
	RY_MIX_BOTH,
};

struct ry_flow {
	struct ry_end end;
	enum ry_mix mix;
	void *requests[RY_FLOW_WINDOW];
	double next_send_at;
	atomic_long limit; /* Nothing is posted from this number on. */
	atomic_long posted, finished;
	_Atomic double finished_at, longest_gap;
};

void ry_flow_start(struct ry_flow *flow, void *comm, bool sends, enum ry_mix mix);
/* Posts and tests as NCCL would. Returns the plugin's error; wrong data ends the process. */
ry_nccl_result ry_flow_step(struct ry_flow *flow);
void ry_flow_note_finish(struct ry_flow *flow);
/* One more request, whatever the limit and the window; tested until it ends. */
ry_nccl_result ry_flow_try_again(const struct ry_flow *flow);
