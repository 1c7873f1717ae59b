/* crowd.h: many ranks, and connections between them that carry weightless messages. */
#pragma once

#include "rigs/sim/hosts.h"

/* One connection, with one message in flight. */
struct sim_edge {
	struct sim_host *from, *to;
	char *handle; /* until both ends have their comm */
	struct ry_listener *listener;
	struct ry_comm *sender, *receiver;
	struct ry_region *source, *destination;
	struct ry_request *send, *receive;
	unsigned sent, received, goal; /* messages */
	uint64_t received_at;
	int error;
};

extern struct sim_edge *sim_edges;
extern size_t sim_edge_count;
extern uint64_t sim_crowd_period; /* between the calls of an exchange, at first; 1 ms by default */

/* A plain world with no hosts yet. */
void sim_crowd_begin(bool tcp, size_t message_bytes, size_t most_edges);
/* Ranks that share their NICs. Returns the first; the others follow it in sim_hosts. */
struct sim_host *sim_add_machine(unsigned ranks, unsigned rails);
void sim_cut_machine(const struct sim_host *first, unsigned rail, struct sim_outage outage);
void sim_add_edge(struct sim_host *from, struct sim_host *to);
/* Starts the engines, and connects every edge. */
void sim_crowd_join(void);

/* Has every receiver wait for one more message. */
void sim_crowd_post_receives(void);
/* One message over every edge, or an error. Returns how long the slowest message took. */
uint64_t sim_crowd_exchange(void);
/* Keeps every edge busy. With `cores`, the ranks take turns on that many, and each call
 * costs time. */
void sim_crowd_stream(uint64_t time, unsigned cores);
void sim_crowd_end(void);
