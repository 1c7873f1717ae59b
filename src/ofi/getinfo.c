/* Asks libfabric about itself, and for those of its providers that the environment allows. */
#include "base/environment.h"
#include "base/nccl_variables.h"
#include "base/parse.h"
#include "base/text.h"
#include "ofi/internal.h"
#include "ofi/library.h"
#include "ofi/select.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Whether a list has the name, up to its first semicolon, followed by one of `ends`. */
static bool lists(const char *entry, const char *name, const char *ends)
{
	size_t length = strcspn(name, ";");
	for (; entry && *entry && *entry != '^'; entry += strspn(entry, ",")) {
		if (!strncasecmp(entry, name, length) && strchr(ends, entry[length]))
			return true;
		entry += strcspn(entry, ",");
	}
	return false;
}

bool ry_provider_is_named(const char *provider)
{
	return lists(getenv("FI_PROVIDER"), provider, ",");
}

bool ry_provider_is_admitted(const char *core)
{
	const char *filter = getenv("FI_PROVIDER");
	return !filter ||
	       (*filter == '^' ? !lists(filter + 1, core, ",") : lists(filter, core, ",;"));
}

bool ry_provider_is_allowed(const char *provider)
{
	/* psm3 runs on any NIC, but aborts the process when it loses a peer. */
	bool only_by_name =
		lists(ry_nccl_number("NCCL_IB_DISABLE", 0) ? "psm3,verbs" : "psm3", provider, ",");
	return !only_by_name || lists(getenv("FI_PROVIDER"), provider, ",;");
}

static void describe_needs(struct fi_info *hints)
{
	hints->caps = FI_MSG | FI_RMA | FI_SEND | FI_RECV | FI_WRITE | FI_REMOTE_WRITE;
	hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV;
	hints->tx_attr->op_flags = FI_COMPLETION; /* Older opx completes nothing without it. */
	hints->rx_attr->op_flags = FI_COMPLETION;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->mr_mode =
		FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->cq_data_size = sizeof(uint32_t); /* psm3 has none unless asked. */
	/* Otherwise rxm starts a thread per endpoint. Providers that need no polling accept it. */
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
}

/* Appends what it finds: with a `gpu_provider`, those of its entries that take GPU memory. Finding
 * nothing is no error. */
static int query(const char *gpu_provider, uint64_t extra_mode, struct fi_info **infos)
{
	struct fi_info *hints = fi_allocinfo();
	if (!hints)
		return -ENOMEM;
	describe_needs(hints);
	hints->mode |= extra_mode;
	if (gpu_provider) {
		hints->caps |= FI_HMEM | FI_READ | FI_REMOTE_READ;
		hints->domain_attr->mr_mode |= FI_MR_HMEM;
	}
	hints->fabric_attr->prov_name = (char *)gpu_provider;

	struct fi_info *found = NULL;
	int result = fi_getinfo(ry_api_version(), NULL, NULL, 0, hints, &found);
	hints->fabric_attr->prov_name = NULL;
	fi_freeinfo(hints);
	if (result)
		return result == -FI_ENODATA ? 0 : ry_errno_result(result);
	while (*infos)
		infos = &(*infos)->next;
	for (struct fi_info *info; (info = found);) {
		found = info->next;
		info->next = NULL;
		if (ry_provider_is_allowed(info->fabric_attr->prov_name)) {
			*infos = info;
			infos = &info->next;
		} else {
			fi_freeinfo(info);
		}
	}
	return 0;
}

static enum ry_rank best_rank(const struct fi_info *infos)
{
	const struct fi_info *best = ry_select_provider(infos);
	return best ? ry_quirks_of(best)->rank : RY_RANK_ONE_HOST;
}

/* libfabric 1.17 calls its native tcp provider "net", so the user's settings for tcp miss it, and
 * FI_PROVIDER=tcp leaves only the slower tcp;ofi_rxm. It reads them once, in its first call. */
