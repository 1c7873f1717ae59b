/* Memory regions: what may be registered, their keys, and the NIC's access to them. */
#include "rigs/strict/provider/newer.h"
#include "rigs/strict/provider/objects.h"
#include "rigs/strict/provider/outage.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static bool allowed(enum strict_gpu_support way)
{
	return strict_switches()->gpu == way || strict_switches()->gpu == STRICT_GPU_BOTH;
}

static bool exceeds(uint64_t bytes, unsigned limit)
{
	return limit && bytes > limit;
}

void strict_dma_store(const struct strict_mr *mr, void *memory, const void *from, size_t length)
{
	if (mr && mr->on_gpu) {
		strict_gpu_store(&mr->gpu, memory, from, length);
		strict_count(mr->domain->rail, STRICT_bytes_to_gpu, length);
	} else if (length) {
		memcpy(memory, from, length);
	}
}

void strict_dma_load(const struct strict_mr *mr, void *to, const void *memory, size_t length)
{
	if (mr && mr->on_gpu) {
		strict_gpu_load(&mr->gpu, to, memory, length);
		strict_count(mr->domain->rail, STRICT_bytes_from_gpu, length);
	} else if (length) {
		memcpy(to, memory, length);
	}
}

static struct strict_mr *first_with_key(struct strict_mr *mr, uint64_t key)
{
	while (mr && mr->key != key)
		mr = LIST_NEXT(mr, list);
	return mr;
}

struct strict_mr *strict_mr_with_key(struct strict_domain *domain, uint64_t key)
{
	struct strict_mr *mr = first_with_key(LIST_FIRST(&domain->regions), key);
	return mr ? mr : first_with_key(LIST_FIRST(&domain->closed_regions), key);
}

static int mr_close(struct fid *fid)
{
	struct strict_mr *mr = (struct strict_mr *)fid;
	struct strict_domain *domain = mr->domain;
	strict_enter(domain);
	if (mr->closed)
		strict_breach("closed-region", "a region was closed twice");
	mr->closed = true;
	strict_count(domain->rail, STRICT_registered_bytes, -mr->length);
	if (mr->endpoint)
		mr->endpoint->bound_regions--;
	LIST_REMOVE(mr, list);
	LIST_INSERT_HEAD(&domain->closed_regions, mr, list);
	domain->children--;
	strict_leave(domain);
	return 0;
}

static int mr_bind(struct fid *fid, struct fid *to, uint64_t flags)
{
	(void)flags;
	struct strict_mr *mr = (struct strict_mr *)fid;
	struct strict_endpoint *endpoint = (struct strict_endpoint *)to;
	if (!(mr->domain->mr_mode & FI_MR_ENDPOINT))
		return -FI_ENOSYS;
	strict_enter(mr->domain);
	bool valid = to->fclass == FI_CLASS_EP && endpoint->domain == mr->domain &&
		     endpoint->enabled && !mr->endpoint;
	if (valid) {
		mr->endpoint = endpoint;
		endpoint->bound_regions++;
	}
	strict_leave(mr->domain);
	return valid ? 0 : -FI_EINVAL;
}

static int mr_control(struct fid *fid, int command, void *argument)
{
	(void)argument;
	struct strict_mr *mr = (struct strict_mr *)fid;
	if (!(mr->domain->mr_mode & FI_MR_ENDPOINT))
		return -FI_ENOSYS;
	if (command != FI_ENABLE || !mr->endpoint)
		return -FI_EINVAL;
	strict_enter(mr->domain);
	mr->enabled = true;
	mr->fid.key = mr->key;
	strict_leave(mr->domain);
	return 0;
}

static struct fi_ops mr_fid_ops = { .close = mr_close, .bind = mr_bind, .control = mr_control };
STRICT_FILL_GAPS(mr_fid_ops)

