/* private.h: the state of the link part, and what its files offer each other. */
#pragma once

#include "base/pool.h"
#include "base/system.h"
#include "base/text.h"
#include "engine/link.h"
#include "ofi/reach.h"
#include "proto/channel.h"
#include "proto/health.h"
#include "proto/lag.h"
#include "proto/pairing.h"
#include "proto/stripe.h"

enum ry_rail_state {
	RY_RAIL_OPEN,
	RY_RAIL_BROKEN, /* Its endpoint has an address, but is neither polled nor posted to. */
};

struct ry_rail {
	struct ry_endpoint *control;
	struct ry_links *links;
	enum ry_rail_state state;
	unsigned index;
	unsigned posted_receives, posted_probes, unfinished_spares;
	int room;	    /* for sends, before the reserve; negative while that is in use */
	uint64_t filled_at; /* when `room` last ran out */
	uint32_t epoch;	    /* counts replacements of the endpoint */
	uint64_t retry_at;
	unsigned tcp_failures;		/* in a row, towards any peers */
	uint64_t answered_at, asked_at; /* by any peer; of those that are not in doubt */
	uint64_t silent_nic;		/* a peer's that is avoided on it, since it last answered */
	struct ry_control_job job;
};

struct ry_links {
	struct ry_core *core;
	/* Masks of rails. */
	uint8_t busy_rails, rails_used_since_tick;
	uint8_t heard_rails;
	uint8_t unpaired_rails; /* reported as reaching nothing */
	uint8_t dead_rails;

	struct ry_lag lag, write_lag, cpu_lag;
	unsigned sending, crowd; /* peers with transfers; and how many of them are a crowd */
	uint64_t crowded_until;	 /* It has lately sent to several peers for each rail at once. */
	double detour;		 /* Nanoseconds that a path must gain over a peer's favourite. */
	unsigned spent_budgets;	 /* in this tick */
	uint64_t turns[RY_BUDGETS];

	struct ry_pool packets;
	unsigned shared_packets_out, spare_packets_out;

	struct ry_list refused;	   /* the peers that retry a post, next first */
	struct ry_list active;	   /* Ticks look only at these peers, so idle ones cost nothing. */
	struct ry_list keepalives; /* the peers that have not departed, next keepalive first */
	unsigned peer_count;	   /* of those */
	struct ry_list unused;	   /* the peers without users */
	uint32_t generation;	   /* of the newest link */
	uint64_t keepalive_at;
	unsigned tcp_probes;
	struct ry_rail rails[RY_MAX_RAILS];
};

/* What became of the last probe that asked for a completion. */
enum ry_nic_answer {
	RY_NIC_UNKNOWN,
	RY_NIC_ACKNOWLEDGED,
	RY_NIC_FAILED,
};

struct ry_path {
	uint8_t rail, peer_rail, pair;
	bool resolved;
	uint8_t unfinished_spares; /* limited, so that a dead path cannot collect them all */
	uint8_t echo_tries;
	uint8_t epoch;	  /* counts the changes of the peer's address */
	bool outage;	  /* A TCP probe has failed since its last answer. */
	bool delivered;	  /* a write, since the last tick */
	bool crowded_out; /* A probe that would prove its silence has found no room. */
	uint64_t target;
	struct ry_path *next_carrying;
	struct ry_pace pace;
	uint64_t moved_at;    /* when it last delivered a write, or got one while it had none */
	uint64_t stalled_for; /* at the last tick */
	uint64_t answering_since;
	uint64_t heard_at; /* a probe, an echo or a write's delivery */
	struct ry_path_health health;

	uint64_t probe_at, probed_at;
	uint64_t backoff_since; /* Probes grow rarer from here on. */
	int tcp_probe;		/* negative unless one is open */
	bool tcp_held;		/* That one has connected, and is kept open. */
	uint8_t tcp_failures;	/* in a row */
	enum ry_tcp_probe_result tcp_result;
	enum ry_nic_answer nic_answer;
	uint64_t nic_answered_at, tcp_probed_at, reset_at;
	uint64_t tcp_refused_since; /* void if that was before its silence began */
};