static int query_1_17(struct fi_info **infos)
{
	char widened[256];
	(void)ry_environment_default("FI_NET_PORT_LOW_RANGE", getenv("FI_TCP_PORT_LOW_RANGE"));
	(void)ry_environment_default("FI_NET_PORT_HIGH_RANGE", getenv("FI_TCP_PORT_HIGH_RANGE"));
	bool widen = ry_provider_is_named("tcp") &&
		     snprintf(widened, sizeof(widened), "net,%s", getenv("FI_PROVIDER")) <
			     (int)sizeof(widened) &&
		     !ry_environment_override("FI_PROVIDER", widened);
	int error = query(NULL, 0, infos);
	if (widen)
		(void)ry_environment_override("FI_PROVIDER", NULL);
	return error;
}

int ry_getinfo(struct fi_info **infos)
{
	struct fi_info *found = NULL;
	int error = fi_version() == FI_VERSION(1, 17) ? query_1_17(&found) : query(NULL, 0, &found);

	/* Some NICs support writes only if each immediate may use up a receive. Allowing that from
	 * the start would make the better ones do the same. */
	if (!error && best_rank(found) > RY_RANK_OTHER_HARDWARE)
		error = query(NULL, FI_RX_CQ_DATA, &found);
	if (!error && !ry_select_provider(found))
		error = -ENODATA;
	if (error)
		fi_freeinfo(found);
	else
		*infos = found;
	return error;
}

/* Peers and the NIC's traits go by the plain entry, so the rules must be the same. */
static bool is_gpu_twin(const struct fi_info *twin, const struct fi_info *info)
{
	return twin->caps & FI_HMEM && ry_info_is_like(twin, info) &&
	       !strcmp(twin->domain_attr->name, info->domain_attr->name) &&
	       twin->addr_format == info->addr_format && twin->src_addrlen == info->src_addrlen &&
	       (!info->src_addr || !memcmp(twin->src_addr, info->src_addr, info->src_addrlen)) &&
	       !((twin->domain_attr->mr_mode ^ info->domain_attr->mr_mode) & ~FI_MR_HMEM);
}

struct fi_info *ry_getinfo_for_gpu(const struct fi_info *info)
{
	uint64_t mode = (info->mode | info->rx_attr->mode) & FI_RX_CQ_DATA;
	struct fi_info *found = NULL;
	if (query(info->fabric_attr->prov_name, mode, &found))
		return NULL;
	const struct fi_info *twin = found;
	while (twin && !is_gpu_twin(twin, info))
		twin = twin->next;
	struct fi_info *copy = twin ? fi_dupinfo(twin) : NULL;
	fi_freeinfo(found);
	return copy;
}

int ry_usable_providers(char *names, size_t size)
{
	struct fi_info *infos = NULL;
	int error = ry_getinfo(&infos);
	*names = '\0';
	for (const struct fi_info *info = infos; info; info = info->next) {
		const struct fi_info *first = infos;
		while (strcmp(first->fabric_attr->prov_name, info->fabric_attr->prov_name) != 0)
			first = first->next;
		if (first == info)
			ry_text_add(names, size, ", ", "%s", info->fabric_attr->prov_name);
	}
	fi_freeinfo(infos);
	return error;
}

void ry_fabric_version(unsigned *major, unsigned *minor)
{
	*major = FI_MAJOR(fi_version());
	*minor = FI_MINOR(fi_version());
}

/* libfabric defines FI_PROVIDER, like its other variables, as it starts. */
bool ry_fabric_is_started(void)
{
	char *value;
	return fi_param_get(NULL, "provider", (void *)&value) != -FI_ENOENT;
}

bool ry_fabric_switch_is(const char *variable, bool value)
{
	struct fi_param *parameters;
	int count;
	if (fi_getparams(&parameters, &count))
		return false;
	bool found = false, on;
	for (const struct fi_param *row = parameters; row < parameters + count; row++)
		found |= !strcmp(row->name, variable) && row->value &&
			 !ry_parse_bool(row->value, &on) && on == value;
	fi_freeparams(parameters);
	return found;
}
