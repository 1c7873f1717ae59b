/* job.h: a few engines with flows between them, and the housekeeper that attends to them. */
#pragma once

#include "sim/flow.h"
#include "sim/world.h"

#define MAX_ENGINES 3
#define MAX_FLOWS 5

extern struct ry_nic sim_nic;
extern struct ry_engine *sim_engines[MAX_ENGINES];
extern const struct ry_engine *sim_stopped; /* Its process does not run. */
extern struct sim_flow sim_flows[MAX_FLOWS];
extern unsigned sim_flow_count;
extern struct ry_counters sim_totals; /* of the engines that have closed */

void sim_make_world(uint64_t seed, bool stormy);
int sim_add_engine(void);
void sim_add_flow(unsigned messages, size_t largest);
void sim_add_random_traffic(void);
void sim_run(bool early_leavers);
void sim_require_intact(const struct sim_flow *flow);
void sim_close_engine(unsigned index);
void sim_end_world(void);
