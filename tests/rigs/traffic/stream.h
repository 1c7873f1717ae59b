/* stream.h: one end of one connection, working through its plan without ever blocking. */
#pragma once

#include <stdatomic.h>

#include "rigs/traffic/plan.h"

#define RY_STREAM_BUFFERS 2

/* All that the two ends share outside the plugin. It may lie in memory of two processes. */
struct ry_noticeboard {
	char handle[RY_NCCL_HANDLE_BYTES];
	atomic_bool has_handle;
	atomic_int stalled_in[2], finished[2]; /* episode numbers, by role */
};

/* The requests of one tag, or all the receives. As in NCCL, only the oldest is tested. */
struct ry_queue {
	int next; /* message or group */
	unsigned posted, retired;
	struct {
		void *request;
		int index;
	} slots[RY_NCCL_MAX_REQUESTS];
};

enum ry_phase {
	RY_CONNECTING,
	RY_BETWEEN_EPISODES,
	RY_HOLDING_BACK,
	RY_MOVING,
	RY_CLOSED,
};

struct ry_stream {
	/* Given by the caller. */
	enum ry_traffic_role role;
	void *context;
	int device;
	struct ry_noticeboard *board;
	struct ry_script plan;
	char name[160];

	enum ry_phase phase;
	char note[400];
	char handle[RY_NCCL_HANDLE_BYTES];
	void *listener;
	/* Episodes take turns with these, so that a late write has time to show. */
	struct ry_end buffers[RY_STREAM_BUFFERS];
	size_t used_bytes[RY_STREAM_BUFFERS];
	int messages_done;
	bool others_held; /* while the first tag runs ahead */
	uint64_t order;	  /* Draws which tag is served first. */
	struct ry_queue queues[RY_MAX_TAGS];
};

/* True if anything happened. */
bool ry_stream_step(struct ry_stream *stream);
/* After the communicator has gone: a last look for late writes. */
void ry_stream_release(struct ry_stream *stream);

/* One round of posting and testing in the current episode. True if anything happened. */
bool ry_move_sends(struct ry_stream *stream, const struct ry_end *end);
bool ry_move_receives(struct ry_stream *stream, const struct ry_end *end);