/* Providers read as much of the structure as the API version has. */
static void check_tail(const struct fi_mr_attr *attr, uint32_t version)
{
	static const struct newer_mr_tail zeros;
	size_t bytes = 0;
	if (version >= FI_VERSION(2, 0))
		bytes = sizeof(zeros);
	else if (version >= FI_VERSION(1, 22))
		bytes = offsetof(struct newer_mr_tail, base_mr);
	else if (version >= FI_VERSION(1, 19))
		bytes = offsetof(struct newer_mr_tail, page_size);
	if (memcmp((const char *)attr + NEWER_MR_TAIL_OFFSET, &zeros, bytes) != 0)
		strict_breach("mr-attr-size", "at API %u.%u, %zu more bytes of fi_mr_attr are read",
			      FI_MAJOR(version), FI_MINOR(version), bytes);
}

static void locate_dmabuf(struct strict_mr *mr, const struct newer_dmabuf *dmabuf)
{
	if (mr->domain->fabric->fid.api_version < FI_VERSION(1, 20) ||
	    strict_switches()->variant->release < mr->domain->is->dmabuf_since)
		strict_breach("dmabuf-version", "this release or API version has no FI_MR_DMABUF");
	mr->start = (char *)dmabuf->base_addr + dmabuf->offset;
	mr->length = dmabuf->len;
	strict_gpu_check_dmabuf(dmabuf->fd, dmabuf->base_addr, dmabuf->offset + dmabuf->len);
}

static int admit_gpu_memory(struct strict_mr *mr, const struct fi_mr_attr *attr, bool by_dmabuf)
{
	if (attr->iface != FI_HMEM_CUDA || strict_switches()->gpu == STRICT_GPU_NONE)
		return -FI_ENOSYS;
	if (!mr->domain->hmem)
		strict_breach("gpu-iface",
			      "without FI_HMEM the domain takes all memory for the host's");
	if (!strict_gpu_find(mr->start, mr->length, &mr->gpu))
		strict_breach("gpu-iface", "%zu bytes at %p are not all GPU memory", mr->length,
			      (void *)mr->start);
	if (attr->device.cuda != mr->gpu.ordinal)
		strict_breach("gpu-ordinal", "memory of GPU %d was registered for GPU %d",
			      mr->gpu.ordinal, attr->device.cuda);
	if (!allowed(by_dmabuf ? STRICT_GPU_DMABUF : STRICT_GPU_PEERMEM))
		return by_dmabuf ? -FI_EOPNOTSUPP : -FI_EFAULT;
	if (by_dmabuf && exceeds(mr->length, strict_switches()->dmabuf_limit))
		return -FI_EINVAL;
	mr->on_gpu = true;
	return 0;
}

static int admit_memory(struct strict_mr *mr, const struct fi_mr_attr *attr, bool by_dmabuf)
{
	if (by_dmabuf) {
		locate_dmabuf(mr, (const struct newer_dmabuf *)attr->mr_iov);
	} else {
		mr->start = attr->mr_iov->iov_base;
		mr->length = attr->mr_iov->iov_len;
	}
	if (!mr->length && (mr->domain->mr_mode & FI_MR_VIRT_ADDR))
		return -FI_EINVAL; /* as ibv_reg_mr does */
	if (exceeds(strict_counted(STRICT_registered_bytes) + mr->length,
		    strict_switches()->pin_limit))
		return -FI_ENOMEM;
	if (strict_refuses_registration(strict_port_of(mr->domain)))
		return -FI_ENOMEM;
	if (attr->iface != FI_HMEM_SYSTEM)
		return admit_gpu_memory(mr, attr, by_dmabuf);
	if (mr->length && strict_gpu_only(mr->start))
		strict_breach("gpu-iface", "GPU memory was registered as FI_HMEM_SYSTEM");
	return 0;
}

/* Unique in the process, so that a key used on the wrong rail is noticed, and as wide as may be. */
static uint64_t invent_key(size_t bytes)
{
	static _Atomic uint32_t serial;
	uint64_t number = atomic_fetch_add_explicit(&serial, 1, memory_order_relaxed) + 1;
	return bytes == 8 ? UINT64_C(0xc5) << 56 | number << 32 | (uint32_t)~number
			  : number | 0x80000000;
}