/* The masks are sets of pairs. */
struct ry_path_set {
	struct ry_path *control; /* carries the channel */
	uint64_t carrying;	 /* those of the chosen that get new writes */
	struct ry_path *favourite;
	struct ry_path *first_carrying; /* the same as a list, which is quicker to walk */
	uint64_t chosen;
	uint64_t up;
	uint64_t with_lanes;
	uint64_t answered; /* at any time */
	uint64_t probed;   /* by the peer, at any time */
	uint64_t suspect;  /* until their next answer */
	uint64_t avoided;
	uint64_t retried; /* the avoided that are taking their second test */
	uint64_t missed;  /* They were in use when they were last given up. */
	uint64_t pending_echoes, pending_failures;
	bool woke_standby;
	bool reported; /* the rails that reach nothing */
	unsigned peer_rails;
	unsigned expected; /* how many are chosen, or likely to be */
	uint64_t first_answer_at;
	struct ry_pairing pairing;
	struct ry_address addresses[RY_MAX_RAILS]; /* of the peer's control endpoints */
};

/* Records that have yet to be added to the channel. */
enum ry_pending {
	RY_PENDING_HELLO = 1,
	RY_PENDING_ADDRESSES = 2,
	RY_PENDING_FAILURES = 4,
	RY_PENDING_WAKE = 8,
};

enum ry_liveness {
	RY_ALIVE,	  /* or not silent for long enough to tell */
	RY_PAUSED,	  /* It is past the timeout, but its host answers. */
	RY_LOST,	  /* until it is heard again */
	RY_LOST_AND_TOLD, /* Likewise, and the user has been warned. */
};

/* Our link to one peer. */
struct ry_link {
	struct ry_peer peer;
	struct ry_links *links;
	struct ry_channel channel;
	struct ry_link_events events;

	/* Forgetting. */
	uint64_t to;
	uint32_t generation, peer_generation; /* The second is 0 until the peer is heard. */
	uint32_t addresses_packet;	      /* the last that told it ours */
	struct ry_list unused_link, written_off;
	uint64_t unused_since;

	/* Sending on the channel. */
	struct ry_list unacked;
	struct ry_list in_transit; /* packets that we are done with, but the provider is not */
	struct ry_packet *unsent;  /* the first of those never posted */
	struct ry_packet *open;	   /* the last, while records may be added to it */
	uint32_t max_packet;
	uint32_t needs_ack; /* the last packet with something that we reported as sent */
	unsigned packets_out;
	unsigned pending; /* enum ry_pending */
	bool pending_above, pending_goodbye, pending_ack;
	bool short_of_room;
	bool greeted; /* It has acknowledged our hello. */
	bool resending;
	uint32_t resend_from;
	struct ry_list refused_link;
	unsigned refusals;
	uint64_t refused_since, post_again_at;

	/* Receiving on it. */
	struct ry_list early_packets;

	/* Liveness. */
	struct ry_list active_link, keepalive_link;
	enum ry_liveness liveness;
	unsigned users, waits, transfers, watchers[RY_WATCHES];
	/* Since the last tick. It is heard only by proof that it also hears us. */
	bool heard, acked, write_delivered;
	bool heard_in_vain; /* after a silence, but it has acknowledged nothing */
	bool was_awaited;
	bool granted, denied; /* a probe, in this tick */
	uint8_t next_pair;
	bool refused;	       /* Its host says that its endpoints are gone. */
	bool send_declined;    /* since it was last heard */
	bool was_probed;       /* likewise */
	uint64_t heard_at;     /* 0 until the first tick */
	uint64_t silent_since; /* 0 unless an answer is overdue */
	uint64_t host_heard_at, tcp_stalled_at, tcp_failed_at;
	uint64_t acked_at, delivered_at;
	/* Without an ack: leaving out silences; and counting them, while TCP probes connect. */
	uint64_t stuck_since, blocked_since;
	uint32_t large_packet; /* the first without an ack, in the last silence */
	uint32_t idle_packets; /* sent and received, when it fell idle */
	uint64_t idle_since, keepalive_at;

	struct ry_path_set paths;
	struct ry_path by_pair[];
};

