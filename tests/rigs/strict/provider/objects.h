/* objects.h: the libfabric objects that the client gets, and the calls between their files.
 * Each begins with its fid, so a cast turns one into the other.
 * Threads: a domain's lock guards all its objects. Client calls take it with strict_enter. */
#pragma once

#include "rigs/strict/provider/gpu.h"
#include "rigs/strict/provider/report.h"
#include "rigs/strict/provider/switches.h"
#include "rigs/strict/provider/wire.h"

#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdatomic.h>

#define STRICT_TX_CAPS (FI_SEND | FI_READ | FI_WRITE)
#define STRICT_REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

struct strict_fabric {
	struct fid_fabric fid;
	const struct strict_personality *is;
	atomic_uint domains;
};

struct strict_domain {
	struct fid_domain fid;
	struct strict_fabric *fabric;
	const struct strict_personality *is;
	unsigned rail;
	int mr_mode;
	bool hmem, one_thread;
	bool optimizes_keys, caches_keys; /* With either, cxi's keys outlive their registrations. */
	pthread_mutex_t lock;
	atomic_uint callers;
	unsigned children;
	LIST_HEAD(, strict_endpoint) endpoints;
	/* Closed regions are kept, to tell a revoked key from one that never was. */
	LIST_HEAD(, strict_mr) regions, closed_regions;
};

struct strict_av {
	struct fid_av fid;
	struct strict_domain *domain;
	struct strict_av_entry {
		struct strict_address address;
		unsigned references;
	} * entries;
	size_t count;
	unsigned users;
};

struct strict_mr {
	struct fid_mr fid;
	struct strict_domain *domain;
	LIST_ENTRY(strict_mr) list;
	char *start;
	size_t length;
	uint64_t access, key;
	struct strict_endpoint *endpoint;
	bool enabled, closed, on_gpu;
	struct strict_gpu_buffer gpu;
};

enum strict_direction {
	STRICT_TX,
	STRICT_RX,
};

/* A post, as any of libfabric's calls for it describes it. */
struct strict_call {
	uint64_t kind; /* FI_SEND, FI_RECV, FI_WRITE or FI_READ */
	uint64_t flags;
	struct fi_msg message;
	struct fi_rma_iov remote;
	bool own_iov;	    /* The vector is ours, not the client's. */
	bool no_completion; /* fi_inject and its like */
	bool by_writemsg;
};

/* An operation from its post until the client has read its completion. */
struct strict_op {
	TAILQ_ENTRY(strict_op) queue;
	LIST_ENTRY(strict_op) live;
	struct strict_endpoint *endpoint; /* NULL for an arrived write, or once that is closed */
	struct strict_call call;
	struct iovec iov[STRICT_MAX_IOV];
	struct strict_mr *regions[STRICT_MAX_IOV];
	size_t length;
	char *injected;
	struct strict_link *link;
	uint64_t id, release_turn;
	bool silent, scribbled, completed;
	int planted_error;
	struct fi_cq_err_entry result;
};
TAILQ_HEAD(strict_ops, strict_op);

struct strict_cq {
	struct fid_cq fid;
	struct strict_domain *domain;
	size_t entry_bytes, capacity, count;
	struct strict_ops entries;
	int wait_fd;
	bool armed; /* The client may be asleep on wait_fd. */
	unsigned users;
};

struct strict_queue {
	struct strict_cq *cq;
	bool selective;
	uint64_t default_flags;
	size_t capacity, used;
	struct strict_ops unrung; /* Posted with FI_MORE; the NIC has not been told. */
	struct strict_ops posted;
};

struct strict_endpoint {
	struct fid_ep fid;
	struct strict_domain *domain;
	const struct strict_personality *is;
	LIST_ENTRY(strict_endpoint) siblings, ticking;
	struct strict_av *av;
	struct strict_wire *wire;
	struct strict_address address;
	uint64_t caps, mode;
	uint32_t traffic_class;
	bool ordered, enabled;
	unsigned bound_regions;
	struct strict_queue queues[2];
	LIST_HEAD(, strict_op) live;
	struct strict_ops unanswered;
	struct strict_packets held, unexpected, waiting_for_poll;
	uint64_t random, turn, last_id;
	unsigned refusing_polls, refusals_since_poll;
	bool recently_polled;
	/* Endpoint options */
	bool uses_shm, writes_128_in_order;
};

/* info.c */
struct fi_info *strict_list_infos(uint32_t version, const struct fi_info *hints);
/* Returns the rail of that domain name, or -1. */
int strict_rail_named(const struct strict_personality *is, const char *name);

