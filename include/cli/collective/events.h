/* events.h: a cache of one GPU's CUDA events.
 * Threads: any whose current context is that GPU's.
 * Calls return 0 or CUDA's error. The types match the driver's, so no CUDA header is needed. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#define RY_CUDA_OUT_OF_MEMORY 2U
#define RY_CUDA_NOT_READY 600U
#define RY_CUDA_EVENT_DISABLE_TIMING 2U

struct CUevent_st;

struct ry_event_driver {
	unsigned (*create)(struct CUevent_st **event, unsigned flags);
	unsigned (*query)(struct CUevent_st *event);
	unsigned (*destroy)(struct CUevent_st *event);
};

struct ry_event {
	struct CUevent_st *handle;
	STAILQ_ENTRY(ry_event) link;
};

struct ry_event_cache {
	struct ry_event_driver driver;
	pthread_mutex_t lock;
	STAILQ_HEAD(, ry_event) returned;
};

void ry_event_cache_init(struct ry_event_cache *cache, struct ry_event_driver driver);

/* An event with no work pending, which is the caller's until it is given back. */
unsigned ry_event_take(struct ry_event_cache *cache, struct ry_event **out);

/* Its work may still be pending. */
void ry_event_give_back(struct ry_event_cache *cache, struct ry_event *event);

/* Destroys the events that were given back. The cache stays usable. */
unsigned ry_event_cache_empty(struct ry_event_cache *cache);