static inline struct ry_link *ry_link_of(const struct ry_peer *peer)
{
	return RY_OWNER(peer, struct ry_link, peer);
}

static inline struct ry_path *ry_path_of(const struct ry_link *link, unsigned pair)
{
	size_t index = ry_rail_of(pair) * link->paths.peer_rails + ry_peer_rail_of(pair);
	return (struct ry_path *)&link->by_pair[index];
}

static inline uint64_t ry_link_clock(const struct ry_link *link)
{
	return link->peer.core->clock;
}

static inline bool ry_link_departed(const struct ry_link *link)
{
	return link->peer.state == RY_PEER_DEPARTED;
}

/* Whether NCCL waits for the peer; and whether anything does. */
static inline bool ry_link_awaited(const struct ry_link *link)
{
	return link->waits || link->send_declined || link->watchers[RY_WATCH_ALWAYS] ||
	       (link->watchers[RY_WATCH_SENT] && (link->was_probed || link->refusals ||
						  link->channel.acked != link->channel.opened));
}

static inline bool ry_link_waiting(const struct ry_link *link)
{
	return ry_link_awaited(link) || link->channel.acked != link->channel.opened;
}

/* The same for all processes that use that NIC, and never 0. */
static inline uint64_t ry_peer_nic(const struct ry_link *link, const struct ry_path *path)
{
	const struct ry_hello *hello = &link->peer.hello;
	uint64_t host = hello->boot_id + ry_text_hash(hello->host);
	return (31 * host + ry_text_hash(hello->nics[path->peer_rail])) << 1 | 1;
}

/* Probes cost what a process that is short of CPU lacks, so it waits this long before any. */
static inline uint64_t ry_links_thrift(const struct ry_links *links)
{
	return 8 * links->cpu_lag.time;
}

static inline uint64_t ry_write_is_late_after(const struct ry_links *links)
{
	return 2 * ry_probe_gap(ry_max(links->lag.time, links->write_lag.time));
}

/* Silent for so long that its TCP connections are worth checking. */
static inline bool ry_path_is_unheard(const struct ry_link *link, const struct ry_path *path)
{
	return ry_health_silence(&path->health, ry_link_clock(link)) >
	       150 * RY_MS + 4 * link->links->lag.time;
}

/* Whether the NIC's answer to a probe would tell a paused peer from a lost one. A wrong guess is
 * silent too, so only the paths that work count. */
static inline bool ry_path_nic_can_tell(const struct ry_link *link, const struct ry_path *path)
{
	return ry_core_traits(link->peer.core)->nic_acknowledges &&
	       (!link->paths.answered || link->paths.up & RY_BIT(path->pair));
}

static inline bool ry_path_probes_arrive(const struct ry_path *path)
{
	return path->nic_answer == RY_NIC_ACKNOWLEDGED && !path->unfinished_spares;
}

/* While connections keep stalling, the fault is in the network, and the peer is not just paused. */
static inline bool ry_link_connections_stall(const struct ry_link *link)
{
	return link->tcp_stalled_at && ry_link_clock(link) - link->tcp_stalled_at < 5 * RY_SECOND;
}

/* Where a budget runs out, peers take turns, and so do the paths of each. */
static inline bool ry_link_spend(struct ry_link *link, const struct ry_path *path,
				 enum ry_budget budget)
{
	struct ry_links *links = link->links;
	if (links->spent_budgets & RY_BIT(budget) ||
	    !ry_process_spend(links->core->config.process, budget, &links->turns[budget])) {
		links->spent_budgets |= RY_BIT(budget);
		link->denied = true;
		return false;
	}
	link->granted = true;
	link->next_pair = (path->pair + 1) % 64;
	return true;
}

static inline void ry_link_activate(struct ry_link *link)
{
	ry_list_append_once(&link->links->active, &link->active_link);
}

static inline void ry_link_raise(struct ry_link *link, enum ry_link_event kind)
{
	link->events.kinds |= kind;
	ry_peer_flush_soon(&link->peer);
}

static inline void ry_link_ack_now(struct ry_link *link)
{
	link->pending_ack = true;
	ry_peer_flush_soon(&link->peer);
}

