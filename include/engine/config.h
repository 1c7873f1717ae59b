/* config.h: what an engine is asked to be, and the plan that follows from it. */
#pragma once

#include "base/host.h"
#include "base/nccl_variables.h"
#include "base/settings.h"
#include "engine/process.h"
#include "ofi/endpoint.h"
#include "proto/wire.h"

/* What this rank told NCCL about LL128. Ranks that disagree would run different protocols. */
enum ry_ll128 {
	RY_LL128_NO_SAY,
	RY_LL128_ALLOWED,
	RY_LL128_RULED_OUT,
};

struct ry_engine_config {
	const struct ry_nic *nics[RY_MAX_RAILS];
	unsigned rail_count; /* the standbys included */
	unsigned standbys;   /* The last rails are used only while no other reaches a peer. */
	struct ry_settings settings;
	struct ry_host host;
	struct ry_process_state *process;
	bool (*was_freed)(const struct ry_memory *memory); /* Called with no lock; may be NULL. */
	unsigned process_ranks;
	int traffic_class;
	enum ry_ll128 ll128;
	uint16_t shared_variables[RY_SHARED_VARIABLES]; /* hashes; peers must have the same */
};

static inline unsigned ry_regular_rails(const struct ry_engine_config *config)
{
	return config->rail_count - config->standbys;
}

static inline uint8_t ry_rail_config(const struct ry_engine_config *config)
{
	return config->rail_count + config->standbys * RY_RAIL_CONFIG_STANDBY;
}

/* What an engine with some config does, once every "auto" is decided. */
struct ry_engine_plan {
	unsigned lanes_per_rail; /* in each direction */
	unsigned endpoints_per_rail;
	uint32_t eager_limit;
	uint32_t eager_accepted; /* 0 where eager data could not safely reach a GPU */
	uint32_t packet_size;
	uint32_t smallest_chunk, smallest_later_chunk;
	unsigned receives_high, receives_low;
	unsigned workers;
	unsigned prompt_requests; /* A comm with more than these sends its records at a test. */
	bool keeps_first_lane;	  /* for NCCL's thread to drive, whatever workers there are */
	bool batch;
	bool immediate;
};

/* Changes the defaults of a software provider for one-sided traffic. */
void ry_engine_config_for_bursts(struct ry_engine_config *config);
void ry_engine_plan_make(const struct ry_engine_config *config, struct ry_engine_plan *plan);

struct ry_worker_count {
	unsigned per_rank, per_process;
	unsigned ranks; /* in the process */
};

/* The counts of ranks are those seen so far; the config may know of more. */
struct ry_worker_count ry_count_workers(const struct ry_engine_config *config,
					unsigned process_ranks, unsigned host_ranks);
