/* Registrations, which each endpoint keeps in a list so that closing it can end them. */
#include "base/system.h"
#include "ofi/internal.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define KEY_ATTEMPTS 64

/* A registration that the outgoing lanes of one domain share. Incoming lanes share none, since
 * their keys must end with them. */
struct ry_shared_mr {
	struct ry_map_node by_identity;
	struct ry_memory memory;
	struct fid_mr *handle;
	unsigned users;
};

/* The sum over all domains: each registration counts against the limit on locked memory. */
static atomic_size_t registered_bytes;

static uint64_t cut_key(const struct ry_endpoint *endpoint, uint64_t key)
{
	size_t bytes = endpoint->info->domain_attr->mr_key_size;
	if (bytes && bytes < sizeof(key))
		return key & ((UINT64_C(1) << 8 * bytes) - 1);
	return key == FI_KEY_NOTAVAIL ? ry_random() >> 1 : key;
}

static int create(struct ry_endpoint *endpoint, uint64_t access, const struct ry_memory *memory,
		  uint64_t key, struct fid_mr **out)
{
	struct iovec range = { memory->start, memory->length };
	struct ry_padded_mr_attr attributes = {
		.known = { .mr_iov = &range, .iov_count = 1, .access = access }
	};
	struct ry_mr_dmabuf dmabuf;
	uint64_t flags = 0;
	if (memory->kind != RY_MEMORY_HOST) {
		attributes.known.iface = FI_HMEM_CUDA;
		attributes.known.device.cuda = memory->device;
	}
	if (memory->kind == RY_MEMORY_DMABUF) {
		memset(&dmabuf, 0, sizeof(dmabuf)); /* rxm reads it as an iovec too. */
		dmabuf.fd = memory->dmabuf_fd;
		dmabuf.offset = memory->dmabuf_offset;
		dmabuf.length = memory->length;
		dmabuf.base = (void *)((uintptr_t)memory->start - memory->dmabuf_offset);
		attributes.known.mr_iov = (const struct iovec *)&dmabuf;
		flags = RY_MR_DMABUF;
	}
	bool ours = !(endpoint->info->domain_attr->mr_mode & FI_MR_PROV_KEY);
	for (int attempt = 1;; attempt++, key = ry_random()) {
		attributes.known.requested_key = ours ? cut_key(endpoint, key) : 0;
		int result = fi_mr_regattr(endpoint->domain, &attributes.known, flags, out);
		if (result != -FI_ENOKEY || !ours || attempt == KEY_ATTEMPTS)
			return result;
	}
}

static int activate(struct ry_endpoint *endpoint, struct fid_mr *handle)
{
	if (!(endpoint->info->domain_attr->mr_mode & FI_MR_ENDPOINT))
		return 0;
	int result = fi_mr_bind(handle, &endpoint->ep->fid, 0);
	if (!result)
		result = fi_mr_enable(handle);
	if (result)
		fi_close(&handle->fid);
	return result;
}

/* Some providers accept anything, and would then touch GPU memory with the CPU. */
static bool takes_kind(const struct ry_endpoint *endpoint, enum ry_memory_kind kind)
{
	const struct ry_traits *traits = &endpoint->nic->traits;
	return kind == RY_MEMORY_HOST ||
	       (ry_takes_gpu_memory(endpoint) &&
		(kind == RY_MEMORY_DMABUF ? traits->dmabuf : traits->gpu_memory));
}

/* Host memory has no identity, so another holder's range may have been unmapped since. */
static bool may_share(const struct ry_endpoint *endpoint, const struct ry_memory *memory)
{
	return endpoint->role == RY_ROLE_OUT && endpoint->shares_domain &&
	       !(endpoint->info->domain_attr->mr_mode & FI_MR_ENDPOINT) &&
	       memory->kind != RY_MEMORY_HOST && memory->identity;
}

static struct ry_shared_mr *join_source(struct ry_fabric *fabric, const struct ry_memory *memory)
{
	pthread_mutex_lock(&fabric->lock);
	struct ry_shared_mr *source = ry_map_find(&fabric->sources, ry_memory_hash(memory));
	if (source && ry_memory_is_same(&source->memory, memory))
		source->users++;
	else
		source = NULL;
	pthread_mutex_unlock(&fabric->lock);
	return source;
}

