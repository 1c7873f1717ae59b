/* internal.h: the objects behind nic.h and endpoint.h, for this layer's files only. */
#pragma once

#include "base/map.h"
#include "ofi/compat.h"
#include "ofi/endpoint.h"
#include "ofi/interface.h"
#include "ofi/quirks.h"

#include <pthread.h>
#include <rdma/fi_endpoint.h>

#define RY_ADVICE_FOR_A_FULL_NIC \
	"Check the limit on locked memory (ulimit -l), and whether other processes have used up the NIC's queues."

/* What the endpoints of one NIC share. Without any, all but the first four fields are zero. */
struct ry_fabric {
	struct fi_info *info;
	struct fi_info *gpu_info; /* What lanes open with instead; NULL without GPUDirect. */
	const struct ry_quirks *quirks;
	bool grants_order; /* Its lanes can ask for each 128 bytes to be written in order. */

	pthread_mutex_t lock; /* of the rest; of slow calls, held only to open `fid` and `domain` */
	struct fid_fabric *fid;	   /* Open while there are users. */
	struct fid_domain *domain; /* Likewise, if the provider has the quirk one_domain. */
	struct ry_map
		sources; /* In that domain: GPU memory that outgoing lanes read, by identity. */
	unsigned users;
	struct ry_interface interface; /* Looked up by the first endpoint, then constant. */
	struct ry_endpoint *retired;   /* Never polled again, and closed with the last user. */
};

struct ry_writes {
	bool emulated; /* by sends and reads */
	bool counted;
	int in_flight;
	uint64_t failed_at; /* of the first that failed and stays posted */
};

struct ry_endpoint {
	struct fid_ep *ep;
	struct fid_cq *cq;
	struct ry_cq_receives *cq_receives; /* NULL unless immediates or trailers use up receives */
	struct ry_connections *connections; /* NULL unless it runs over TCP */
	struct ry_outlets *outlets;	    /* NULL unless the provider numbers its sends */
	enum ry_role role;
	bool quiet;
	bool wide_immediates;
	bool sends_trailers;
	bool polls_specially; /* It sends those, has such receives, or counts its writes. */
	bool polled;	      /* since its handshakes were last checked */
	uint64_t shortage_seen_at;
	struct ry_list reads;	 /* those in flight */
	struct ry_list receives; /* likewise, if it has outlets */

	const struct ry_nic *nic;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	bool shares_domain;
	struct fid_av *av;
	struct fid_eq *eq; /* NULL unless the provider needs one */
	bool had_event, broken;
	struct fid_wait *wait_set;
	int wait_fd;
	int segment; /* shm's file, on which it holds a lock; or -1 */
	struct ry_list registrations, holds;
	struct ry_map holds_by_address, holds_by_owner;
	struct ry_address address;
	struct ry_writes writes;
	const atomic_bool *awaited;
	struct ry_gauge *gauge; /* NULL until it settles */
	struct ry_endpoint *next_retired;
	int error; /* of the step that failed while it opened */
};

/* Lists the entries whose modes this layer supports, of the providers that the environment allows.
 * Returns 0, -ENODATA if there is none, or another -errno. Does not log. */
int ry_getinfo(struct fi_info **infos);

/* The same entry with GPU memory and reads, or NULL. */
struct fi_info *ry_getinfo_for_gpu(const struct fi_info *info);

/* Whether FI_PROVIDER asks for this provider by exactly this name. */
bool ry_provider_is_named(const char *provider);

/* Fills all but `fabric`. What the fi_info leaves out comes from the tree at `sysfs`, "/sys"
 * outside tests. `version` is that of the library. The guid differs from those in `earlier`. */
void ry_nic_describe(struct ry_nic *nic, const struct fi_info *info, uint32_t version,
		     const char *sysfs, const struct ry_nic_list *earlier);

/* Their upper half then carries the write's length, which not every provider reports. */
static inline bool ry_has_wide_immediates(const struct fi_info *info)
{
	return info->domain_attr->cq_data_size >= sizeof(uint64_t);
}

/* The adapter's port that the fi_info stands for, from 1. */
unsigned ry_info_port(const struct fi_info *info, const char *sysfs);

/* Whether a close may be left to finish in the background. Without FI_MR_LOCAL the provider would
 * make registrations of its own. */
bool ry_fabric_is_revocable(const struct ry_fabric *fabric);

enum ry_way_to_close {
	RY_CLOSE_LATER, /* Deregistering ends all access to buffers. */
	RY_CLOSE_NOW,	/* Only the close does. */
	RY_CLOSE_NEVER, /* Deregistering does, if the provider is never driven again. */
};

/* For such a fabric. */
enum ry_way_to_close ry_endpoint_revoke(struct ry_endpoint *endpoint);
/* Drives a lane until its close would not wait; false if that takes too long. */
bool ry_endpoint_settle(struct ry_endpoint *endpoint);
void ry_gauge_free(struct ry_gauge *gauge); /* Takes NULL. */
void ry_receive_began(struct ry_endpoint *endpoint, struct ry_op *op);
void ry_receive_ended(struct ry_op *op);

