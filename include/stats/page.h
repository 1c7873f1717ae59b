/* page.h: what one engine shows to other processes. It has one writer, under the engine's lock.
 * Counters only grow. Times are nanoseconds on the writer's monotonic clock.
 * Any change here needs a new RY_PAGE_VERSION. */
#pragma once

#include "base/launch.h"

#define RY_PAGE_NAME "railyard-stats" /* of its memfd */
#define RY_PAGE_MAGIC UINT64_C(0x647261796c696172)
#define RY_PAGE_VERSION 3

#define RY_PAGE_RAILS 8
#define RY_UNKNOWN_RAIL RY_PAGE_RAILS /* A write without immediate data does not tell its rail. */
#define RY_PAGE_PEERS 16384
#define RY_OTHER_PEERS 0 /* the entry for all peers that have none of their own */
#define RY_OTHER_PEERS_NAME "other peers"
#define RY_PAGE_EVENTS 4096
#define RY_PAGE_WAITS 512
#define RY_PAGE_TEXT 64
#define RY_BUCKETS 26
#define RY_PAGE_NIC_NAME 16

/* The lengths are in nanoseconds: about 2 s, and about 4 ms. */
#define RY_PERIODS 4
#define RY_PERIOD (UINT64_C(1) << 31)
#define RY_MOMENTS 4096
#define RY_MOMENT (UINT64_C(1) << 22)

/* In this order no two neighbours grow together, which gcc would make dearer by vectorizing. */
struct ry_traffic {
	uint64_t eager_messages, bulk_messages; /* A rail counts each chunk as a message. */
	uint64_t eager_bytes, bulk_bytes;
};

/* Bucket i is for times of at most 2^i microseconds, and the last for all the rest. */
struct ry_histogram {
	uint64_t buckets[RY_BUCKETS];
	uint64_t total_time;
};

/* The speed of large messages, over the time in which a part of one was under way. */
struct ry_speed {
	uint64_t recent_bytes, recent_time;
	uint64_t counted_until, under_way;
};

/* From worst to best, after the first. */
enum ry_health {
	RY_HEALTH_UNTRIED,
	RY_HEALTH_UNREACHABLE,
	RY_HEALTH_DOWN,
	RY_HEALTH_HELD_OFF,
	RY_HEALTH_UP,
	RY_HEALTHS,
};

/* What passed between one of our rails and one peer. Totals by rail or by peer are sums
 * of these. */
struct ry_rail_counters {
	struct ry_traffic sent, received;
	uint64_t waiting_time, retries, failovers, errors;
	uint8_t health[RY_PAGE_RAILS]; /* by the peer's rail */
};

enum ry_presence {
	RY_PRESENCE_GONE,
	RY_PRESENCE_ANSWERING,
	RY_PRESENCE_SILENT,
};

/* Time in which data was under way; and the same, divided among the peers that had some at once. */
struct ry_busy {
	uint32_t whole, shared;
};

/* What passed between us and one peer in one period. */
struct ry_period {
	uint32_t number;
	uint32_t waited;	  /* for the peer to post a send or a receive */
	struct ry_busy receiving; /* A direct write is not announced, so any open receive counts. */
	struct {
		float bytes;
		struct ry_busy busy;
	} rails[RY_PAGE_RAILS]; /* sent */
};

enum ry_failure {
	RY_FAILURE_NONE,
	RY_FAILURE_CLOSED, /* The peer closed or aborted a comm that had work. */
	RY_FAILURE_LOST,
	RY_FAILURE_OVERSIZE, /* It sent more than our receive takes. */
};

struct ry_peer_history {
	uint64_t moved_at, failed_at;
	uint32_t failure, paused;
	uint64_t counted[RY_PAGE_RAILS]; /* the bytes sent that periods have got */
	struct ry_period periods[RY_PERIODS];
};

/* What an engine was doing in one moment. NCCL posts receives before its GPU is ready, so they
 * show a wait only if the rank has done its own part. */
enum ry_stance {
	RY_STANCE_UNKNOWN,
	RY_STANCE_IDLE,
	RY_STANCE_HOLDING, /* It has only receives, and has sent nothing since the last arrival. */
	RY_STANCE_LISTENING, /* Likewise, but it spoke last to a peer that it would receive from. */
	RY_STANCE_WAITING,
};

#define RY_MOMENT_STANCE 7
#define RY_MOMENT_SENT 8

