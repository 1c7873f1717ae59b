/* world.h: a seeded stand-in for the clock, the allocator and libfabric, under the real engine. */
#pragma once

#include "ofi/nic.h"

/* Chances are per thousand. */
struct sim_weather {
	unsigned refusal, loss, duplication, garbage;
	unsigned write_error;
	uint64_t longest_delay;
	bool silent_when_closed; /* A write to a closed endpoint never completes. */
	bool addresses_recur;
	bool provider_keys;
};

/* A "GPU" pointer is a real one with this bit set, so that the CPU faults on it. */
#define SIM_GPU_BIT (UINT64_C(1) << 62)

static inline char *sim_behind(const void *pointer)
{
	return (char *)((uintptr_t)pointer & ~SIM_GPU_BIT);
}

struct sim_world {
	uint64_t seed, now;
	struct sim_weather weather;
	long allocations_until_failure; /* negative for never */
	bool allocation_failed;
	bool has_gpu, may_flush;
	unsigned notice_chance; /* that an engine is told to do without immediates */
	void (*while_sleeping)(void);
	/* Called for each access to a user's memory; it fails the run if NCCL's buffer is not on
	 * loan. */
	void (*check_access)(const void *start, size_t length, bool receiving);
};

extern struct sim_world sim;

void sim_reset(uint64_t seed);
uint64_t sim_below(uint64_t bound);
bool sim_chance(unsigned per_thousand);

/* Carries out what is due on the wire; and forgets what is still on it. */
void sim_network_step(void);
void sim_network_clear(void);
unsigned sim_open_endpoints(void);

__attribute__((noreturn, format(printf, 1, 2))) void sim_fail(const char *format, ...);

#define SIM_REQUIRE(condition) \
	((condition) ? (void)0 : sim_fail("%s:%d: %s", __FILE__, __LINE__, #condition))
