/* device.h: one process's side of the software EFA device, for the files of this folder.
 * Threads: what is declared here needs the network's lock, unless it says otherwise. */
#pragma once

#include "base/list.h"
#include "rigs/efa/network.h"
#include "rigs/strict/provider/report.h"

#pragma GCC visibility push(default)
#include <infiniband/efadv.h>
#pragma GCC visibility pop

#define EFA_EXPORT __attribute__((visibility("default")))

enum efa_generation {
	EFA_NO_RDMA,
	EFA_READS,
	EFA_WRITES,
	EFA_UNSOLICITED, /* An immediate uses up no receive. */
};

/* From the variables that with-efa describes. Constant once the devices have been listed. */
extern struct efa_settings {
	enum efa_generation generation;
	unsigned nics, max_queue_pairs;
	uint64_t reorder, give_up; /* nanoseconds */
	uint64_t pin_limit, longest_rdma;
	bool peermem, dmabuf, counters;
	const char *outages;
} efa_settings;

/* The device's own numbers for how a request ended. */
enum efa_status {
	EFA_OK = 0,
	EFA_BAD_HANDLE = 4,
	EFA_BAD_LOCAL_KEY = 5,
	EFA_TOO_LONG = 6,
	EFA_BAD_REMOTE_KEY = 7,
	EFA_BAD_PAIR = 9,
	EFA_NOT_READY = 10,
	EFA_RECEIVE_TOO_SHORT = 11,
	EFA_BAD_RECEIVE = 12,
	EFA_UNRESPONSIVE = 13,
	EFA_UNKNOWN_PEER = 14,
	EFA_FEATURE_MISMATCH = 18,
};

#define EFA_NO_HANDLE 0xffff
#define EFA_RETRY_FOR_EVER 7

struct efa_completion {
	uint64_t id;
	uint32_t pair, serial, length, immediate;
	uint32_t source_pair;
	efa_port source;
	enum ibv_wc_opcode opcode;
	enum efa_status status;
	bool with_immediate, unsolicited, source_known;
};

struct efa_receive {
	uint64_t id;
	int count;
	struct ibv_sge segments[EFA_RECEIVE_SEGMENTS];
};

struct efa_request {
	struct ry_list link;
	struct efa_qp *qp;
	uint64_t id;
	enum ibv_wc_opcode opcode; /* a send, a write or a read */
	bool with_immediate, is_inline;
	uint32_t immediate, length;
	int count;
	struct ibv_sge segments[EFA_SEND_SEGMENTS];
	char inline_bytes[EFA_INLINE_BYTES];
	efa_port target;
	uint32_t target_pair, qkey, remote_key;
	uint64_t remote_address;

	bool answered; /* The target has dealt with it, and `status` is on its way back. */
	enum efa_status status;
	unsigned refusals, step;
	uint64_t due, lost_since;
};

/* Each of these begins with what libibverbs shows of it. */
struct efa_pd {
	struct ibv_pd verbs;
	unsigned users;
};

struct efa_ah {
	struct ibv_ah verbs;
	efa_port port;
};

struct efa_cq {
	struct ibv_cq_ex verbs;
	struct { /* efadv_cq, of which Debian 12's headers lack the end */
		uint64_t comp_mask;
		int (*read_source)(struct efadv_cq *direct, union ibv_gid *gid);
		bool (*is_unsolicited)(struct efadv_cq *direct);
	} direct;
	unsigned slot, users;
	struct efa_completion *entries, current;
};

struct efa_qp {
	struct ibv_qp_ex verbs;
	struct { /* efadv_qp, which they lack altogether */
		uint64_t comp_mask;
		void (*set_hints)(void *direct, uint32_t hints);
	} direct;
	struct efa_pair *shared;
	unsigned nic, rnr_retries;
	bool low_latency;
	uint64_t operations;
	struct ibv_qp_cap limits;
	atomic_uint sends, receives; /* Each keeps its place until its completion is polled. */
	struct efa_receive *ring;
	struct ry_list batch;
	int batch_error;
};

/* A range of some host's memory. `region` is NULL for the rig's own. */
struct efa_place {
	struct efa_host *host;
	const struct efa_region *region;
	uint64_t address;
};

/* device.c; none needs the lock */
const char *efa_folder(void);
unsigned efa_nic_of(const struct ibv_context *context);
union ibv_gid efa_gid_of(efa_port port);
bool efa_port_in(const union ibv_gid *gid, efa_port *port);

void efa_count(enum efa_counter counter, unsigned nic, int64_t amount);

/* memory.c. False unless the key grants that access to the whole range, in that domain. */
bool efa_translate(struct efa_host *host, unsigned domain, const struct ibv_sge *range,
		   unsigned access, struct efa_place *place);

/* dma.c. Copying fails if either process has ended, or has unmapped the memory. */
void efa_dma_start(void);
bool efa_copy(struct efa_place to, struct efa_place from, size_t length);

static inline struct efa_place efa_own(const void *bytes)
{
	return (struct efa_place){ efa_self, NULL, (uintptr_t)bytes };
}

/* completions.c */
void efa_complete(struct efa_host *host, unsigned queue, const struct efa_completion *completion);

/* pairs.c */
extern struct efa_qp *_Atomic efa_qps[EFA_MAX_NICS][EFA_MAX_QUEUE_PAIRS];

/* post.c; neither needs the lock */
void efa_set_post_calls(struct ibv_qp_ex *qp);
int efa_post_receives(struct ibv_qp *qp, struct ibv_recv_wr *list, struct ibv_recv_wr **bad);

/* wire.c */
void efa_wire_start(void);
void efa_launch(struct ry_list *requests);
void efa_recall(const struct efa_qp *qp);
void efa_progress(void); /* takes the lock itself */

/* deliver.c. The first is what the sending NIC can tell by itself. */
enum efa_status efa_check(const struct efa_request *request);
enum efa_status efa_deliver(const struct efa_request *request);

static inline bool efa_is_loopback(const struct efa_request *request)
{
	return request->target == efa_port_of(request->qp->nic) &&
	       request->target_pair == request->qp->verbs.qp_base.qp_num;
}
