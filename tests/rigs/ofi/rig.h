/* rig.h: two real endpoints on loopback. libfabric reads FI_PROVIDER once, so these tests rely on
 * Check giving each a process of its own. */
#pragma once

#include "ofi/reach.h"

#define COUNT(array) (int)(sizeof(array) / sizeof(*(array)))
#define RIG_EVENTS_MAX 64

/* Loop tests index this. The first RIG_SOCKET_PROVIDERS run over sockets. */
enum {
	RIG_NATIVE_TCP,
	RIG_LAYERED_TCP,
	RIG_SHM,
	RIG_PROVIDERS,
	RIG_SOCKET_PROVIDERS = RIG_SHM
};

struct rig_side {
	struct ry_endpoint *endpoint;
	int network; /* the descriptor of its namespace; 0 for the test's own */
	struct ry_completion events[RIG_EVENTS_MAX];
	unsigned event_count;
};

struct rig {
	struct ry_nic_list list;
	const struct ry_nic *nic;
	struct rig_side from, to;
	uint64_t target; /* `to`, as `from` knows it */
};

/* A source on `from` and a zeroed destination on `to`, both registered. */
struct rig_transfer {
	uint8_t *source, *destination;
	struct ry_mr source_mr, destination_mr;
	struct ry_rma write;
	struct ry_op op;
};

void rig_discover(struct rig *rig, int provider);
struct ry_endpoint *rig_endpoint(const struct rig *rig, enum ry_role role, bool waitable);
/* `from` gets this role, and `to` its counterpart. */
void rig_pair(struct rig *rig, enum ry_role role, bool waitable);
void rig_open(struct rig *rig, int provider, enum ry_role role, bool waitable); /* does both */
void rig_close(struct rig *rig);
void rig_close_side(struct rig_side *side);

/* Moves this thread into the side's network, where new sockets are then made. */
void rig_visit(const struct rig_side *side);

/* Polls and ticks once, keeping the completions. Skips a closed side. */
void rig_poll_side(struct rig_side *side);
void rig_poll(struct rig *rig);
void rig_poll_until(struct rig *rig, unsigned from_events, unsigned to_events);
void rig_poll_a_while(struct rig *rig);

void rig_prepare(struct rig *rig, struct rig_transfer *transfer, size_t length);
void rig_post_write(struct rig *rig, struct rig_transfer *transfer);
void rig_release(struct rig_transfer *transfer); /* after the endpoints closed */

/* Gets one message across, and forgets all completions. */
void rig_exchange(struct rig *rig);
enum ry_tcp_probe_result rig_probe(const struct ry_endpoint *from, const struct ry_address *to);
unsigned rig_open_descriptors(void);

/* Repeats a post for as long as it asks for that. */
#define RIG_POST(rig, post) \
	do { \
		int result_; \
		while ((result_ = (post)) == -EAGAIN) \
			rig_poll(rig); \
		ck_assert_int_eq(result_, 0); \
	} while (0)

/* From here on, collects warnings instead of printing them. */
void rig_capture_warnings(void);
unsigned rig_warning_count(void);
void rig_expect_last_warning(const char *part);
void rig_expect_one_warning(const char *part);

/* Enters a network of the test's own if the system allows, and names lo either way. */
void rig_confine(void);
