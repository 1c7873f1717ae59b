/* A completion queue that a thread can sleep on. */
#include "ofi/internal.h"

/* Hardware does not protect a queue from overrun, and arriving writes are not ours to count. */
#define HARDWARE_QUEUE_MIN 8192

static int open_queue(struct ry_endpoint *endpoint, enum fi_wait_obj wait_object)
{
	struct fi_cq_attr attributes = { .format = FI_CQ_FORMAT_DATA,
					 .wait_obj = wait_object,
					 .wait_set = endpoint->wait_set };
	if (!endpoint->nic->traits.software) {
		size_t posted = endpoint->info->tx_attr->size + endpoint->info->rx_attr->size;
		attributes.size = posted > HARDWARE_QUEUE_MIN ? posted : HARDWARE_QUEUE_MIN;
	}
	struct fid_cq *cq;
	int result = fi_cq_open(endpoint->domain, &attributes, &cq, NULL);
	if (!result)
		endpoint->cq = cq;
	return result;
}

/* Native tcp's fi_trywait does nothing in 1.17, so the descriptor stays readable from the first
 * completion on. Polling a wait set clears it. Wait sets are deprecated from 2.0. */
static bool needs_wait_set(const struct ry_endpoint *endpoint)
{
	return endpoint->nic->fabric->quirks->rank == RY_RANK_NATIVE_TCP &&
	       fi_version() < FI_VERSION(2, 0);
}

static int open_queue_in_wait_set(struct ry_endpoint *endpoint)
{
	struct fi_wait_attr attributes = { .wait_obj = FI_WAIT_FD };
	struct fid_wait *wait_set;
	int result = fi_wait_open(endpoint->fabric, &attributes, &wait_set);
	if (result)
		return result;
	endpoint->wait_set = wait_set;
	return open_queue(endpoint, FI_WAIT_SET);
}

int ry_queue_open(struct ry_endpoint *endpoint, bool waitable)
{
	if (!waitable || !endpoint->nic->fabric->quirks->waitable)
		return open_queue(endpoint, FI_WAIT_NONE);
	int result = needs_wait_set(endpoint) ? open_queue_in_wait_set(endpoint)
					      : open_queue(endpoint, FI_WAIT_FD);
	if (result == -FI_ENOSYS || result == -FI_EINVAL)
		return open_queue(endpoint, FI_WAIT_NONE);
	if (result)
		return result;
	struct fid *owner = endpoint->wait_set ? &endpoint->wait_set->fid : &endpoint->cq->fid;
	if (fi_control(owner, FI_GETWAIT, &endpoint->wait_fd))
		endpoint->wait_fd = -1;
	return 0;
}

int ry_endpoint_wait_fd(const struct ry_endpoint *endpoint)
{
	return endpoint->wait_fd;
}

bool ry_endpoint_may_sleep(struct ry_endpoint *endpoint)
{
	if (endpoint->wait_fd < 0)
		return true;
	if (endpoint->wait_set)
		return RY_OURS(endpoint, fi_wait(endpoint->wait_set, 0)) == -FI_ETIMEDOUT;
	struct fid *queue = &endpoint->cq->fid;
	return RY_OURS(endpoint, fi_trywait(endpoint->fabric, &queue, 1)) == FI_SUCCESS;
}
