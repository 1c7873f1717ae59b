/* Protection domains, with their registrations and address handles. */
#include "rigs/efa/device.h"

#include <stdlib.h>
#include <unistd.h>

#undef ibv_reg_mr

#define KNOWN_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

static bool domain_is_taken[EFA_DOMAIN_SLOTS];

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	unsigned nic = efa_nic_of(context), slot = 0;
	struct efa_pd *pd = NULL;
	efa_lock();
	while (slot < EFA_DOMAIN_SLOTS && domain_is_taken[slot])
		slot++;
	if (slot < EFA_DOMAIN_SLOTS && efa_counted(EFA_domains, nic).now < EFA_MAX_DOMAINS) {
		pd = strict_allocate(sizeof(*pd));
		pd->verbs = (struct ibv_pd){ context, slot };
		domain_is_taken[slot] = true;
		memset(efa_self->handles[slot], 0, sizeof(efa_self->handles[slot]));
		efa_count(EFA_domains, nic, 1);
	}
	efa_unlock();
	if (!pd)
		errno = ENOMEM;
	return (struct ibv_pd *)pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	efa_lock();
	bool busy = ((struct efa_pd *)pd)->users;
	if (!busy) {
		domain_is_taken[pd->handle] = false;
		efa_count(EFA_domains, efa_nic_of(pd->context), -1);
		free(pd);
	}
	efa_unlock();
	return busy ? EBUSY : 0;
}

static int64_t pinned_by(const struct efa_region *region)
{
	uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
	uint64_t pages = (region->start % page + region->length + page - 1) / page;
	return region->on_gpu ? 0 : (int64_t)(pages * page);
}

static int check_access(unsigned access)
{
	if (access & ~KNOWN_ACCESS ||
	    (access & IBV_ACCESS_REMOTE_READ && efa_settings.generation < EFA_READS) ||
	    (access & IBV_ACCESS_REMOTE_WRITE && efa_settings.generation < EFA_WRITES))
		return EOPNOTSUPP;
	return access & IBV_ACCESS_REMOTE_WRITE && !(access & IBV_ACCESS_LOCAL_WRITE) ? EINVAL : 0;
}

/* Pages are counted and not touched, so only the two ends are tried. */
static int check_pages(const struct efa_region *region, bool dmabuf)
{
	if (region->on_gpu)
		return (dmabuf ? efa_settings.dmabuf : efa_settings.peermem) ? 0 : EFAULT;
	char byte;
	struct efa_place first = { efa_self, NULL, region->start }, last = first;
	last.address += region->length - 1;
	if (dmabuf || !efa_copy(efa_own(&byte), first, 1) || !efa_copy(efa_own(&byte), last, 1))
		return EFAULT;
	uint64_t pinned = efa_counted(EFA_pinned_bytes, EFA_ALL_NICS).now;
	return pinned + (uint64_t)pinned_by(region) > efa_settings.pin_limit ? ENOMEM : 0;
}

/* A key names its slot, and comes back only after 2^32 registrations. */
static int add_region(struct efa_region *region)
{
	static uint32_t last_key;
	if (efa_counted(EFA_registrations, EFA_ALL_NICS).now == EFA_REGION_SLOTS)
		return ENOMEM;
	do
		region->key = ++last_key;
	while (!region->key || efa_self->regions[region->key % EFA_REGION_SLOTS].key);
	efa_self->regions[region->key % EFA_REGION_SLOTS] = *region;
	return 0;
}

static void count_region(struct ibv_pd *pd, const struct efa_region *region, int change)
{
	((struct efa_pd *)pd)->users += change;
	efa_count(EFA_registrations, efa_nic_of(pd->context), change);
	efa_count(EFA_pinned_bytes, efa_nic_of(pd->context), change * pinned_by(region));
}

static struct ibv_mr *add(struct ibv_pd *pd, void *start, size_t length, unsigned access,
			  bool dmabuf)
{
	struct strict_gpu_buffer buffer = { 0 };
	struct efa_region region = { .domain = pd->handle,
				     .access = access & ~IBV_ACCESS_OPTIONAL_RANGE,
				     .start = (uintptr_t)start,
				     .length = length,
				     .on_gpu = strict_gpu_find(start, length, &buffer) };
	region.gpu = buffer;
	region.backing = region.on_gpu ? (uintptr_t)strict_gpu_backing(start, length) : 0;
	int error = length ? check_access(region.access) : EINVAL;
	efa_lock();
	if (!error && !(error = check_pages(&region, dmabuf)) && !(error = add_region(&region))) {
		count_region(pd, &region, 1);
		efa_count(dmabuf ? EFA_dmabuf_registrations : EFA_peermem_registrations,
			  efa_nic_of(pd->context), region.on_gpu);
	}
	efa_unlock();
	if (error) {
		errno = error;
		return NULL;
	}
	struct ibv_mr *mr = strict_allocate(sizeof(*mr));
	*mr = (struct ibv_mr){ pd->context, pd, start, length, 0, region.key, region.key };
	return mr;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return add(pd, addr, length, (unsigned)access, false);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				unsigned int access)
{
	if (iova != (uintptr_t)addr)
		strict_fail("memory can be registered only under its own address");
	return add(pd, addr, length, access, false);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
				 int fd, int access)
{
	strict_gpu_check_dmabuf(fd, (void *)(iova - offset), offset + length);
	return add(pd, (void *)iova, length, (unsigned)access, true);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	efa_lock();
	struct efa_region *region = &efa_self->regions[mr->lkey % EFA_REGION_SLOTS];
	count_region(mr->pd, region, -1);
	region->key = 0;
	efa_unlock();
	free(mr);
	return 0;
}

bool efa_translate(struct efa_host *host, unsigned domain, const struct ibv_sge *range,
		   unsigned access, struct efa_place *place)
{
	const struct efa_region *region = &host->regions[range->lkey % EFA_REGION_SLOTS];
	uint64_t offset = range->addr - region->start;
	*place = (struct efa_place){ host, region, range->addr };
	return region->key && region->key == range->lkey && region->domain == domain &&
	       (region->access & access) == access && offset <= region->length &&
	       range->length <= region->length - offset;
}

static void count_handle(const struct efa_ah *ah, int change)
{
	efa_lock();
	((struct efa_pd *)ah->verbs.pd)->users += change;
	efa_self->handles[ah->verbs.pd->handle][ah->port] += change;
	efa_count(EFA_address_handles, efa_nic_of(ah->verbs.context), change);
	efa_unlock();
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	efa_port port;
	if (!efa_port_in(&attr->grh.dgid, &port)) {
		errno = EINVAL;
		return NULL;
	}
	struct efa_ah *ah = strict_allocate(sizeof(*ah));
	*ah = (struct efa_ah){ { pd->context, pd, 0 }, port };
	count_handle(ah, 1);
	return &ah->verbs;
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
	count_handle((struct efa_ah *)ah, -1);
	free(ah);
	return 0;
}

int efadv_query_ah(struct ibv_ah *ibvah, struct efadv_ah_attr *attr, uint32_t inlen)
{
	memset(attr, 0, inlen);
	attr->ahn = ((struct efa_ah *)ibvah)->port;
	return 0;
}
