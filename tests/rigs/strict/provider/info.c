/* fi_getinfo: what is on ours, and whether the client's hints can live with it. */
#include "rigs/strict/provider/objects.h"

#include <stdio.h>
#include <string.h>

#define MSG_MODIFIERS (FI_SEND | FI_RECV)
#define RMA_MODIFIERS (FI_READ | FI_WRITE | STRICT_REMOTE_ACCESS)
#define REACH (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define NAME_BYTES 32

/* An fi_info and all that it points to. */
struct full_info {
	struct fi_info info;
	struct fi_tx_attr tx;
	struct fi_rx_attr rx;
	struct fi_ep_attr ep;
	struct fi_domain_attr domain;
	struct fi_fabric_attr fabric;
	char name[NAME_BYTES];
};

/* The hints, with zeros for the parts that the client left out. */
static struct full_info wishes_of(const struct fi_info *hints)
{
	if (!hints)
		return (struct full_info){ .info.mode = UINT64_MAX, .domain.mr_mode = ~0 };
	struct full_info wish = { .info = *hints, .domain.mr_mode = ~0 };
	if (hints->tx_attr)
		wish.tx = *hints->tx_attr;
	if (hints->rx_attr)
		wish.rx = *hints->rx_attr;
	if (hints->ep_attr)
		wish.ep = *hints->ep_attr;
	if (hints->domain_attr)
		wish.domain = *hints->domain_attr;
	if (hints->fabric_attr)
		wish.fabric = *hints->fabric_attr;
	return wish;
}

static void name_rail(const struct strict_personality *is, unsigned rail, char name[NAME_BYTES])
{
	(void)snprintf(name, NAME_BYTES, "%s%u%s", is->domain_prefix, rail, is->domain_suffix);
}

int strict_rail_named(const struct strict_personality *is, const char *name)
{
	for (unsigned rail = 0; name && rail < strict_switches()->rails; rail++) {
		char candidate[NAME_BYTES];
		name_rail(is, rail, candidate);
		if (strcmp(candidate, name) == 0)
			return (int)rail;
	}
	return -1;
}

static uint64_t supported_caps(const struct strict_personality *is, const struct full_info *wish)
{
	const struct strict_variant *variant = strict_switches()->variant;
	uint64_t caps = FI_MSG | MSG_MODIFIERS | REACH;
	bool lacks_rma = is->family == STRICT_EFA_DIRECT &&
			 (variant->no_device_rdma ||
			  (variant->needs_rx_cq_data && !(wish->info.mode & FI_RX_CQ_DATA)));
	if (!lacks_rma)
		caps |= FI_RMA | RMA_MODIFIERS;
	if (strict_switches()->gpu != STRICT_GPU_NONE)
		caps |= FI_HMEM;
	return caps;
}

static uint64_t granted_caps(uint64_t wanted, uint64_t supported)
{
	uint64_t caps = wanted ? wanted : supported & ~FI_HMEM;
	if ((caps & FI_MSG) && !(caps & MSG_MODIFIERS))
		caps |= MSG_MODIFIERS;
	if ((caps & FI_RMA) && !(caps & RMA_MODIFIERS))
		caps |= RMA_MODIFIERS;
	return caps | REACH;
}

static void describe_queues(struct full_info *ours, const struct strict_personality *is,
			    const struct full_info *wish)
{
	ours->tx = (struct fi_tx_attr){
		.caps = ours->info.caps & ~(FI_RECV | STRICT_REMOTE_ACCESS),
		.mode = ours->info.mode & ~FI_RX_CQ_DATA,
		.op_flags = wish->tx.op_flags,
		.msg_order = wish->tx.msg_order,
		.inject_size = is->max_inject,
		.size = wish->tx.size ? wish->tx.size : is->default_queue,
		.iov_limit = is->max_iov,
		.rma_iov_limit = 1,
		.tclass = wish->tx.tclass,
	};
	ours->rx = (struct fi_rx_attr){
		.caps = ours->info.caps & ~STRICT_TX_CAPS,
		.mode = ours->info.mode,
		.op_flags = wish->rx.op_flags,
		.msg_order = wish->rx.msg_order,
		.size = wish->rx.size ? wish->rx.size : is->default_queue,
		.iov_limit = is->max_iov,
	};
	ours->ep = (struct fi_ep_attr){
		.type = FI_EP_RDM,
		.protocol = is->protocol,
		.protocol_version = 1,
		.max_msg_size = ours->info.caps & FI_RMA ? is->max_rma : is->max_send,
		.tx_ctx_cnt = 1,
		.rx_ctx_cnt = 1,
	};
}

