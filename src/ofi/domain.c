/* Gives an endpoint its fabric and its domain: the NIC's own, where those can be shared. */
#include "ofi/internal.h"

bool ry_fabric_is_revocable(const struct ry_fabric *fabric)
{
	return fabric->quirks->revocable_since && fabric->info->domain_attr->mr_mode & FI_MR_LOCAL;
}

int ry_fabric_join(struct ry_endpoint *endpoint)
{
	struct ry_fabric *fabric = endpoint->nic->fabric;
	/* An endpoint that closes in the background may outlive its NIC, so it shares nothing. */
	if (ry_fabric_is_revocable(fabric))
		return ry_opened(&endpoint->fabric,
				 fi_fabric(endpoint->info->fabric_attr, &endpoint->fabric, NULL));
	pthread_mutex_lock(&fabric->lock);
	int result = fabric->users ? 0 : fi_fabric(fabric->info->fabric_attr, &fabric->fid, NULL);
	if (!result) {
		fabric->users++;
		endpoint->fabric = fabric->fid;
	}
	pthread_mutex_unlock(&fabric->lock);
	return result;
}

static int make_keys_unique(struct fid_domain *domain)
{
	bool on = false;
	int result = fi_control(&domain->fid, RY_OPT_CXI_SET_PROV_KEY_CACHE, &on);
	return result ? result : fi_control(&domain->fid, RY_OPT_CXI_SET_OPTIMIZED_MRS, &on);
}

static int open_domain(const struct ry_endpoint *endpoint, struct fi_info *info,
		       struct fid_domain **out)
{
	struct fid_domain *domain;
	int result = fi_domain(endpoint->fabric, info, &domain, NULL);
	if (result)
		return result;
	if (endpoint->nic->fabric->quirks->keys_recur &&
	    info->domain_attr->mr_mode & FI_MR_PROV_KEY)
		result = make_keys_unique(domain);
	if (result)
		fi_close(&domain->fid);
	else
		*out = domain;
	return result;
}

/* It must suit the lanes, whichever endpoint comes first. */
static int open_shared_domain(const struct ry_endpoint *endpoint, struct ry_fabric *fabric)
{
	struct fi_info *info = fi_dupinfo(fabric->gpu_info ? fabric->gpu_info : fabric->info);
	int result = info ? ry_map_init(&fabric->sources) : -FI_ENOMEM;
	if (!result) {
		info->domain_attr->threading = FI_THREAD_SAFE;
		result = open_domain(endpoint, info, &fabric->domain);
		if (result)
			ry_map_destroy(&fabric->sources);
	}
	fi_freeinfo(info);
	return result;
}

int ry_domain_join(struct ry_endpoint *endpoint)
{
	struct ry_fabric *fabric = endpoint->nic->fabric;
	/* With fi_writedata on, cxi frees a closed registration's id while it is still in use, and
	 * another thread of the domain could take it. */
	if (!fabric->quirks->one_domain ||
	    (fabric->quirks->writedata_variable && endpoint->nic->traits.may_try_immediate))
		return open_domain(endpoint, endpoint->info, &endpoint->domain);
	pthread_mutex_lock(&fabric->lock);
	int result = fabric->domain ? 0 : open_shared_domain(endpoint, fabric);
	endpoint->domain = fabric->domain;
	endpoint->shares_domain = true;
	pthread_mutex_unlock(&fabric->lock);
	return result;
}
