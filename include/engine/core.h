/* core.h: the little that all parts of an engine share: its lock, clock and config, who its peers
 * are, and threads for slow calls.
 * Threads: the lock guards the core and all three parts. Their functions expect it held, unless
 *          they say otherwise; those that drop it for a while say so. */
#pragma once

#include "base/assert.h"
#include "base/list.h"
#include "base/lock.h"
#include "base/map.h"
#include "base/task.h"
#include "engine/config.h"
#include "stats/peer.h"

#include <errno.h>

enum ry_stage {
	RY_STAGE_RUNNING,
	RY_STAGE_LEAVING, /* It only delivers what it has reported as sent. */
	RY_STAGE_LEFT,	  /* It sends nothing, but other threads may still call it. */
};

struct ry_core {
	struct ry_lock lock;
	enum ry_stage stage;
	bool exiting;	 /* The process is, so faults are not reported. */
	bool progressed; /* Something completed since the last tick. */
	bool tick_soon;
	uint8_t rail_config;
	/* So many more polls may look at one control endpoint alone. Whoever gives another queue
	 * something to report sets this to 0. */
	int plain_polls;
	struct ry_list peers_to_flush;
	uint64_t token;

	/* Timers run on this clock, which stands still while the process is suspended. */
	uint64_t clock;
	uint64_t progressed_at;

	struct ry_map peers_by_token;
	struct ry_list peers;

	unsigned active_jobs;
	struct ry_list threadless_jobs;

	struct ry_stats *stats;
	struct ry_counters *counters;
	struct ry_engine_plan plan;
	struct ry_engine_config config;
};

#define RY_ASSERT_LOCKED(core) RY_ASSERT(ry_lock_is_held(&(core)->lock))

enum ry_peer_state {
	RY_PEER_NEW, /* Its hello has not come. */
	RY_PEER_INTRODUCED,
	RY_PEER_DEPARTED, /* It has said goodbye. */
};

/* Another engine, for the life of one channel. The link part makes it, inside its own state for
 * that peer, and alone changes `state` and `hello`. */
struct ry_peer {
	struct ry_map_node by_token;
	struct ry_core *core;
	enum ry_peer_state state;
	uint8_t rail_config;
	bool multipath; /* One of the two ends has several rails. */
	bool forgotten; /* Its token finds it no more, and it counts as departed. */
	uint64_t to_us; /* the `to` of its packets */
	struct ry_list flush_link;
	struct ry_bulk_peer *bulk;
	struct ry_message_peer *message;
	struct ry_peer_stats stats;
	struct ry_list link;
	struct ry_hello hello; /* While it is new, only the host and process from a handle. */
};

/* The next flush asks every part what it has to tell this peer. */
static inline void ry_peer_flush_soon(struct ry_peer *peer)
{
	ry_list_append_once(&peer->core->peers_to_flush, &peer->flush_link);
}

static inline const struct ry_traits *ry_core_traits(const struct ry_core *core)
{
	return &core->config.nics[0]->traits;
}

/* 0 for none. */
static inline uint64_t ry_core_timeout(const struct ry_core *core)
{
	return core->config.settings.peer_timeout * UINT64_C(1000000000);
}

/* Whether the process is out of something, as opposed to a NIC being at fault. */
static inline bool ry_is_shortage(int error)
{
	return error == -ENOMEM || error == -EMFILE || error == -ENFILE;
}

/* Opening or closing an endpoint can take seconds, so it happens on a control thread. */
struct ry_control_job {
	struct ry_task task;
	struct ry_core *core;
	/* Runs with the lock, and drops it round each slow call. Returns whether to run again. */
	bool (*step)(struct ry_control_job *job);
	bool active;
	struct ry_list link;
};

/* Does nothing if the job is active: its next step will see what has changed. */
void ry_core_start_job(struct ry_core *core, struct ry_control_job *job);

/* Runs here the jobs for which no thread would start. Drops the lock. */
void ry_core_run_threadless_jobs(struct ry_core *core);

/* Drops the lock for a moment, for a caller that waits for a job or another thread. */
void ry_core_pause(struct ry_core *core);

static inline unsigned ry_peer_first_lane(const struct ry_peer *peer, unsigned rail)
{
	return ry_first_lane(peer->rail_config, peer->hello.lanes_per_rail, rail);
}
