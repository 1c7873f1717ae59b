/* link.h: the lowest part of an engine. It gives each peer a reliable, ordered channel of records
 * over the control endpoints, finds out which paths work, and tells when a peer is lost.
 * It knows nothing of lanes or comms, and never calls up: packets and events are fetched from it.
 * A path is a pair of rails (proto/pairing.h), and a set of paths is a mask of pairs. */
#pragma once

#include "engine/core.h"
#include "ofi/endpoint.h"
#include "proto/handle.h"
#include "stats/history.h"

#define RY_PEER_TEXT 320

struct ry_links;
struct ry_rail;
struct ry_path;

/* Opens the control endpoints, and drops from the core's config the NICs that open none. The
 * buffers follow once the plan is made. Close takes NULL, and frees the peers too. */
int ry_links_open(struct ry_core *core, struct ry_links **out);
int ry_links_post_receives(struct ry_links *links);
void ry_links_close(struct ry_links *links);

/* Runs the timers. `elapsed` is the time since the last tick. */
void ry_links_tick(struct ry_links *links, uint64_t now, uint64_t elapsed);

/* Peers. Nobody knows a new one until it is started. Free it before that, or once forgotten. */

int ry_link_new(struct ry_links *links, uint64_t token, uint8_t rail_config, struct ry_peer **out);
void ry_link_start(struct ry_peer *peer);
void ry_link_free(struct ry_peer *peer);

void ry_links_fill_handle(const struct ry_links *links, struct ry_handle *handle);
/* Returns 0, or -EPROTO after a warning. */
int ry_link_learn_handle(struct ry_peer *peer, const struct ry_handle *handle);

/* Forgetting. A peer that is met again gets a new link, of a later generation. */

/* For a packet that lacks its sender's `to_us`: whether it calls for a link in place of that to
 * `peer`, which may be NULL; and whether it belongs to the link after all. */
bool ry_links_need_another(const struct ry_links *links, const struct ry_peer *peer,
			   const struct ry_header *header);
bool ry_link_admit_packet(struct ry_peer *peer, const struct ry_header *header);
void ry_link_forget(struct ry_peer *peer);
/* Each peer without users in turn, or NULL if there is none. */
struct ry_peer *ry_links_next_unused(struct ry_links *links);
/* For such a peer. Returns whether it is forgotten, and the provider has none of its packets. */
bool ry_link_forget_if_due(struct ry_peer *peer);

/* Receiving. Poll a rail, and hand each completion to ry_rail_complete. */

/* NULL while the rail's endpoint is being replaced. */
struct ry_rail *ry_links_rail(struct ry_links *links, unsigned index);
/* The rails that have lately carried a channel. The others need polling only now and then. */
uint8_t ry_links_busy_rails(const struct ry_links *links);

/* Returns the number of completions, or -errno if the endpoint must be replaced. */
int ry_rail_poll(struct ry_rail *rail, struct ry_completion completions[RY_POLL_MAX]);
void ry_rail_replace(struct ry_rail *rail);
void ry_rail_top_up(struct ry_rail *rail);

/* Returns a well-formed packet, or NULL. It must go to ry_rail_receive. */
const struct ry_header *ry_rail_complete(struct ry_rail *rail,
					 const struct ry_completion *completion);
/* `peer` is the sender, or NULL to drop the packet. Both return the packet whose records come next
 * in the channel, if any: read them, and then give it to ry_link_consume. */
const struct ry_header *ry_rail_receive(struct ry_rail *rail, struct ry_peer *peer,
					const struct ry_header *header);
const struct ry_header *ry_link_consume(struct ry_peer *peer, const struct ry_header *header);

/* For a hello, a goodbye, a path record, or the address of a control endpoint. */
void ry_link_on_record(struct ry_peer *peer, const struct ry_record *record);

/* Sending. Records gather in a packet until the next flush. Nothing waits here for room: who finds
 * none either declines its caller, or remembers the record and is asked again at a later flush. */

/* Returns a record with its common fields set, for the caller to finish; NULL without room. */
void *ry_link_add_record(struct ry_peer *peer, enum ry_record_type type, uint32_t comm,
			 size_t length);
uint32_t ry_link_longest_record(const struct ry_peer *peer);
/* NCCL is told that something is done which needs the last record, so a close waits for its ack. */
void ry_link_need_ack(struct ry_peer *peer);
/* A part above has records to add: at the next flush if urgent, otherwise by the next tick. */
void ry_link_want_flush(struct ry_peer *peer, bool urgent);

/* The number of the packet that holds the last record, and how far that packet has come. */
uint32_t ry_link_last_packet(const struct ry_peer *peer);
bool ry_link_has_posted(const struct ry_peer *peer, uint32_t packet);
bool ry_link_has_ack(const struct ry_peer *peer, uint32_t packet);

/* Adds this part's own pending records, which go before all others. False if they do not fit. */
bool ry_link_add_pending(struct ry_peer *peer);
/* Posts the packets, and takes the peer off those to flush. `complete` says that no part has a
 * record left to add. */
void ry_link_flush(struct ry_peer *peer, bool complete);
/* Peers whose posts were refused take turns. This puts the next among those to flush. */
void ry_links_retry_soon(struct ry_links *links);
bool ry_link_awaits_turn(const struct ry_peer *peer);

/* Events. A peer that has some is among those to flush. */

enum ry_link_event {
	RY_LINK_PATHS_CHANGED = 1,
	RY_LINK_STANDBY_WANTED = 2,
	RY_LINK_SILENT = 4,	      /* The peer is lost: it has not answered in time. */
	RY_LINK_REFUSED = 8,	      /* Likewise: its host refuses connections to it. */
	RY_LINK_PACKETS_STALLED = 16, /* It answers probes, but acknowledges nothing. */
	RY_LINK_WRITES_STALLED = 32,  /* It answers, but no write reaches it. */
	RY_LINK_PROBED = 64, /* over a new path. The echo leaves at the end of this flush. */
};

