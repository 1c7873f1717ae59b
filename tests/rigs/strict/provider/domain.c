/* Fabrics and domains, and the rule of one thread at a time. */
#include "rigs/strict/provider/newer.h"
#include "rigs/strict/provider/objects.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct strict_port strict_port_of(const struct strict_domain *domain)
{
	return (struct strict_port){ getpid(), domain->rail };
}

void strict_enter(struct strict_domain *domain)
{
	if (atomic_fetch_add_explicit(&domain->callers, 1, memory_order_relaxed) &&
	    domain->one_thread)
		strict_breach("threading", "two threads are inside one FI_THREAD_DOMAIN domain");
	pthread_mutex_lock(&domain->lock);
}

void strict_leave(struct strict_domain *domain)
{
	atomic_fetch_sub_explicit(&domain->callers, 1, memory_order_relaxed);
	pthread_mutex_unlock(&domain->lock);
}

void strict_adopt(struct strict_domain *domain, struct fid *fid, struct fid contents)
{
	*fid = contents;
	strict_enter(domain);
	domain->children++;
	strict_leave(domain);
}

int strict_disown(struct strict_domain *domain, const unsigned *users)
{
	strict_enter(domain);
	bool busy = users && *users;
	if (busy)
		strict_count(domain->rail, STRICT_busy_closes, 1);
	else
		domain->children--;
	strict_leave(domain);
	return busy ? -FI_EBUSY : 0;
}

static int domain_close(struct fid *fid)
{
	struct strict_domain *domain = (struct strict_domain *)fid;
	int err = strict_disown(domain, &domain->children);
	if (err)
		return err;
	for (struct strict_mr *mr = LIST_FIRST(&domain->closed_regions), *next; mr; mr = next) {
		next = LIST_NEXT(mr, list);
		free(mr);
	}
	domain->fabric->domains--;
	pthread_mutex_destroy(&domain->lock);
	free(domain);
	return 0;
}

static int domain_control(struct fid *fid, int command, void *argument)
{
	struct strict_domain *domain = (struct strict_domain *)fid;
	if (domain->is->family != STRICT_CXI || !(domain->mr_mode & FI_MR_PROV_KEY))
		return -FI_EINVAL;
	if (command == NEWER_OPT_CXI_SET_OPTIMIZED_MRS)
		domain->optimizes_keys = *(bool *)argument;
	else if (command == NEWER_OPT_CXI_SET_PROV_KEY_CACHE)
		domain->caches_keys = *(bool *)argument;
	else
		return -FI_EINVAL;
	return 0;
}

static struct fi_ops domain_fid_ops = { .close = domain_close, .control = domain_control };
static struct fi_ops_domain domain_ops = {
	.av_open = strict_av_open,
	.cq_open = strict_cq_open,
	.endpoint = strict_endpoint_open,
};
STRICT_FILL_GAPS(domain_fid_ops)
STRICT_FILL_GAPS(domain_ops)

static int domain_open(struct fid_fabric *fid, struct fi_info *info, struct fid_domain **out,
		       void *context)
{
	struct strict_fabric *fabric = (struct strict_fabric *)fid;
	int rail = strict_rail_named(fabric->is, info->domain_attr->name);
	if (rail < 0 || strcmp(info->fabric_attr->name, fabric->is->fabric) != 0)
		return -FI_EINVAL;
	if (!strict_switches()->admits_job)
		return -FI_ENOSYS; /* as cxi does for a job without a VNI */
	struct strict_domain *domain = strict_allocate(sizeof(*domain));
	domain->fid = (struct fid_domain){ { FI_CLASS_DOMAIN, context, &domain_fid_ops },
					   &domain_ops,
					   &strict_mr_ops };
	domain->fabric = fabric;
	domain->is = fabric->is;
	domain->rail = (unsigned)rail;
	domain->mr_mode = info->domain_attr->mr_mode;
	domain->hmem = info->caps & FI_HMEM;
	domain->one_thread = info->domain_attr->threading == FI_THREAD_DOMAIN;
	domain->optimizes_keys = domain->caches_keys = fabric->is->family == STRICT_CXI;
	strict_count(domain->rail, STRICT_domains, 1);
	pthread_mutex_init(&domain->lock, NULL);
	fabric->domains++;
	*out = &domain->fid;
	return 0;
}

static int fabric_close(struct fid *fid)
{
	if (((struct strict_fabric *)fid)->domains)
		return -FI_EBUSY;
	free(fid);
	return 0;
}

static ssize_t no_event(struct fid_eq *eq, struct fi_eq_err_entry *entry, uint64_t flags)
{
	(void)eq, (void)entry, (void)flags;
	return -FI_EAGAIN;
}

static int eq_close(struct fid *fid)
{
	free(fid);
	return 0;
}

static struct fi_ops eq_fid_ops = { .close = eq_close };
static struct fi_ops_eq eq_ops = { .readerr = no_event };
STRICT_FILL_GAPS(eq_fid_ops)
STRICT_FILL_GAPS(eq_ops)

/* It stays empty, since this provider has no operations of its own. */
static int eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **out,
		   void *context)
{
	(void)fabric, (void)attr;
	*out = strict_allocate(sizeof(**out));
	**out = (struct fid_eq){ { FI_CLASS_EQ, context, &eq_fid_ops }, &eq_ops };
	return 0;
}

static struct fi_ops fabric_fid_ops = { .close = fabric_close };
static struct fi_ops_fabric fabric_ops = { .domain = domain_open,
					   .eq_open = eq_open,
					   .trywait = strict_trywait };
STRICT_FILL_GAPS(fabric_fid_ops)
STRICT_FILL_GAPS(fabric_ops)

int strict_fabric_open(const struct fi_fabric_attr *attr, struct fid_fabric **out, void *context)
{
	for (unsigned i = 0; i < 2 && attr->name; i++) {
		const struct strict_personality *is = strict_switches()->variant->fabrics[i];
		if (!is || strcmp(is->fabric, attr->name) != 0)
			continue;
		struct strict_fabric *fabric = strict_allocate(sizeof(*fabric));
		fabric->fid = (struct fid_fabric){ { FI_CLASS_FABRIC, context, &fabric_fid_ops },
						   &fabric_ops,
						   attr->api_version };
		fabric->is = is;
		*out = &fabric->fid;
		return 0;
	}
	return -FI_ENODEV;
}