struct ry_peer_counters {
	char host[RY_PAGE_TEXT]; /* empty until the peer has said hello */
	char address[RY_PAGE_TEXT];
	struct ry_launch launch;
	uint32_t pid;
	uint32_t presence;
	char nics[RY_PAGE_RAILS][RY_PAGE_NIC_NAME];
	struct ry_peer_history history;
	uint64_t pending;		   /* requests and connects, at the last tick */
	uint64_t bulk_sent, bulk_received; /* messages */
	struct ry_speed speed;
	struct ry_histogram completion; /* of bulk sends, from posting to delivery */
	struct ry_rail_counters rails[RY_PAGE_RAILS + 1];
};

struct ry_page_rail {
	char name[RY_PAGE_TEXT];
	uint32_t speed_mbps;
	uint32_t standby;
	struct ry_speed speed;
	struct ry_histogram completion; /* of the chunks of bulk sends */
};

enum ry_event_kind {
	RY_EVENT_NONE,
	RY_EVENT_ENGINE_OPENED,
	RY_EVENT_ENGINE_CLOSED,
	RY_EVENT_PEER_MET,
	RY_EVENT_PEER_LEFT,
	RY_EVENT_COMM_OPENED, /* value: its id; detail: whether it sends */
	RY_EVENT_COMM_CLOSED, /* likewise */
	RY_EVENT_EAGER,	      /* value: messages sent since the last tick; detail: received */
	RY_EVENT_SEND,	      /* value: bytes; detail: tag */
	RY_EVENT_CHUNK,	      /* value: bytes; detail: whether it was delivered */
	RY_EVENT_RECEIVE,     /* value: bytes; detail: tag */
	RY_EVENT_RETRY,
	RY_EVENT_RESET, /* value: mask of incoming lanes; detail: of outgoing ones */
	RY_EVENT_PATH,	/* value: its health; detail: the peer's rail */
	RY_EVENT_ERROR, /* value: the comm's id */
	RY_EVENT_KINDS,
};

struct ry_event {
	uint64_t ended, duration;
	uint32_t value;
	int32_t detail;
	uint32_t peer; /* an index into the page's peers */
	uint8_t kind, rail;
	uint16_t reserved;
};

enum ry_wait_reason {
	RY_WAIT_ACCEPT, /* a connect */
	RY_WAIT_CTS,	/* sends */
	RY_WAIT_DELIVERY,
	RY_WAIT_RETRY,
	RY_WAIT_MESSAGE, /* receives */
	RY_WAIT_CHUNKS,
	RY_WAIT_GPU_COPY,
	RY_WAIT_FLUSH,
	RY_WAIT_ROOM,	 /* a send that was declined */
	RY_WAIT_CONNECT, /* an accept; its peer is not known */
	RY_WAIT_REASONS,
};

struct ry_wait {
	uint64_t age;
	uint32_t peer, comm;
	uint32_t size;
	int32_t tag;
	uint32_t reason;
	uint32_t behind; /* later requests of its comm that are not listed */
};

struct ry_waits {
	uint64_t edition; /* odd while they are being written */
	uint64_t taken_at;
	uint64_t total; /* listed or not */
	uint64_t count;
	struct ry_wait list[RY_PAGE_WAITS];
};

/* What belongs to no one peer. */
struct ry_counters {
	uint64_t dropped_packets, resent_packets;
	uint64_t resets, retries;
	uint64_t registrations;
	uint64_t flushes, eager_copies_to_gpu;
};

struct ry_page {
	uint64_t magic; /* set last */
	uint32_t version;
	uint32_t pid;  /* in the writer's namespace */
	uint32_t open; /* whether an engine is using it */
	uint32_t rail_count;
	uint64_t peer_count;
	uint64_t now; /* as of the last tick, or later */
	char host[RY_PAGE_TEXT];
	char provider[RY_PAGE_TEXT];
	struct ry_launch launch;
	struct ry_page_rail rails[RY_PAGE_RAILS];
	struct ry_counters counters;
	uint64_t network;  /* the inode of its network namespace */
	uint64_t connects; /* begun */
	uint64_t moved_at, sent_at, sampled_at;
	uint8_t moments[RY_MOMENTS];
	struct ry_waits waits;
	uint64_t event_count;
	struct ry_event events[RY_PAGE_EVENTS];
	struct ry_peer_counters peers[];
};
