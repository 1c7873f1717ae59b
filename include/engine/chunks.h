/* chunks.h: hands the chunks of granted messages to lanes, and books what became of them. */
#pragma once

#include "engine/comm.h"
#include "engine/lane.h"

struct ry_chunk {
	struct ry_transfer transfer;
	struct ry_send *send;
	struct ry_route *route;
	unsigned index;
	uint32_t epoch; /* of its grant */
	uint64_t began, orphaned_at;
};

int ry_chunks_admit_peer(struct ry_peer *peer);
/* For a message that follows this many unfinished bytes on its comm. */
uint32_t ry_chunks_size_for(struct ry_peer *peer, uint32_t size, uint64_t bytes_ahead);

/* Starts as many chunks of the peer's ready sends as its routes have room for. */
void ry_chunks_schedule(struct ry_peer *peer);

/* Book a chunk and free it: one whose lane was fenced, and one that its lane has given back. */
void ry_chunk_settle(struct ry_engine *engine, struct ry_transfer *transfer);
void ry_chunk_on_return(struct ry_engine *engine, struct ry_transfer *transfer);

/* Masks of outgoing lanes: those with a chunk of this comm, those with one on this path, and those
 * that have long held one for a target that no longer exists. */
uint32_t ry_chunks_lanes_of(const struct ry_comm *comm);
uint32_t ry_chunks_lanes_on(const struct ry_peer *peer, const struct ry_path *path);
uint32_t ry_chunks_stuck_lanes(struct ry_engine *engine);
