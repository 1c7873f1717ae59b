#include "ofi/offers.h"

#include "ofi/compat.h"
#include "ofi/quirks.h"
#include "ofi/select.h"

#include <stdlib.h>
#include <string.h>

/* Makes fi_getinfo ignore FI_PROVIDER. It is private to libfabric, so we pass it only to 1.17,
 * where its value is fixed for good. Unlike a changed environment, it is safe among threads and
 * works when someone else has initialised libfabric already. */
#define GETINFO_HIDDEN_1_17 (UINT64_C(1) << 60)

struct query {
	const char *provider;
	uint64_t extra_mode;
	uint64_t flags;
	bool gpu;
};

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

/* Appends what it finds. Finding nothing is no error. */
static int ask(struct query query, struct fi_info **offers)
{
	struct fi_info *hints = fi_allocinfo();
	if (!hints)
		return -ENOMEM;
	describe_needs(hints);
	hints->mode |= query.extra_mode;
	if (query.gpu) {
		hints->caps |= FI_HMEM | FI_READ | FI_REMOTE_READ;
		hints->domain_attr->mr_mode |= FI_MR_HMEM;
	}
	hints->fabric_attr->prov_name = (char *)query.provider;

	struct fi_info *found = NULL;
	int result = fi_getinfo(ry_api_version(), NULL, NULL, query.flags, hints, &found);
	hints->fabric_attr->prov_name = NULL;
	fi_freeinfo(hints);
	if (result)
		return result == -FI_ENODATA ? 0 : ry_errno_result(result);
	while (*offers)
		offers = &(*offers)->next;
	*offers = found;
	return 0;
}

static enum ry_rank best_rank(const struct fi_info *offers)
{
	const struct fi_info *best = ry_select_provider(offers);
	return best ? ry_quirks_of(best)->rank : RY_RANK_ONE_HOST;
}

/* In 1.17, FI_PROVIDER=tcp hides the native provider, which is still called "net" there. */
static bool native_tcp_is_hidden(const struct fi_info *offers)
{
	const char *wanted = getenv("FI_PROVIDER");
	if (fi_version() != FI_VERSION(1, 17) || !wanted || wanted[0] == '^' ||
	    best_rank(offers) != RY_RANK_LAYERED_TCP)
		return false;
	for (const char *entry = wanted; *entry; entry += strspn(entry, ",")) {
		size_t length = strcspn(entry, ",");
		if (length == strlen("tcp") && !strncasecmp(entry, "tcp", length))
			return true;
		entry += length;
	}
	return false;
}

int ry_offers_query(struct fi_info **offers)
{
	struct fi_info *found = NULL;
	int error = ask((struct query){ 0 }, &found);

	/* Some NICs offer writes only if each immediate may use up a receive. Allowing that from
	 * the start would make the better ones do the same. */
	if (!error && best_rank(found) > RY_RANK_OTHER_HARDWARE)
		error = ask((struct query){ .extra_mode = FI_RX_CQ_DATA }, &found);
	if (!error && native_tcp_is_hidden(found))
		error = ask((struct query){ .provider = "net", .flags = GETINFO_HIDDEN_1_17 },
			    &found);

	if (!error && !ry_select_provider(found))
		error = -ENODATA;
	if (error)
		fi_freeinfo(found);
	else
		*offers = found;
	return error;
}

/* Peers and the NIC's traits go by the plain offer, so the rules must be the same. */
static bool is_gpu_twin(const struct fi_info *twin, const struct fi_info *offer)
{
	return twin->caps & FI_HMEM && ry_offer_is_like(twin, offer) &&
	       !strcmp(twin->domain_attr->name, offer->domain_attr->name) &&
	       twin->addr_format == offer->addr_format && twin->src_addrlen == offer->src_addrlen &&
	       (!offer->src_addr || !memcmp(twin->src_addr, offer->src_addr, offer->src_addrlen)) &&
	       !((twin->domain_attr->mr_mode ^ offer->domain_attr->mr_mode) & ~FI_MR_HMEM);
}

struct fi_info *ry_offer_for_gpu(const struct fi_info *offer)
{
	struct query query = { .provider = offer->fabric_attr->prov_name,
			       .extra_mode = (offer->mode | offer->rx_attr->mode) & FI_RX_CQ_DATA,
			       .gpu = true };
	struct fi_info *found = NULL;
	if (ask(query, &found))
		return NULL;
	const struct fi_info *twin = found;
	while (twin && !is_gpu_twin(twin, offer))
		twin = twin->next;
	struct fi_info *copy = twin ? fi_dupinfo(twin) : NULL;
	fi_freeinfo(found);
	return copy;
}
