/* gpu.h: this stands in for the GPU's copy engines and for GDRCopy. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct sim_gpu_hooks {
	/* Before a copy touches the GPU's memory. It fails the run unless that is on loan. */
	void (*check_access)(const void *start, size_t length, bool receiving);
	/* After any change to it, since a kernel might look just then. */
	void (*on_write)(void);
};

extern struct sim_gpu_hooks sim_gpu;