/* nic.c */
struct fid_nic *strict_nic_new(const struct strict_personality *is, unsigned rail);

/* domain.c */
int strict_fabric_open(const struct fi_fabric_attr *attr, struct fid_fabric **out, void *context);
struct strict_port strict_port_of(const struct strict_domain *domain);
void strict_enter(struct strict_domain *domain);
void strict_leave(struct strict_domain *domain);
/* Counts a new child of the domain, and fills in its fid. */
void strict_adopt(struct strict_domain *domain, struct fid *fid, struct fid contents);
/* Forgets a child, unless it has users; returns 0 or -FI_EBUSY. */
int strict_disown(struct strict_domain *domain, const unsigned *users);

/* av.c */
int strict_av_open(struct fid_domain *fid, struct fi_av_attr *attr, struct fid_av **out,
		   void *context);
struct strict_address strict_av_address(const struct strict_av *av, fi_addr_t index);
bool strict_av_holds(const struct strict_av *av, struct strict_address address);
/* Spreads an address over as many bytes as the personality's have; returns as fi_getname does. */
int strict_address_export(const struct strict_personality *is, struct strict_address address,
			  void *bytes, size_t *size);

/* cable.c */
/* Appends the packets that have got through. */
void strict_cable_receive(struct strict_endpoint *endpoint, struct strict_packets *arrived);

/* cq.c */
int strict_cq_open(struct fid_domain *fid, struct fi_cq_attr *attr, struct fid_cq **out,
		   void *context);
int strict_trywait(struct fid_fabric *fabric, struct fid **fids, int count);
void strict_cq_add(struct strict_cq *cq, struct strict_op *op);

/* mr.c */
extern struct fi_ops_mr strict_mr_ops;
/* The open region with that key, or else a closed one, or else NULL. */
struct strict_mr *strict_mr_with_key(struct strict_domain *domain, uint64_t key);
/* Copy as the NIC does; mr is NULL for unregistered host memory. */
void strict_dma_store(const struct strict_mr *mr, void *memory, const void *from, size_t length);
void strict_dma_load(const struct strict_mr *mr, void *to, const void *memory, size_t length);

/* endpoint.c */
int strict_endpoint_open(struct fid_domain *fid, struct fi_info *info, struct fid_ep **out,
			 void *context);
/* Seeded; from 0 to limit - 1. */
uint64_t strict_random(struct strict_endpoint *endpoint, uint64_t limit);
/* One turn of the NIC. Unless the client polls, it does only what hardware would do unaided. */
void strict_progress(struct strict_endpoint *endpoint, bool client_polls);

/* options.c */
int strict_getopt(fid_t fid, int level, int name, void *value, size_t *size);
int strict_setopt(fid_t fid, int level, int name, const void *value, size_t size);

/* calls.c */
extern struct fi_ops_msg strict_msg_ops;
extern struct fi_ops_rma strict_rma_ops;

/* post.c */
ssize_t strict_post(struct fid_ep *fid, const struct strict_call *call);

/* op.c */
/* Takes the client's context and vector into the provider's care. */
void strict_op_begin(struct strict_endpoint *endpoint, struct strict_op *op);
/* Moves bytes between a packet and the operation's buffers; false if their region is closed. */
bool strict_op_copy(struct strict_op *op, size_t offset, char *payload, size_t length);
/* Takes an operation that is in no queue. */
void strict_op_complete(struct strict_op *op, int error);
/* Hands the context back, and frees the operation. */
void strict_op_end(struct strict_op *op);
/* Ends all operations of a closing endpoint without touching the client's memory. */
void strict_ops_abandon(struct strict_endpoint *endpoint);

/* initiator.c */
void strict_schedule(struct strict_endpoint *endpoint, struct strict_op *op);
void strict_transmit_due(struct strict_endpoint *endpoint);
void strict_take_answer(struct strict_endpoint *endpoint, struct strict_packet *packet);
void strict_fail_unreachable(struct strict_endpoint *endpoint);

/* target.c */
/* Takes the packet. */
void strict_serve(struct strict_endpoint *endpoint, struct strict_packet *packet);
/* Fails the operation, once, if this is its last packet. An error of 0 is silence. */
void strict_reject(struct strict_endpoint *endpoint, struct strict_packet *request, int error);
void strict_match_receives(struct strict_endpoint *endpoint);

/* ticker.c: a thread that gives a turn to endpoints that nobody polls. Call without the lock. */
void strict_ticker_add(struct strict_endpoint *endpoint);
void strict_ticker_remove(struct strict_endpoint *endpoint);