static inline void ry_links_use_rail(struct ry_links *links, unsigned rail)
{
	links->busy_rails |= 1U << rail;
	links->rails_used_since_tick |= 1U << rail;
}

/* packet.c: the channel's buffers, for both directions, from one pool. */

/* Whose share of the pool a packet comes from. No share can starve another. */
enum ry_packet_use {
	RY_PACKET_RECEIVING,
	RY_PACKET_NUMBERED, /* kept until the peer acknowledges it */
	RY_PACKET_SPARE,    /* a bare header, a copy to resend, or one that came early */
	RY_PACKET_EXTRA,    /* In no share: the pool has grown by one for it. */
};

struct ry_packet {
	struct ry_op op;
	struct ry_list link;
	struct ry_link *owner;
	enum ry_packet_use use;
	bool posted;  /* The provider has it. */
	bool retired; /* Free it once the provider is done. */
	bool copy;    /* It counts among its path's unfinished spares. */
	uint8_t rail; /* of one for receiving */
	uint8_t path_epoch;
	struct ry_path *path;		      /* where one for sending was last posted */
	_Alignas(64) struct ry_header header; /* The records follow. */
};

static inline char *ry_packet_bytes(struct ry_packet *packet)
{
	return (char *)packet + offsetof(struct ry_packet, header);
}

int ry_packets_open(struct ry_links *links);
void ry_packets_close(struct ry_links *links); /* after the control endpoints */
int ry_packets_admit_peer(struct ry_links *links);
void ry_packets_forget_peer(struct ry_links *links);
/* For a broken rail's new endpoint. Drops the lock. */
int ry_packets_register_on(struct ry_rail *rail);

/* These return NULL when the share is spent; the share for receiving never is. */
struct ry_packet *ry_packet_for_receiving(struct ry_links *links);
struct ry_packet *ry_packet_numbered(struct ry_link *link);
struct ry_packet *ry_packet_spare(struct ry_links *links);
bool ry_packets_have_spare(const struct ry_links *links);
struct ry_packet *ry_packet_extra(struct ry_link *link);

/* Moves a received packet to the spare share, so that it can be kept. False if that is too full. */
bool ry_packet_keep(struct ry_links *links, struct ry_packet *packet);
/* Takes a packet out of its share, if there is memory for another in its place. */
bool ry_packet_write_off(struct ry_links *links, struct ry_packet *packet);
bool ry_packets_scarce(const struct ry_links *links);
void ry_packet_free(struct ry_links *links, struct ry_packet *packet);
void *ry_packet_descriptor(const struct ry_links *links, const struct ry_packet *packet,
			   unsigned rail);

/* peer.c */

void ry_link_on_address(struct ry_link *link, const struct ry_endpoint_record *record);
void ry_link_depart(struct ry_link *link);

/* forget.c */

void ry_link_pair(struct ry_link *link, uint64_t peer_generation);
/* A peer that has forgotten us needs our addresses to say so. */
void ry_link_remind(struct ry_link *link);
/* Whether the packet is for a link of ours, past or present. */
bool ry_links_are_addressed(const struct ry_links *links, const struct ry_header *header);

/* room.c */

void ry_room_open(struct ry_rail *rail);
bool ry_room_in_reserve(const struct ry_rail *rail, const struct ry_path *path, uint8_t flags);
bool ry_room_for_probe(const struct ry_rail *rail, const struct ry_path *path);

/* tx.c: the sending half of a channel. */

/* Makes the path's target. -ENOENT if the peer has yet to tell that address. */
int ry_path_resolve(struct ry_link *link, struct ry_path *path);
/* Starts a packet even if the window is full, if there is memory for it. */
void ry_tx_force_room(struct ry_link *link);
/* Of those that might not fit the MTU and have no ack; or else one that has its ack. */
uint32_t ry_tx_first_large_packet(const struct ry_link *link);
void ry_tx_on_ack(struct ry_link *link, uint32_t ack);
void ry_tx_on_sent(struct ry_links *links, struct ry_packet *packet, int error);
void ry_tx_resend(struct ry_link *link);
/* The channel has another path, or its own is back: what is unacknowledged goes at once. */
void ry_tx_on_new_path(struct ry_link *link);
/* Frees the shares of the packets that are stuck on paths that do not work. */
void ry_tx_write_off(struct ry_link *link);
bool ry_tx_has_room_for_probe(const struct ry_link *link, const struct ry_path *path);
/* Sends a probe or an echo over this path. False if it was refused. */
bool ry_tx_signal(struct ry_link *link, struct ry_path *path, uint8_t flags);
void ry_tx_discard(struct ry_link *link);

