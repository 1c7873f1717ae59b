/* world.h: a seeded stand-in for the clock and the allocator, and the agenda of what happens next.
 * A world's whole history follows from its seed. Never draw two random numbers in one expression:
 * compilers order them differently. */
#pragma once

#include "base/system.h"

#include <stdbool.h>

/* A "GPU" pointer is a real one with this bit set, so that the CPU faults on it. */
#define SIM_GPU_BIT (UINT64_C(1) << 62)

static inline char *sim_behind(const void *pointer)
{
	return (char *)((uintptr_t)pointer & ~SIM_GPU_BIT);
}

struct sim_world {
	uint64_t seed, now;
	long allocations_until_failure; /* negative for never */
	bool allocation_failed;
	unsigned mappings;
	bool tracing;
	/* Told of the memory that an engine asks for, which is then always fresh. */
	void (*on_allocation)(void *start, size_t bytes, bool mapped);
};

extern struct sim_world sim;

void sim_reset(uint64_t seed);
uint64_t sim_below(uint64_t bound);
uint64_t sim_between(uint64_t least, uint64_t most);

static inline bool sim_chance(unsigned per_thousand)
{
	return per_thousand && sim_below(1000) < per_thousand;
}

bool sim_allocation_fails(void);
void *sim_map(size_t bytes);
unsigned sim_slabs_out(void);

/* The first member of something from sim_new. The agenda owns it until it happens. */
struct sim_event {
	void (*happen)(void *self);
};

void *sim_new(size_t bytes); /* zeroed */
void sim_schedule(struct sim_event *event, uint64_t due, void (*happen)(void *self));
/* Lets time pass, and all that falls due in it happen. */
void sim_pass(uint64_t time);
void sim_agenda_clear(void);

__attribute__((format(printf, 1, 2))) void sim_say(const char *format, ...);
__attribute__((noreturn, format(printf, 1, 2))) void sim_fail(const char *format, ...);

#define SIM_TRACE(...) (sim.tracing ? sim_say(__VA_ARGS__) : (void)0)
#define SIM_REQUIRE(condition) \
	((condition) ? (void)0 : sim_fail("%s:%d: %s", __FILE_NAME__, __LINE__, #condition))

/* What the runs have exercised. */
/* clang-format off */
#define SIM_COUNTERS(X) \
	X(milliseconds, "simulated milliseconds") \
	X(messages, "messages checked") \
	X(packets, "packets") \
	X(writes, "writes") \
	X(late_writes, "late writes stopped by a reset") \
	X(outages, "outages") \
	X(kills, "processes killed") \
	X(aborts, "aborts") \
	X(failed_allocations, "failed allocations") \
	X(stall_resets, "stalled connections reset") \
	X(failovers, "failovers") \
	X(returns, "rails taken back") \
	X(pauses, "paused peers waited for") \
	X(replacements, "control endpoints replaced") \
	X(resets, "resets") \
	X(retries, "retries") \
	X(resent_packets, "packets resent") \
	X(dropped_packets, "packets dropped as malformed")

/* The longest that each promise took to keep. */
#define SIM_RECORDS(X) \
	X(stall, "stall when one of several rails fails") \
	X(quiet_stall, "stall when that happens on a quiet network") \
	X(standby, "stall until a standby takes over") \
	X(comeback, "wait until a returned rail is used") \
	X(resumption, "wait after the only rail returns") \
	X(kill, "wait for the error after a kill on tcp") \
	X(overtime, "wait for the error past the timeout")
/* clang-format on */

#define SIM_FIELD(field, text) uint64_t field;

struct sim_totals {
	SIM_COUNTERS(SIM_FIELD)
	SIM_RECORDS(SIM_FIELD)
};

extern struct sim_totals sim_totals;
