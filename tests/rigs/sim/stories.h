/* stories.h: what a seed stands for. Each story makes a world, runs a job in it, and checks it. */
#pragma once

#include <stdint.h>

/* A row is the story, its share of the seeds, and what it promises. */
/* clang-format off */
#define SIM_STORIES(X) \
	X(calm, 2, "reordered and refused traffic arrives without any repair") \
	X(storm, 6, "lost, repeated and late traffic arrives once and intact") \
	X(aborts, 5, "an abort frees its buffers and spares the other comms") \
	X(scarcity, 1, "any allocation may fail") \
	X(chaos, 8, "traffic outlives rails that die and return") \
	X(death, 2, "every request ends when a host is killed or cut off") \
	X(failover, 3, "a failed rail stalls traffic for 0.5 s at most, and is taken back") \
	X(quiet, 1, "on a quiet network, that stall is 0.1 s at most") \
	X(farewell, 1, "a rank that exits as a rail fails has delivered everything") \
	X(standby, 1, "a standby takes over within 2 s") \
	X(only_rail, 1, "traffic resumes within 1 s of the only rail's return") \
	X(deadline, 1, "a lost peer is reported in time, and once") \
	X(patience, 1, "a peer that is idle, late, busy or suspended causes no failover") \
	X(load, 2, "loss, full ports and busy CPUs have no healthy path called down") \
	X(pause, 1, "a paused peer is waited for, until it is killed or cut off") \
	X(slowness, 1, "a lane that takes seconds to close lets no stale write through") \
	X(comeback, 2, "a forgotten peer that was alive gets an error or a fresh start") \
	X(turnover, 2, "peers come, go and are forgotten beside traffic that stays intact") \
	X(debt, 1, "a peer is not forgotten while it lacks what was reported as sent") \
	X(parting, 1, "an idle rank ends at once when its peer's host is lost") \
	X(breakage, 1, "a broken control endpoint is replaced, and traffic goes on")

/* The seeds from SIM_FIRST_ONE_SIDED on tell these instead. */
#define SIM_ONE_SIDED_STORIES(X) \
	X(signals, 6, "a signal comes once, after its data, and is never ahead of its true value") \
	X(lost_rank, 1, "every rank of a group gets an error when one is lost") \
	X(early_exit, 1, "after a rank has finished, operations still end and a loss is noticed") \
	X(scant_team, 1, "any allocation of a group may fail")
/* clang-format on */

#define SIM_FIRST_ONE_SIDED UINT64_C(1000000000)

#define SIM_DECLARE_STORY(name, share, promise) void sim_tell_##name(void);
SIM_STORIES(SIM_DECLARE_STORY)
SIM_ONE_SIDED_STORIES(SIM_DECLARE_STORY)

/* Two or three random hosts, perhaps in a storm. */
void sim_make_chaos(void);
/* A vital rail always comes back. Returns the time by which all that do have. */
uint64_t sim_plan_outages(void);

/* Closes every comm, and requires that the running engines soon hold nothing for any peer. */
void sim_require_nothing_stays(void);

struct sim_story {
	const char *name, *promise;
	unsigned share;
	uint64_t first_seed;
	void (*tell)(void);
};

extern const struct sim_story sim_stories[];
extern const int sim_story_count;

const struct sim_story *sim_story_of(uint64_t seed);
/* Aborts the process if the story's promise is broken. */
void sim_tell(uint64_t seed);