/* rx.c: the receiving half. */

/* Posts receive buffers up to the high mark. */
int ry_rx_refill(struct ry_rail *rail);

/* paths.c: the states of a peer's paths, and which of them carry traffic. */

enum ry_path_fault {
	RY_PATH_SILENT,
	RY_PATH_WRITES_FAIL,
	RY_PATH_WRITES_STALL,
	RY_PATH_PEER_SAYS,
};

enum ry_culprit {
	RY_CULPRIT_EITHER,
	RY_CULPRIT_OURS,
	RY_CULPRIT_THEIRS,
};

void ry_paths_init(struct ry_link *link);
void ry_paths_learn(struct ry_link *link, unsigned peer_rail, const struct ry_address *address);
/* Moves the channel: to a path on which the peer was heard, while none is known to work; or on to
 * the next one, when its packets are lost or refused. */
void ry_paths_follow(struct ry_link *link, struct ry_path *path);
void ry_paths_rotate(struct ry_link *link);
void ry_path_on_echo(struct ry_link *link, struct ry_path *path);
void ry_path_avoid(struct ry_link *link, struct ry_path *path, bool tell_peer);
void ry_path_abandon_writes(struct ry_link *link, const struct ry_path *path);
void ry_path_fail(struct ry_link *link, struct ry_path *path, enum ry_path_fault fault,
		  enum ry_culprit culprit);

/* probe.c and tcp_probe.c: gather the evidence for those states. */

/* Asks these paths for a sign of life. False if one is left unasked for now. */
bool ry_probe(struct ry_link *link, uint64_t pairs, enum ry_budget budget);
/* Judges, and sends the probes that are due. Returns whether an answer is worth waiting for. */
bool ry_probes_tick(struct ry_link *link);

/* Only if the path is unheard, and at most once in `gap`. */
void ry_path_start_tcp_probe(struct ry_link *link, struct ry_path *path, uint64_t gap);
void ry_path_check_tcp_probe(struct ry_link *link, struct ry_path *path);
/* For a path that is known to pass small packets. Returns whether a connection was reset. */
bool ry_path_reset_stalled(struct ry_link *link, struct ry_path *path);
void ry_probes_end(struct ry_link *link);

/* judge.c: weighs it. */

void ry_judge_echo(struct ry_link *link, struct ry_path *path);
void ry_judge_paths(struct ry_link *link);
/* How long a path must be silent before the user is told. */
uint64_t ry_judge_patience(const struct ry_link *link, const struct ry_path *path);
/* How long other paths must answer before a silent one is avoided. */
uint64_t ry_judge_time_to_avoid(const struct ry_links *links);

/* timers.c: acknowledgements, resending, keepalives and deadlines. */

/* A pause that cannot be told from a failure is waited out for no longer than this. */
#define RY_LONGEST_DOUBTFUL_PAUSE (600 * RY_SECOND)

void ry_timers_tick(struct ry_links *links, uint64_t elapsed);

/* report.c: what users see of peers and paths, in the log and in the stats. */

void ry_report_path(struct ry_link *link, const struct ry_path *path);
void ry_report_path_down(struct ry_link *link, const struct ry_path *path, enum ry_path_fault fault,
			 enum ry_culprit culprit);
void ry_report_path_up(const struct ry_link *link, const struct ry_path *path);
void ry_report_unpaired_rails(struct ry_link *link);
void ry_report_paused(const struct ry_link *link);
void ry_report_resumed(const struct ry_link *link);
void ry_report_tick(struct ry_link *link, uint64_t elapsed);
