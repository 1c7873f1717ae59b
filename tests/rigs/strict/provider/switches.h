/* switches.h: the STRICT_* variables, read once. A bad value ends the process. */
#pragma once

#include "rigs/strict/provider/personality.h"

#define STRICT_MAX_RAILS 32

enum strict_gpu_support {
	STRICT_GPU_NONE,
	STRICT_GPU_CLAIMED,
	STRICT_GPU_PEERMEM,
	STRICT_GPU_DMABUF,
	STRICT_GPU_BOTH,
};

struct strict_switches {
	const struct strict_variant *variant; /* NULL: stay out of the way. */
	enum strict_gpu_support gpu;
	const char *control; /* the file of outages, or NULL */
	unsigned rails, seed, close_ms;
	unsigned fault_one_in;		  /* 0 for never */
	unsigned pin_limit, dmabuf_limit; /* in bytes; 0 for none */
	bool chaos, ordered_128, self_reads, admits_job, counters;
};

const struct strict_switches *strict_switches(void);
