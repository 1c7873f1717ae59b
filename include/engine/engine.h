/* engine.h: the endpoints, buffers and lock of one device, and all that NCCL asks of them.
 * Owns:    its listeners, comms, requests and regions. Borrows the NICs.
 * Threads: any. Calls take the engine's lock, but drop it to open or close an endpoint and to
 *          register NCCL's memory. None but ry_engine_leave waits for a peer.
 * Errors:  0 or -errno, logged where the cause is known. -EDOM is a bad argument, -EPROTO a
 *          mismatch between the ends, -EREMOTEIO a failure of the peer or the network. */
#pragma once

#include "engine/config.h"
#include "ofi/endpoint.h"
#include "stats/page.h"

struct ry_engine;
struct ry_listener;
struct ry_comm;
struct ry_region;
struct ry_request;

int ry_engine_open(const struct ry_engine_config *config, struct ry_engine **out);

/* The process is exiting, so faults are no longer news. False if the engine stays locked: exit()
 * may have been called by a signal handler, on the very thread that holds the lock. */
bool ry_engine_prepare_exit(struct ry_engine *engine);

/* Hangs up every comm, and lingers until the peers have what we reported as sent, or until 2 s
 * after `began`. Afterwards the engine is inert, but other threads may still call it.
 * Returns false if a peer has not answered. */
#define RY_LINGER_FOR_GOODBYE (50 * RY_MS) /* instead, if they lack only that */
bool ry_engine_leave(struct ry_engine *engine, uint64_t began);
void ry_engine_close(struct ry_engine *engine); /* Takes NULL. */

/* Polls and runs the timers, unless NCCL is doing so. Returns whether to come back soon. */
bool ry_engine_visit(struct ry_engine *engine);

/* Closes what `owner` left open. */
void ry_engine_evict(struct ry_engine *engine, const void *owner);
/* Whether it has a listener or a comm. Never waits. */
bool ry_engine_in_use(struct ry_engine *engine);
/* Since this engine opened. */
void ry_engine_counters(struct ry_engine *engine, struct ry_counters *counters);

/* In the child of a fork, where none of the engines' threads exist. */
void ry_engines_forget(void);

/* Connecting. A NULL comm means "ask again". */
int ry_listen(struct ry_engine *engine, const void *owner, void *bytes, struct ry_listener **out);
int ry_connect(struct ry_engine *engine, const void *owner, const void *bytes,
	       struct ry_comm **out);
int ry_accept(struct ry_listener *listener, struct ry_comm **out);
struct ry_engine *ry_listener_engine(const struct ry_listener *listener);
struct ry_engine *ry_comm_engine(const struct ry_comm *comm);
void ry_listener_close(struct ry_listener *listener);

/* With work in flight these two abort the comm. Once they return, the memory is left alone. */
void ry_comm_close(struct ry_comm *comm);
void ry_deregister(struct ry_comm *comm, struct ry_region *region);
int ry_register(struct ry_comm *comm, const struct ry_memory *memory, struct ry_region **out);

/* Transfers. A NULL request means "ask again". */
int ry_send(struct ry_comm *comm, const void *data, size_t size, int tag, struct ry_region *region,
	    struct ry_request **out);
int ry_receive(struct ry_comm *comm, int count, void *const *data, const size_t *sizes,
	       const int *tags, void *const *regions, struct ry_request **out);
/* Makes what was received visible to the GPU; needs traits.self_read. Here a NULL request means
 * "nothing to do". */
int ry_flush(struct ry_comm *comm, int count, void *const *data, const int *sizes,
	     void *const *regions, struct ry_request **out);
/* Frees the request once it is done. `sizes` may be NULL. */
int ry_test(struct ry_request *request, int *done, int *sizes);