struct ry_link_events {
	unsigned kinds;
	uint64_t abandoned; /* paths whose writes must be ended */
	uint64_t recovered; /* paths that are back after an outage */
};

/* False if there are none. */
bool ry_link_take_events(struct ry_peer *peer, struct ry_link_events *events);

/* Liveness. Only a peer that something waits for has a deadline. */

/* Only a peer that has users gets keepalives while it is idle, and is sure to stay known. */
void ry_link_count_users(struct ry_peer *peer, int change);
/* Counts requests and connects that have begun or, if negative, ended. */
void ry_link_count_waits(struct ry_peer *peer, int change);
unsigned ry_link_waits(const struct ry_peer *peer);

/* When a peer is to be given up after its timeout, although no request waits for it. */
enum ry_watch {
	RY_WATCH_NONE,
	RY_WATCH_SENT, /* while a packet or a probe is unanswered, or cannot leave */
	RY_WATCH_ALWAYS,
	RY_WATCHES,
};

void ry_link_count_watchers(struct ry_peer *peer, enum ry_watch watch, int change);
/* A send found no room, and waits like a request until the peer is next heard. */
void ry_link_on_declined_send(struct ry_peer *peer);
bool ry_link_has_declined_send(const struct ry_peer *peer, uint64_t *age);
/* Whether it is silent while its host or NIC answers, and so has no deadline. */
bool ry_link_is_paused(const struct ry_peer *peer);
/* Whether all its paths have been asked in vain, for as long as one takes to be avoided.
 */
bool ry_link_is_mute(const struct ry_peer *peer);
bool ry_link_was_heard_after(const struct ry_peer *peer, uint64_t time);
/* Probes at once, if no path is known to work. */
void ry_link_seek_path(struct ry_peer *peer);
/* Walks the peers that are not idle. Start with NULL. */
struct ry_peer *ry_links_next_active(const struct ry_links *links, const struct ry_peer *peer);

/* Leaving. */

enum ry_backlog {
	RY_BACKLOG_NONE,
	RY_BACKLOG_GOODBYE, /* Only courtesies have yet to be acknowledged. */
	RY_BACKLOG_DATA,
};

void ry_link_say_goodbye(struct ry_peer *peer);
enum ry_backlog ry_link_backlog(const struct ry_peer *peer);

/* Paths, for bulk transfers. */

struct ry_path *ry_link_path(const struct ry_peer *peer, unsigned pair);
/* How many paths are likely to get new writes. */
unsigned ry_link_path_count(const struct ry_peer *peer);
/* For a multipath peer: the pair of the one that would deliver this many more bytes first, leaving
 * out the pairs in `except`; or -1. */
int ry_link_soonest_path(const struct ry_peer *peer, uint64_t except, size_t length, uint64_t now);
bool ry_path_has_writes(const struct ry_path *path);
/* Those that the peer may write over: it takes none without an echo from us. */
uint64_t ry_link_inward_paths(const struct ry_peer *peer);
/* Paths are chosen among those with a lane at both ends. */
void ry_link_set_lanes(struct ry_peer *peer, uint8_t our_rails, uint8_t peer_rails);

/* What becomes of writes shows whether a path, and the peer, work. */
void ry_link_count_transfers(struct ry_peer *peer, int change);
void ry_link_on_write_began(struct ry_peer *peer, struct ry_path *path, size_t length,
			    uint64_t now);
void ry_link_on_write_ended(struct ry_peer *peer, struct ry_path *path, size_t length,
			    bool delivered, uint64_t now);
void ry_link_on_write_failed(struct ry_peer *peer, struct ry_path *path);
/* The provider has taken no write for the path in this long. */
void ry_link_on_write_refused(struct ry_peer *peer, struct ry_path *path, uint64_t time);
/* How late answers and writes have lately been without a fault. 0 on a quiet network. */
uint64_t ry_links_lag(const struct ry_links *links);
/* Whether a path on this rail is in doubt, and no peer has answered there since. */
bool ry_links_doubt_rail(const struct ry_links *links, unsigned rail);
/* The path's writes are held up at our end, which says nothing about the path. */
void ry_link_excuse_writes(struct ry_peer *peer, struct ry_path *path);
/* They wait behind other paths' writes: the path may be avoided for that, but not called down. */
void ry_link_on_writes_crowded_out(struct ry_peer *peer, struct ry_path *path);
void ry_link_on_write_arrived(struct ry_peer *peer);

/* Our rails with a working path to this peer; and those that a probe or an echo has come in on
 * since the last call. */
uint8_t ry_link_working_rails(const struct ry_peer *peer);
uint8_t ry_links_take_heard_rails(struct ry_links *links);
const struct ry_address *ry_link_address(const struct ry_peer *peer, unsigned peer_rail);

/* Words. */

/* Such as "rank 3 of job 812 on node7 (process 4242, 10.0.0.7:41234)", with the address of that
 * rail of the peer's. */
void ry_link_describe(const struct ry_peer *peer, unsigned peer_rail, char text[RY_PEER_TEXT]);
/* Says why the peer is lost, after one of the four events of loss. False if that was said already.
 */
bool ry_link_explain_loss(struct ry_peer *peer, enum ry_link_event event, char *text, size_t size);
/* Brings the peer's name and paths up to date in the stats. */
void ry_link_publish(struct ry_peer *peer);
/* Fills in what this part knows. */
void ry_link_sample(const struct ry_peer *peer, struct ry_peer_sample *sample);
