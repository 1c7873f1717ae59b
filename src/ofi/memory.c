/* Registrations, which each endpoint keeps in a list so that closing it can end them. */
#include "base/log.h"
#include "base/system.h"
#include "ofi/internal.h"

#include <stdio.h>
#include <sys/resource.h>

#define KEY_ATTEMPTS 64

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
	bool ours = !(endpoint->info->domain_attr->mr_mode & FI_MR_PROV_KEY);
	for (int attempt = 1;; attempt++, key = ry_random()) {
		attributes.known.requested_key = ours ? cut_key(endpoint, key) : 0;
		int result = fi_mr_regattr(endpoint->domain, &attributes.known, 0, out);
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

static void warn_of_failure(const struct ry_nic *nic, size_t length, int result)
{
	char advice[96] = "";
	struct rlimit limit;
	if (result == -FI_ENOMEM && !nic->traits.software && !getrlimit(RLIMIT_MEMLOCK, &limit) &&
	    limit.rlim_cur != RLIM_INFINITY)
		(void)snprintf(advice, sizeof(advice),
			       " This process may lock only %llu KiB; raise that (ulimit -l).",
			       (unsigned long long)limit.rlim_cur / 1024);
	RY_WARN("cannot register %zu bytes of host memory on %s (provider %s): %s.%s", length,
		nic->name, nic->provider, fi_strerror(-result), advice);
}

int ry_register_for(struct ry_endpoint *endpoint, uint64_t access, const struct ry_memory *memory,
		    uint64_t wanted_key, struct ry_mr *mr)
{
	struct fid_mr *handle;
	int result = create(endpoint, access, memory, wanted_key, &handle);
	if (!result)
		result = activate(endpoint, handle);
	if (result) {
		warn_of_failure(endpoint->nic, memory->length, result);
		return ry_errno_result(result);
	}
	*mr = (struct ry_mr){ .key = fi_mr_key(handle),
			      .descriptor = fi_mr_desc(handle),
			      .handle = handle,
			      .next = endpoint->registrations };
	if (mr->next)
		mr->next->prev = mr;
	endpoint->registrations = mr;
	return 0;
}

int ry_endpoint_register(struct ry_endpoint *endpoint, const struct ry_memory *memory,
			 uint64_t wanted_key, struct ry_mr *mr)
{
	static const uint64_t access[] = {
		[RY_ROLE_CONTROL] = FI_SEND | FI_RECV,
		[RY_ROLE_OUT] = FI_WRITE,
		[RY_ROLE_IN] = FI_REMOTE_WRITE,
	};
	uint64_t wanted = access[endpoint->role];
	if (endpoint->role == RY_ROLE_IN && endpoint->nic->traits.self_read)
		wanted |= FI_READ | FI_REMOTE_READ;
	return ry_register_for(endpoint, wanted, memory, wanted_key, mr);
}

void ry_endpoint_deregister(struct ry_endpoint *endpoint, struct ry_mr *mr)
{
	struct fid_mr *handle = mr->handle;
	if (!handle)
		return;
	fi_close(&handle->fid);
	if (mr == endpoint->registrations)
		endpoint->registrations = mr->next;
	else
		mr->prev->next = mr->next;
	if (mr->next)
		mr->next->prev = mr->prev;
	*mr = (struct ry_mr){ 0 };
}