static void describe_domain(struct full_info *ours, const struct strict_personality *is,
			    int mr_mode, const struct full_info *wish)
{
	if ((ours->info.caps & FI_HMEM) && is->needs_mr_hmem)
		mr_mode |= FI_MR_HMEM;
	/* efa holds a client to its offer to register local buffers. */
	if (is->family == STRICT_EFA && wish->domain.mr_mode != ~0)
		mr_mode |= wish->domain.mr_mode & FI_MR_LOCAL;
	ours->domain = (struct fi_domain_attr){
		.name = ours->name,
		.threading = wish->domain.threading ? wish->domain.threading : is->threading,
		.control_progress = is->progress,
		.data_progress = is->progress,
		.resource_mgmt = is->family == STRICT_OPX ? FI_RM_DISABLED : FI_RM_ENABLED,
		.av_type = FI_AV_TABLE,
		.mr_mode = mr_mode,
		.mr_key_size =
			mr_mode & FI_MR_PROV_KEY ? is->provider_key_bytes : is->client_key_bytes,
		.cq_data_size = is->immediate_bytes,
		.ep_cnt = 128, /* As on the real ones, this is not the limit that bites. */
		.max_ep_tx_ctx = 1,
		.max_ep_rx_ctx = 1,
		.mr_iov_limit = 1,
		.caps = REACH,
		.tclass = wish->domain.tclass,
	};
}

static bool name_fits(const char *wanted, const char *name)
{
	return !wanted || strcasecmp(wanted, name) == 0;
}

static bool modes_fit(const struct full_info *ours, const struct full_info *wish)
{
	uint64_t tx_mode = wish->tx.mode ? wish->tx.mode : wish->info.mode;
	uint64_t rx_mode = wish->rx.mode ? wish->rx.mode : wish->info.mode;
	return !(ours->info.mode & ~wish->info.mode) && !(ours->tx.mode & ~tx_mode) &&
	       !(ours->rx.mode & ~rx_mode) && !(ours->domain.mr_mode & ~wish->domain.mr_mode);
}

static bool fits(const struct full_info *ours, const struct strict_personality *is,
		 const struct full_info *wish)
{
	return modes_fit(ours, wish) && !(wish->info.caps & ~supported_caps(is, wish)) &&
	       name_fits(wish->fabric.prov_name, is->provider) &&
	       name_fits(wish->fabric.name, is->fabric) &&
	       name_fits(wish->domain.name, ours->name) &&
	       (!wish->info.addr_format || wish->info.addr_format == is->address_format) &&
	       (!wish->ep.type || wish->ep.type == FI_EP_RDM) &&
	       (!wish->ep.protocol || wish->ep.protocol == is->protocol) &&
	       wish->ep.max_msg_size <= ours->ep.max_msg_size &&
	       !((wish->tx.msg_order | wish->rx.msg_order) & ~is->order) &&
	       wish->tx.inject_size <= is->max_inject && wish->tx.size <= is->max_queue &&
	       wish->rx.size <= is->max_queue && wish->tx.iov_limit <= is->max_iov &&
	       wish->rx.iov_limit <= is->max_iov && wish->tx.rma_iov_limit <= 1 &&
	       wish->domain.cq_data_size <= is->immediate_bytes &&
	       (wish->domain.data_progress != FI_PROGRESS_AUTO || is->progress == FI_PROGRESS_AUTO);
}

static struct fi_info *entry_for(const struct strict_personality *is, unsigned rail, int mr_mode,
				 uint32_t version, const struct full_info *wish)
{
	const struct strict_variant *variant = strict_switches()->variant;
	char source[STRICT_MAX_ADDRESS] = { (char)rail };
	struct full_info ours = {
		.info = { .caps = granted_caps(wish->info.caps, supported_caps(is, wish)),
			  .mode = is->mode | variant->extra_mode,
			  .addr_format = is->address_format,
			  .src_addr = source,
			  .src_addrlen = is->address_bytes,
			  .tx_attr = &ours.tx,
			  .rx_attr = &ours.rx,
			  .ep_attr = &ours.ep,
			  .domain_attr = &ours.domain,
			  .fabric_attr = &ours.fabric },
		.fabric = { .name = (char *)is->fabric,
			    .prov_name = (char *)is->provider,
			    .prov_version = variant->release,
			    .api_version = version },
	};
	/* Merely offering this bit makes every immediate spend a receive. */
	if (is->family == STRICT_EFA_DIRECT)
		ours.info.mode |= wish->info.mode & FI_RX_CQ_DATA;
	name_rail(is, rail, ours.name);
	describe_queues(&ours, is, wish);
	describe_domain(&ours, is, mr_mode, wish);
	if (!fits(&ours, is, wish))
		return NULL;
	struct fi_info *info = fi_dupinfo(&ours.info);
	if (!info)
		strict_fail("no memory for an fi_info");
	if (is->family != STRICT_OPX || variant->release >= FI_VERSION(2, 6))
		info->nic = strict_nic_new(is, rail);
	return info;
}

struct fi_info *strict_list_infos(uint32_t version, const struct fi_info *hints)
{
	const struct strict_switches *switches = strict_switches();
	const struct full_info wish = wishes_of(hints);
	struct fi_info *list = NULL, **end = &list;
	for (unsigned fabric = 0; fabric < 2 && switches->variant->fabrics[fabric]; fabric++) {
		const struct strict_personality *is = switches->variant->fabrics[fabric];
		for (unsigned i = 0; i < switches->rails * is->mr_mode_count; i++) {
			*end = entry_for(is, i / is->mr_mode_count,
					 is->mr_modes[i % is->mr_mode_count], version, &wish);
			if (*end)
				end = &(*end)->next;
		}
	}
	return list;
}