static int choose_key(struct strict_mr *mr, uint64_t requested)
{
	const struct strict_personality *is = mr->domain->is;
	if (mr->domain->mr_mode & FI_MR_PROV_KEY) {
		mr->key = invent_key(is->provider_key_bytes);
		strict_count(mr->domain->rail, STRICT_recurring_keys,
			     mr->access & STRICT_REMOTE_ACCESS &&
				     (mr->domain->optimizes_keys || mr->domain->caches_keys));
		return 0;
	}
	mr->key = FI_KEY_NOTAVAIL;
	if (is->family == STRICT_CXI && !(mr->access & STRICT_REMOTE_ACCESS))
		return 0;
	if (requested == FI_KEY_NOTAVAIL || (is->client_key_bytes == 4 && requested > UINT32_MAX))
		return -FI_EKEYREJECTED;
	const struct strict_mr *twin = first_with_key(LIST_FIRST(&mr->domain->regions), requested);
	if (twin && is->family != STRICT_OPX)
		return -FI_ENOKEY;
	if (twin && ((twin->access | mr->access) & STRICT_REMOTE_ACCESS))
		strict_breach("duplicate-key", "opx would let key %#" PRIx64 " hide its twin",
			      requested);
	mr->key = requested;
	return 0;
}

static enum strict_counter counter_for(const struct strict_mr *mr, bool by_dmabuf)
{
	if (by_dmabuf)
		return STRICT_dmabuf_registrations;
	return mr->on_gpu ? STRICT_peermem_registrations : STRICT_host_registrations;
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **out)
{
	struct strict_domain *domain = (struct strict_domain *)fid;
	bool by_dmabuf = flags & NEWER_MR_DMABUF;
	if (flags & ~(NEWER_MR_DMABUF | FI_HMEM_DEVICE_ONLY))
		return -FI_EBADFLAGS;
	if (attr->iov_count != 1 || attr->offset)
		return -FI_EINVAL;
	check_tail(attr, domain->fabric->fid.api_version);
	struct strict_mr *mr = strict_allocate(sizeof(*mr));
	mr->domain = domain;
	mr->access = attr->access;
	mr->enabled = !(domain->mr_mode & FI_MR_ENDPOINT);
	strict_enter(domain);
	int err = admit_memory(mr, attr, by_dmabuf);
	err = err ? err : choose_key(mr, attr->requested_key);
	if (err) {
		strict_count(domain->rail, STRICT_refused_registrations, 1);
		free(mr);
	} else {
		bool key_known = mr->enabled || !(domain->mr_mode & FI_MR_PROV_KEY);
		mr->fid = (struct fid_mr){ { FI_CLASS_MR, attr->context, &mr_fid_ops },
					   mr,
					   key_known ? mr->key : FI_KEY_NOTAVAIL };
		LIST_INSERT_HEAD(&domain->regions, mr, list);
		domain->children++;
		strict_count(domain->rail, counter_for(mr, by_dmabuf), 1);
		strict_count(domain->rail, STRICT_registered_bytes, mr->length);
		*out = &mr->fid;
	}
	strict_leave(domain);
	return err;
}

static int mr_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
		   uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **out,
		   void *context)
{
	struct {
		struct fi_mr_attr attr;
		struct newer_mr_tail tail;
	} padded = { .attr = { .mr_iov = iov,
			       .iov_count = count,
			       .access = access,
			       .offset = offset,
			       .requested_key = key,
			       .context = context } };
	return flags ? -FI_EBADFLAGS : mr_regattr(fid, &padded.attr, 0, out);
}

static int mr_reg(struct fid *fid, const void *start, size_t length, uint64_t access,
		  uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **out, void *context)
{
	const struct iovec iov = { (void *)start, length };
	return mr_regv(fid, &iov, 1, access, offset, key, flags, out, context);
}

struct fi_ops_mr strict_mr_ops = { sizeof(strict_mr_ops), mr_reg, mr_regv, mr_regattr };