bool ry_emulates_writes(const struct ry_endpoint *endpoint); /* for efa */
/* Call one when the endpoint is enabled. The other takes and returns a count or -errno. */
void ry_writes_start(struct ry_endpoint *endpoint);
int ry_writes_on_polled(struct ry_endpoint *endpoint, struct ry_completion *completions, int count);

/* Opening and sending return libfabric's result. Close them before the endpoint. */
int ry_outlets_open(struct ry_endpoint *endpoint);
void ry_outlets_close(struct ry_outlets *outlets); /* Takes NULL. */
ssize_t ry_outlets_send(struct ry_endpoint *endpoint, const void *data, size_t length,
			void *descriptor, uint64_t target, struct ry_op *op);
/* -EIO if the peer may not get it. -EINPROGRESS if it has been posted again, and may arrive twice.
 */
int ry_outlets_on_sent(struct ry_endpoint *endpoint, struct ry_op *op, bool failed);

/* These set the endpoint's `fabric` and then its `domain`, and return libfabric's result. */
int ry_fabric_join(struct ry_endpoint *endpoint);
int ry_domain_join(struct ry_endpoint *endpoint);

void ry_holds_free(struct ry_endpoint *endpoint);

/* False unless that is a valid address, and the provider runs over the kernel's interfaces. */
bool ry_endpoint_ip(const struct ry_endpoint *endpoint, const struct ry_address *address,
		    union ry_ip_address *out);

/* Sets the options of a lane that takes GPU memory. Returns libfabric's result. */
int ry_gpudirect_configure(struct ry_endpoint *endpoint);

static inline bool ry_takes_gpu_memory(const struct ry_endpoint *endpoint)
{
	return endpoint->role != RY_ROLE_CONTROL && endpoint->nic->fabric->gpu_info;
}

/* Receives for an RY_ROLE_IN endpoint that gets trailers, or whose immediates each use one up
 * (FI_RX_CQ_DATA). Opening returns 0, or -errno after a warning. Free them after the endpoint has
 * closed. */
int ry_cq_receives_open(struct ry_endpoint *endpoint);
void ry_cq_receives_free(struct ry_cq_receives *receives); /* Takes NULL. */

/* Opens and binds the event queue, if any, and returns libfabric's result. */
int ry_events_open(struct ry_endpoint *endpoint);
void ry_events_drain(struct ry_endpoint *endpoint);

struct ry_trailer {
	uint32_t immediate, length;
};

/* Call one straight after every write is posted. The other leaves one completion for each write,
 * and takes and returns a count or -errno. */
void ry_trailer_send(struct ry_endpoint *endpoint, const struct ry_rma *write, struct ry_op *op);
int ry_trailers_merge(struct ry_completion *completions, int count);

/* For shm: one before fi_enable, which returns libfabric's result, and the other after. */
int ry_segment_name(struct ry_endpoint *endpoint);
void ry_segment_lock_and_remove_orphans(struct ry_endpoint *endpoint);

/* As ry_endpoint_register, with libfabric's access bits. */
int ry_register_for(struct ry_endpoint *endpoint, uint64_t access, const struct ry_memory *memory,
		    uint64_t wanted_key, struct ry_mr *mr);

/* Does nothing unless the endpoint runs over TCP. Returns 0 or -ENOMEM. */
int ry_connections_open(struct ry_endpoint *endpoint, int traffic_class);
/* Call one before libfabric closes the endpoint, and the other after. If the first returns true, it
 * has ended handshakes, whose memory the provider frees only if it is driven once more. */
bool ry_connections_prepare_close(struct ry_connections *connections);
void ry_connections_close(struct ry_connections *connections);
/* Call after the provider has refused a post to the peer: that is when it opens a socket. */
void ry_connections_on_refusal(struct ry_connections *connections, const union ry_ip_address *peer);
/* Binds the listener to its interface, if the routes have come to need that. */
void ry_connections_check_route(struct ry_connections *connections);
void ry_keep_alive(int fd, int idle_seconds, int interval_seconds);

/* Sets close-on-exec on the epoll sets and wake-up socket pairs that libfabric opens with an
 * endpoint, between these two calls. */
struct ry_cloexec {
	bool *inheritable; /* by descriptor, at the first call */
	int count;
};

void ry_cloexec_begin(struct ry_cloexec *before);
void ry_cloexec_end(struct ry_cloexec *before);

/* Warns if that errno names a shortage; at most once a minute. */
void ry_shortage_report(int error);
/* For when errno may be stale: clears it, and believes it if it soon comes back. */
void ry_shortage_suspect(uint64_t *seen_at);

/* `registered` is the process's total in bytes, and `result` libfabric's. */
void ry_warn_of_registration(const struct ry_nic *nic, const struct ry_memory *memory,
			     size_t registered, int result);
