/* internal.h: the object behind endpoint.h, for this layer's files only. */
#pragma once

#include "base/list.h"
#include "ofi/connections.h"
#include "ofi/endpoint.h"
#include "ofi/fabric.h"

#include <rdma/fi_endpoint.h>

struct ry_endpoint {
	struct fid_ep *ep;
	struct fid_cq *cq;
	struct ry_cq_receives *cq_receives; /* NULL unless immediates use up receives */
	struct ry_connections *connections; /* NULL unless it runs over TCP */
	enum ry_role role;
	bool quiet;
	bool polled; /* since the last tick */
	uint64_t shortage_seen_at;
	struct ry_list reads; /* those in flight */

	const struct ry_nic *nic;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_wait *wait_set;
	int wait_fd;
	int segment; /* shm's file, on which it holds a lock; or -1 */
	struct ry_mr *registrations;
	struct ry_address address;
	struct ry_endpoint *next_retired;
};

/* False unless that is a valid address, and the provider runs over the kernel's interfaces. */
bool ry_endpoint_ip(const struct ry_endpoint *endpoint, const struct ry_address *address,
		    union ry_ip_address *out);

/* An incoming lane that stops short of its options and fi_enable, to ask the provider about them.
 */
int ry_endpoint_open_disabled(const struct ry_nic *nic, struct ry_endpoint **out);

/* Sets a lane's options for GPU memory. Returns libfabric's result. */
int ry_gpudirect_configure(struct ry_endpoint *endpoint);

static inline bool ry_takes_gpu_memory(const struct ry_endpoint *endpoint)
{
	return endpoint->role != RY_ROLE_CONTROL && endpoint->nic->fabric->gpu_info;
}

/* Receives for an RY_ROLE_IN endpoint under FI_RX_CQ_DATA, where each immediate uses one up.
 * Opening returns 0, or -errno after a warning. Free them after the endpoint has closed. */
int ry_cq_receives_open(struct ry_endpoint *endpoint);
void ry_cq_receives_free(struct ry_cq_receives *receives); /* Takes NULL. */

/* For shm: one before fi_enable, which returns libfabric's result, and the other after. */
int ry_segment_name(struct ry_endpoint *endpoint);
void ry_segment_lock_and_remove_orphans(struct ry_endpoint *endpoint);

/* As ry_endpoint_register, with libfabric's access bits. */
int ry_register_for(struct ry_endpoint *endpoint, uint64_t access, const struct ry_memory *memory,
		    uint64_t wanted_key, struct ry_mr *mr);
