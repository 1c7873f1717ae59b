/* plan.h: the defaults, which follow the provider and the CPUs at hand. */
#pragma once

#include "engine/engine.h"

struct ry_staffing {
	unsigned per_rank, per_process; /* workers */
	unsigned ranks;			/* in the process */
};

/* The counts of ranks are those seen so far; the config may know of more. */
struct ry_staffing ry_plan_staff(const struct ry_engine_config *config, unsigned process_ranks,
				 unsigned host_ranks);
