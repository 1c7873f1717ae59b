/* job.h: the flows of a world, and the loop that drives them as NCCL's proxy threads would. */
#pragma once

#include "rigs/sim/flow.h"

#define SIM_MAX_FLOWS 5

extern struct sim_flow sim_flows[SIM_MAX_FLOWS];
extern unsigned sim_flow_count;

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is being declared. */
#define SIM_EACH_FLOW(flow) \
	for (struct sim_flow *flow = sim_flows; flow < sim_flows + sim_flow_count; flow++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Between two hosts drawn at random, which may be the same. */
struct sim_flow *sim_add_flow(unsigned messages, size_t largest);
struct sim_flow *sim_add_stream(struct sim_host *from, struct sim_host *to, unsigned depth,
				size_t smallest, size_t largest);

/* One round of calls, after a pause that grows while nothing moves. */
void sim_step(void);
void sim_run_for(uint64_t time);
/* Polls a stream every `step` until it has settled. The test may then make its own calls on the
 * stream's comms, and their accesses are not checked. */
void sim_warm_up_and_pause(struct sim_flow *flow, uint64_t step);
/* Until every flow is over. Like a rank, an engine goes as soon as its own work is done, if
 * `early_leavers` allows. */
void sim_run(bool early_leavers);

void sim_kill(struct sim_host *host);
void sim_require_intact(const struct sim_flow *flow);
void sim_require_no_errors(void);
/* Until every stream has got past all that it has in flight now. */
void sim_run_until_flowing(void);
/* Winds the streams down, and requires that every flow ends intact. */
void sim_finish_intact(void);
/* Waits for the latest of late writes, and ends the world. */
void sim_end_job(void);
