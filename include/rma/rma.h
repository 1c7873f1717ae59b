/* rma.h: one-sided puts, gets and signals among a group of ranks, carried by an engine's comms.
 * A signal is added once, after all that its origin has put to that rank before.
 * Threads: any. Only opening, closing and the calls on windows are slow, and none waits for a peer.
 * Errors:  as in engine.h. Any failure of a put, a get or a peer fails the whole group: it then
 *          leaves all windows alone, and tells its peers. */
#pragma once

#include "engine/hub.h"

#define RY_RMA_MOST_RANKS (1U << 21)

struct ry_rma_group;
struct ry_window;
struct ry_rma_op;

enum ry_rma_way {
	RY_RMA_DIRECT, /* The NIC moves the data, and the CPU writes signals through GDRCopy. */
	RY_RMA_STAGED, /* The GPU's copy engines move both, through pinned host memory. */
};

struct ry_rma_config {
	struct ry_engine *engine; /* borrowed */
	enum ry_rma_way way;
	int gpu;
	uint32_t piece_bytes; /* the most data in one message; the same on all ranks */
	unsigned parcels;     /* in each direction */
};

int ry_rma_open(const struct ry_rma_config *config, void *handle, struct ry_rma_group **out);
/* Connects the ranks in a ring, so that a lost one is noticed. Others connect at their first use.
 */
int ry_rma_join(struct ry_rma_group *group, void *const *handles, unsigned ranks, unsigned rank);
bool ry_rma_has_joined(struct ry_rma_group *group);
/* Whether nothing is on its way in or out, as far as this rank knows. */
bool ry_rma_is_idle(struct ry_rma_group *group);
void ry_rma_abort(struct ry_rma_group *group); /* Fails it. */
void ry_rma_close(struct ry_rma_group *group); /* and its windows */

int ry_rma_progress(struct ry_rma_group *group);
/* For a caller that comes once for each rank, and takes a put between its calls. Only every round
 * makes a pass, so that an idle rank costs nothing, and puts gather. */
int ry_rma_progress_for_a_rank(struct ry_rma_group *group);
/* A pass, unless another thread has made one since the last visit. Returns whether to come back
 * soon. */
bool ry_rma_visit(struct ry_rma_group *group);
int ry_rma_error(const struct ry_rma_group *group);

/* The n-th window that each rank opens is the same window. With `owns_signals`, nothing but
 * signals changes the words that they go to. */
int ry_window_open(struct ry_rma_group *group, const struct ry_memory *memory, bool owns_signals,
		   struct ry_window **out);
/* From now on, what peers put there is dropped, but our gets still land. Returns whether it is out
 * of use. */
bool ry_window_drain(struct ry_window *window);
/* If it is still in use, the group fails. */
void ry_window_close(struct ry_window *window);

struct ry_place {
	struct ry_window *window;
	uint64_t offset;
};

struct ry_rma_request {
	uint32_t rank;
	bool is_get;
	struct ry_place local, remote; /* Their windows may be NULL if the size is 0. */
	uint64_t size;
	struct ry_place signal; /* none without a window */
	uint64_t addend;
};

/* Only queues it. A put is done once its source may change, and a get once its data is visible. */
int ry_rma_post(struct ry_rma_group *group, const struct ry_rma_request *request,
		struct ry_rma_op **out);
/* Frees the operation once it is done. */
int ry_rma_test(struct ry_rma_group *group, struct ry_rma_op *op, int *done);
