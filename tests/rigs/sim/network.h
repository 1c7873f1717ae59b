/* network.h: hosts, their rails, and the faults between them. This stands in for the ofi layer. */
#pragma once

#include "base/list.h"
#include "engine/engine.h"
#include "rigs/sim/world.h"

/* What becomes of traffic that cannot get through. A write is never lost without an error. */
enum sim_barrier {
	SIM_HOLDS,   /* The transport keeps trying, in silence. */
	SIM_DROPS,   /* Likewise, but packets vanish. */
	SIM_ERRORS,  /* Operations fail, and some land later all the same. */
	SIM_REFUSES, /* Posts are refused. */
	SIM_BARRIERS,
};

struct sim_outage {
	bool outbound, inbound;
	enum sim_barrier barrier;
	bool blocks_opening; /* of endpoints on that NIC */
	bool blocks_self_reads;
	bool rejects_tcp_probes; /* as a firewall may */
	bool writes_only;	 /* as with a wrong MTU */
};

struct sim_rail {
	struct ry_nic nic;
	struct sim_host *host;
	unsigned index;
	unsigned network; /* Rails reach each other if this is equal. */
	unsigned subnet;  /* What ry_endpoint_shares_subnet compares; 0 if it cannot tell. */
	struct sim_outage outage;
	bool refuses_memory;   /* Its lanes register nothing. */
	bool has_failed;       /* at any time */
	struct sim_rail *port; /* whose rate and queues it uses: its own, or a fellow rank's */
	unsigned rate_mbps;    /* 0 for no limit */
	uint64_t sending_until, receiving_until;
	uint64_t bytes_written; /* by writes from or to it that landed */
	uint64_t self_reads;
	struct ry_list endpoints;
	uint32_t last_port;
};

enum sim_host_state {
	SIM_RUNNING,
	SIM_STOPPED,
	SIM_KILLED,
};

/* A machine with one process, which has one engine. */
struct sim_host {
	unsigned index;
	enum sim_host_state state;
	struct sim_rail rails[RY_MAX_RAILS];
	struct ry_engine_config config;
	struct ry_process_state process;
	struct ry_engine *engine;
	uint64_t longest_nap; /* A busy CPU delays its progress thread by up to this. */
	uint64_t slow_calls;  /* how long it takes to open or close an endpoint again */
	bool lacks_threads;   /* No control thread will start. */
	uint64_t posts, bytes_posted, cpu_used; /* for a scheduler */
	uint64_t probes, tcp_probes, refused_packets, refused_writes, polls;
	/* What it has logged. */
	unsigned warnings, rails_down, rails_back, rails_useless, pauses, resumptions, replacements;
	char last_warning[400];
};

/* Chances are per thousand. */
struct sim_network {
	unsigned refusal, loss, duplication, garbage, write_error;
	unsigned breakage;     /* of a lane's queue, for good, when it has something to report */
	unsigned segment_loss; /* which stalls a TCP connection until it has retransmitted */
	/* Unless 0, queues form only at receivers' switch ports. Packets wait no longer than this
	 * there, and may be lost when one is full. */
	uint64_t longest_queue;
	unsigned control_depth,
		lane_depth;		 /* An endpoint refuses more operations; 0 for no limit. */
	uint64_t latency, longest_delay; /* The delay comes on top, at random. */
	uint64_t retry_limit;		 /* The transport gives up after this; 0 for never. */
	enum sim_barrier between_networks;
	bool strangers_refuse; /* a TCP probe from another network */
	unsigned address_length;
	bool tcp;		 /* Connections back off, and can be probed and reset. */
	bool silent_when_closed; /* A write to a closed endpoint never completes. */
	bool acks_need_receives; /* A NIC holds a packet, unacknowledged, until it has a buffer. */
	bool addresses_recur;
	bool provider_keys;
	bool loses_lengths; /* of writes, whatever the traits say */
	bool packets_queue; /* behind the writes of their rail, rather than taking turns with them
			     */
	bool weightless;    /* Writes take their time, but move no bytes. */
	bool busy_polling;  /* Ranks never pause for more than a millisecond between calls. */
	bool hostile;	    /* A peer may lie, so what it writes and where is not checked. */
	/* Called for each access to a user's memory; it fails the run unless that is on loan. */
	void (*check_access)(const void *start, size_t length, bool receiving);
	/* May alter a packet as it is posted, within `room`. Returns its new length. */
	size_t (*tamper)(uint64_t to, char *packet, size_t length, size_t room);
	/* Told of each packet, and of each write (with no bytes), as it is posted. */
	void (*on_post)(uint64_t from, uint64_t to, const void *packet, size_t length);
};

#define SIM_MAX_HOSTS 16400

extern struct sim_network sim_net;
extern struct sim_host *sim_hosts[SIM_MAX_HOSTS];
extern unsigned sim_host_count;

/* An endpoint's name is its host, its rail and a port. */
static inline struct sim_host *sim_host_of(uint64_t name)
{
	return sim_hosts[name >> 40];
}

void sim_cut(struct sim_rail *rail, struct sim_outage outage);
void sim_mend(struct sim_rail *rail);
/* Every poll of its control endpoint fails from now on. */
void sim_break_control_endpoint(struct sim_rail *rail);
void sim_plan_outage(struct sim_rail *rail, struct sim_outage outage, uint64_t from,
		     uint64_t until);

/* The entries of its address vectors, less those for loopback reads. */
unsigned sim_count_addresses(const struct sim_host *host);

/* Fails the run if an endpoint or a TCP probe is still open. */
void sim_network_end(void);
