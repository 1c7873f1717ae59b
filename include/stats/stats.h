/* stats.h: one engine's page of counters, and its ring of recent events.
 * A shared page outlives its engine for as long as the process has another, and serves the next one
 * on the same rails. So a process's totals never fall, and its pages do not pile up.
 * Threads: open and close, any. The rest needs the engine's lock. */
#pragma once

#include "base/list.h"
#include "stats/page.h"

#include <stdatomic.h>

/* Picks the messages to time: all of them while they are few, and then one in many. */
struct ry_sampler {
	unsigned countdown;
	unsigned weight;    /* how many messages the next sample stands for */
	unsigned allowance; /* samples until it thins out */
};

struct ry_stats {
	struct ry_page *page;
	struct ry_sampler sends, receives;
	int fd; /* -1 if the page is private */
	struct ry_list link;
	unsigned capacity;     /* in peers */
	unsigned vacant, hand; /* how many entries no peer owns; the last of them to be reused */
	uint64_t owned[RY_PAGE_PEERS / 64];
	bool traced;
	bool spoke_last; /* A send was posted after the last arrival. */
	unsigned sampled_peers;
	uint64_t ticked_at, allowed_at;
	uint64_t joined_at;	/* A connect or an accept last succeeded. */
	uint64_t youngest_wait; /* the index of that, once the list is full */
};

struct ry_stats_config {
	const char *host, *provider;
	struct ry_launch launch;
	uint64_t network;
	unsigned rail_count;
	struct {
		const char *name;
		unsigned speed_mbps;
		bool standby;
	} rails[RY_PAGE_RAILS];
};

/* From now on pages are shared where that is possible. Until then they are private. */
void ry_stats_publish(void);

/* Returns 0, or -ENOMEM if not even private memory is to be had. */
int ry_stats_open(const struct ry_stats_config *config, struct ry_stats **out);
void ry_stats_close(struct ry_stats *stats); /* Takes NULL. */

/* Copies this page and the process's other shared ones. Returns how many, or 0 without memory.
 * Free each, and the array. */
size_t ry_stats_copy_pages(const struct ry_stats *stats, struct ry_page ***copies);

/* The index of this peer's counters on the page: its old one, a new one, or RY_OTHER_PEERS. */
uint32_t ry_stats_add_peer(struct ry_stats *stats, const char *host, uint32_t pid);
/* Its counters stay until many others have followed, and are then added to RY_OTHER_PEERS. */
void ry_stats_remove_peer(struct ry_stats *stats, uint32_t index);

/* Brings the page's `now` up to date, and returns it. */
uint64_t ry_stats_clock(struct ry_stats *stats);

/* At each tick of the engine. Returns the time since the last. */
uint64_t ry_stats_tick(struct ry_stats *stats, uint64_t now);

/* Once its countdown is at 0. Returns the sample's weight. */
unsigned ry_sampler_take(struct ry_sampler *sampler);

/* Books the time up to now, and lets old measurements fade. */
void ry_speed_age(struct ry_speed *speed, uint64_t now);

/* The event ends at the page's `now`. */
static inline void ry_stats_record(struct ry_stats *stats, struct ry_event event)
{
	struct ry_page *page = stats->page;
	event.ended = page->now;
	page->events[page->event_count % RY_PAGE_EVENTS] = event;
	atomic_thread_fence(memory_order_release); /* for readers in other processes */
	page->event_count++;
}

static inline void ry_stats_record_reset(struct ry_stats *stats, uint32_t in_lanes,
					 uint32_t out_lanes)
{
	ry_stats_record(stats, (struct ry_event){ .kind = RY_EVENT_RESET,
						  .value = in_lanes,
						  .detail = (int32_t)out_lanes });
}