/* Without memory for that, the registration stays private. */
static struct ry_shared_mr *offer_source(struct ry_fabric *fabric, const struct ry_memory *memory,
					 struct fid_mr *handle)
{
	struct ry_shared_mr *source = ry_allocate(sizeof(*source));
	if (!source)
		return NULL;
	*source = (struct ry_shared_mr){ { .key = ry_memory_hash(memory) }, *memory, handle, 1 };
	pthread_mutex_lock(&fabric->lock);
	ry_map_add(&fabric->sources, &source->by_identity);
	pthread_mutex_unlock(&fabric->lock);
	return source;
}

/* Returns whether that was the last user. */
static bool leave_source(struct ry_fabric *fabric, struct ry_shared_mr *source)
{
	pthread_mutex_lock(&fabric->lock);
	bool last = !--source->users;
	if (last)
		ry_map_remove(&fabric->sources, &source->by_identity);
	pthread_mutex_unlock(&fabric->lock);
	if (last)
		free(source);
	return last;
}

/* Returns libfabric's result. */
static int add(struct ry_endpoint *endpoint, uint64_t access, const struct ry_memory *memory,
	       uint64_t wanted_key, struct ry_mr *mr)
{
	if (!takes_kind(endpoint, memory->kind))
		return -FI_EOPNOTSUPP;
	struct ry_fabric *fabric = endpoint->nic->fabric;
	struct ry_shared_mr *source =
		may_share(endpoint, memory) ? join_source(fabric, memory) : NULL;
	struct fid_mr *handle = source ? source->handle : NULL;
	if (!source) {
		int result = create(endpoint, access, memory, wanted_key, &handle);
		if (!result)
			result = activate(endpoint, handle);
		if (result)
			return result;
		registered_bytes += memory->length;
		if (may_share(endpoint, memory))
			source = offer_source(fabric, memory, handle);
	}
	*mr = (struct ry_mr){ .key = fi_mr_key(handle),
			      .descriptor = fi_mr_desc(handle),
			      .handle = handle,
			      .source = source,
			      .length = memory->length };
	ry_list_append(&endpoint->registrations, &mr->link);
	return 0;
}

int ry_register_for(struct ry_endpoint *endpoint, uint64_t access, const struct ry_memory *memory,
		    uint64_t wanted_key, struct ry_mr *mr)
{
	int result = add(endpoint, access, memory, wanted_key, mr);
	if (result && memory->kind == RY_MEMORY_DMABUF && takes_kind(endpoint, RY_MEMORY_GPU)) {
		struct ry_memory peer_memory = *memory;
		peer_memory.kind = RY_MEMORY_GPU;
		result = add(endpoint, access, &peer_memory, wanted_key, mr);
	}
	if (result && !endpoint->quiet)
		ry_warn_of_registration(endpoint->nic, memory, registered_bytes, result);
	return ry_errno_result(result);
}

static uint64_t access_of(const struct ry_endpoint *endpoint)
{
	if (endpoint->role == RY_ROLE_CONTROL)
		return FI_SEND | FI_RECV;
	if (endpoint->role == RY_ROLE_OUT)
		return FI_WRITE;
	/* Where efa emulates a write by a read, up to 2.2 only FI_RECV lets that read land. */
	return FI_REMOTE_WRITE | FI_RECV |
	       (endpoint->nic->traits.self_read ? FI_READ | FI_REMOTE_READ : 0);
}

int ry_endpoint_register(struct ry_endpoint *endpoint, const struct ry_memory *memory,
			 uint64_t wanted_key, struct ry_mr *mr)
{
	return ry_register_for(endpoint, access_of(endpoint), memory, wanted_key, mr);
}

void ry_endpoint_deregister(struct ry_endpoint *endpoint, struct ry_mr *mr)
{
	struct fid_mr *handle = mr->handle;
	if (!handle)
		return;
	if (!mr->source || leave_source(endpoint->nic->fabric, mr->source)) {
		fi_close(&handle->fid);
		registered_bytes -= mr->length;
	}
	ry_list_unlink(&mr->link);
	*mr = (struct ry_mr){ 0 };
}
