/* fetch.h: reads by an incoming lane from itself, the only way to reach GPU memory without CUDA.
 * One from the staging area puts eager data into a GPU buffer. One from a GPU buffer flushes: it
 * cannot pass the writes that the same NIC made before it. */
#pragma once

#include "engine/lane.h"
#include "engine/parking.h"

struct ry_fetch {
	struct ry_transfer transfer;
	struct ry_buffer *buffer;
	struct ry_parked *parked; /* the eager data, until it has a slot */
	char *slot;		  /* in the staging area; NULL for a flush */
	unsigned rail;
	unsigned failures;
	bool failed;		       /* its latest try */
	uint64_t begun_at, started_at; /* its first try; the first tick of its latest, or 0 */
};

/* Sets up what a comm with GPU memory needs, unless that was done. */
int ry_fetches_prepare(struct ry_receive_comm *receiver);
void ry_fetches_close(struct ry_receive_comm *receiver);
void ry_staging_close(struct ry_engine *engine);

/* Takes the parked message over, and finishes the buffer once it holds it. */
void ry_fetch_eager(struct ry_buffer *buffer, struct ry_parked *parked);
/* Finishes the buffer once each of these rails has read from it. */
void ry_fetch_flush(struct ry_buffer *buffer, uint8_t rails);

void ry_fetch_on_return(struct ry_engine *engine, struct ry_transfer *transfer);
void ry_fetches_on_fence(struct ry_engine *engine, struct ry_lane *lane);
void ry_fetches_resume(struct ry_engine *engine);

/* Masks of incoming lanes: those with a fetch of this comm, and those with one that is in doubt. */
uint32_t ry_fetches_lanes_of(const struct ry_receive_comm *receiver);
uint32_t ry_fetches_stuck_lanes(struct ry_engine *engine);

/* Once those lanes are fenced. */
void ry_fetches_drop(struct ry_receive_comm *receiver);

/* NCCL names only the buffers to flush, so each comm remembers which rails wrote its latest ones.
 */
struct ry_flush_notes {
	unsigned next;
	struct {
		const void *data;
		uint8_t rails;
	} recent[RY_MAX_RECEIVES];
};

void ry_flush_note(struct ry_receive_comm *receiver, const struct ry_receive *receive);
