/* message.h: the top part of an engine: listeners, comms and their requests, as NCCL knows them.
 * Small messages travel eagerly in the channel. A large one is announced by an RTS (request to
 * send), answered by a CTS (clear to send) that describes the buffer, and then written there. If
 * the CTS has been sent ahead, the message needs no RTS: it is written *directly*.
 * Nothing here polls or flushes. Errors are those of engine.h. */
#pragma once

#include "engine/bulk.h"

struct ry_messages;
struct ry_listener;
struct ry_comm;
struct ry_request;

int ry_messages_open(struct ry_core *core, struct ry_links *links, struct ry_bulk *bulk,
		     struct ry_messages **out);
/* Takes NULL. The peers' shares must be freed first. */
void ry_messages_close(struct ry_messages *messages);
int ry_messages_add_peer(struct ry_peer *peer);
void ry_messages_free_peer(struct ry_peer *peer);

/* Close the listeners and comms of one owner, or of all. Both drop the lock. */
void ry_messages_evict(struct ry_messages *messages, const void *owner);
void ry_messages_evict_all(struct ry_messages *messages);
/* Tells the peers that every comm has ended, for an engine that is leaving. */
void ry_messages_hang_up(struct ry_messages *messages);
bool ry_messages_in_use(const struct ry_messages *messages); /* needs no lock */
/* Whether the only communicator that they have served was aborted. */
bool ry_messages_were_aborted(const struct ry_messages *messages);
/* Lists what waits in the stats, if that is due. */
void ry_messages_tick(struct ry_messages *messages);

/* What the parts below have to say. */
void ry_messages_on_record(struct ry_messages *messages, struct ry_peer *peer,
			   const struct ry_record *record);
void ry_messages_on_goodbye(struct ry_peer *peer);
void ry_messages_on_link_events(struct ry_peer *peer, const struct ry_link_events *events);
void ry_messages_on_bulk_event(struct ry_messages *messages, struct ry_bulk_event *event);
/* Adds the records that the peer's comms have for it. False if some are left. */
bool ry_messages_add_pending(struct ry_peer *peer);
/* The next flush sends the CTS records that were waiting to share a packet. */
void ry_messages_release_cts(struct ry_messages *messages);

/* Connecting. A connect is answered as soon as it arrives; accept only collects the comm. */

/* Warns of a failure to make a peer or a comm, and returns -ENOMEM. */
int ry_messages_explain_no_room(const struct ry_messages *messages, int error);
int ry_listener_new(struct ry_messages *messages, const void *owner, bool is_hub, void *handle,
		    struct ry_listener **out);
bool ry_listener_was_reached(const struct ry_listener *listener);
int ry_listener_take_comm(struct ry_listener *listener, struct ry_comm **out);
void ry_listener_end(struct ry_listener *listener);
struct ry_core *ry_listener_core(const struct ry_listener *listener); /* needs no lock */

int ry_connect_read_handle(const struct ry_core *core, const void *bytes, struct ry_handle *handle);
struct ry_comm *ry_connect_find(struct ry_messages *messages, const struct ry_handle *handle);
int ry_connect_begin(struct ry_messages *messages, struct ry_peer *peer, const void *owner,
		     const struct ry_handle *handle, struct ry_comm **out);
/* Stores the comm once it is accepted. After an error the comm is gone. */
int ry_connect_check(struct ry_comm *comm, struct ry_comm **out);

/* Hubs, as engine/hub.h describes them. */

void ry_members_add(struct ry_listener *hub, struct ry_comm *comm, uint32_t member,
		    enum ry_watch watch);
int ry_hub_error(const struct ry_listener *hub);
struct ry_comm *ry_members_take_news(struct ry_listener *hub, uint32_t *member, bool *sends);
bool ry_comm_peer_has_finished(const struct ry_comm *comm);
void ry_members_abort(struct ry_listener *hub);
int ry_comm_peek(struct ry_comm *comm, int32_t tag, int *size);
int ry_comm_expect_gpu(struct ry_comm *comm); /* Drops the lock. */

/* Comms. These three drop the lock; with work in flight, the last two abort the comm. */

int ry_comm_register(struct ry_comm *comm, const struct ry_memory *memory, struct ry_region **out);
void ry_comm_deregister(struct ry_comm *comm, struct ry_region *region);
void ry_comm_end(struct ry_comm *comm);

struct ry_core *ry_comm_core(const struct ry_comm *comm); /* needs no lock */
/* Warns of the comm's fault unless that was done. Returns its -errno, or 0 if there is none. */
int ry_comm_error(struct ry_comm *comm);
/* Whether the newest request's records should leave now. Otherwise they wait for the test that must
 * follow, and share their packet with those of further requests. */
bool ry_comm_is_prompt(const struct ry_comm *comm);

/* Requests. Check the arguments first; a post returns NULL if it cannot go yet, or ever. */

int ry_send_check(const struct ry_comm *comm, const void *data, size_t size,
		  const struct ry_region *region);
/* Until the caller has polled, a small message would rather wait for credit, or for a CTS that is
 * likely to have come, than go a slower way. */
struct ry_request *ry_send_post(struct ry_comm *comm, const void *data, uint32_t size, int32_t tag,
				struct ry_region *region, bool has_polled);
/* After the second try. Returns the comm's error, if any. */
int ry_send_decline(struct ry_comm *comm);

int ry_receive_check(const struct ry_comm *comm, int count, void *const *data, const size_t *sizes,
		     void *const *regions);
struct ry_request *ry_receive_post(struct ry_comm *comm, int count, void *const *data,
				   const size_t *sizes, const int *tags, void *const *regions);

/* This one checks for itself, and NULL means "nothing to do". */
int ry_flush_post(struct ry_comm *comm, int count, void *const *data, const int *sizes,
		  void *const *regions, struct ry_request **out);

struct ry_comm *ry_request_comm(const struct ry_request *request); /* needs no lock */
bool ry_request_is_done(const struct ry_request *request);
/* A byte for the engine, which starts at 0. */
uint8_t *ry_request_tested_after(struct ry_request *request);

enum ry_batch_state {
	RY_BATCH_NONE,	  /* Flush, and report the request. */
	RY_BATCH_POSTED,  /* Report it. Later sends may still be gathering, so do not flush. */
	RY_BATCH_GROWING, /* Do neither. The caller must come back, so the batch will leave. */
};

/* For a request that is done. A batch stays open while the caller adds to it between tests. */
enum ry_batch_state ry_request_batch(const struct ry_request *request);
/* Whether it is a send, and the provider has just refused packets to its peer. */
bool ry_request_awaits_turn(const struct ry_request *request);
/* Frees one that is done. `sizes` may be NULL. */
void ry_request_retire(struct ry_request *request, int *sizes);
