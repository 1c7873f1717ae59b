#include "ofi/nic.h"

#include "base/log.h"
#include "base/system.h"
#include "ofi/describe.h"
#include "ofi/internal.h"
#include "ofi/offers.h"
#include "ofi/select.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

void ry_fabric_version(unsigned *major, unsigned *minor)
{
	*major = FI_MAJOR(fi_version());
	*minor = FI_MINOR(fi_version());
}

static struct ry_interface_filter read_filter(void)
{
	struct ry_interface_filter filter = { ry_name_list_parse(getenv("NCCL_SOCKET_IFNAME")),
					      AF_UNSPEC };
	const char *text = getenv("NCCL_SOCKET_FAMILY");
	char family[16];
	if (!text || sscanf(text, "%15s", family) != 1)
		return filter;
	if (!strcasecmp(family, "AF_INET"))
		filter.family = AF_INET;
	else if (!strcasecmp(family, "AF_INET6"))
		filter.family = AF_INET6;
	else /* NCCL runs on with such a value, so a job that worked must not stop here. */
		RY_WARN("ignoring NCCL_SOCKET_FAMILY=%s: it accepts AF_INET or AF_INET6", text);
	return filter;
}

static void warn_of_no_offer(int error)
{
	unsigned major;
	unsigned minor;
	ry_fabric_version(&major, &minor);
	const char *wanted = getenv("FI_PROVIDER");
	if (error != -ENODATA)
		RY_WARN("libfabric %u.%u cannot list its providers: %s", major, minor,
			fi_strerror(-error));
	else if (wanted) /* To libfabric, an empty list allows nothing. */
		RY_WARN("libfabric %u.%u has no provider with reliable messages and remote writes "
			"under FI_PROVIDER=\"%s\". Correct or unset it; `fi_info -l` lists the providers.",
			major, minor, wanted);
	else
		RY_WARN("libfabric %u.%u has no provider with reliable messages and remote writes. "
			"Set FI_LOG_LEVEL=info to see why.",
			major, minor);
}

static bool is_first_mention(const struct fi_info *first, const struct fi_info *offer)
{
	for (; first != offer; first = first->next)
		if (ry_offer_is_like(first, offer) && first->addr_format == offer->addr_format &&
		    !strcmp(first->domain_attr->name, offer->domain_attr->name))
			return false;
	return true;
}

static void warn_of_no_match(const struct fi_info *first, const struct ry_interface_filter *filter)
{
	const char *provider = first->fabric_attr->prov_name;
	char present[600] = "";
	size_t used = 0;
	for (const struct fi_info *offer = first; offer && used < sizeof(present);
	     offer = offer->next)
		if (ry_offer_is_like(offer, first) && is_first_mention(first, offer))
			used += (size_t)snprintf(present + used, sizeof(present) - used,
						 "%s%s (IPv%d)", used ? ", " : "",
						 offer->domain_attr->name,
						 offer->addr_format == FI_SOCKADDR_IN6 ? 6 : 4);
	bool names = filter->names.entries;
	bool family = filter->family != AF_UNSPEC;
	RY_WARN("no network interface matches%s%.100s%s%.20s. Provider %s has %s.",
		names ? " NCCL_SOCKET_IFNAME=" : "", names ? getenv("NCCL_SOCKET_IFNAME") : "",
		family ? " NCCL_SOCKET_FAMILY=" : "", family ? getenv("NCCL_SOCKET_FAMILY") : "",
		provider, present);
}

static int add_nic(struct ry_nic_list *list, const struct fi_info *offer)
{
	struct ry_nic *nic = &list->nics[list->count];
	ry_nic_describe(nic, offer, fi_version(), "/sys", list);
	list->count++;
	nic->fabric = ry_allocate(sizeof(*nic->fabric));
	if (!nic->fabric)
		return -ENOMEM;
	nic->fabric->quirks = ry_quirks_of(offer);
	nic->fabric->offer = fi_dupinfo(offer);
	return nic->fabric->offer ? 0 : -ENOMEM;
}

static int list_nics(struct ry_nic_list *out, const struct fi_info *offers)
{
	const struct fi_info *first = ry_select_provider(offers);
	struct ry_interface_filter filter = read_filter();
	struct ry_selection selection;
	ry_select_nics(first, &filter, &selection);
	if (!selection.count) {
		warn_of_no_match(first, &filter);
		return -ENODEV;
	}

	struct ry_nic_list list = { .nics = ry_allocate(selection.count * sizeof(*list.nics)) };
	int error = list.nics ? 0 : -ENOMEM;
	for (unsigned i = 0; !error && i < selection.count; i++)
		error = add_nic(&list, selection.offers[i]);
	if (error) {
		RY_WARN("out of memory while listing the NICs");
		ry_nics_free(&list);
		return error;
	}
	*out = list;
	return 0;
}

int ry_nics_discover(struct ry_nic_list *list)
{
	struct fi_info *offers;
	int error = ry_offers_query(&offers);
	if (error) {
		warn_of_no_offer(error);
		return error;
	}
	ry_descriptors_watch();
	error = list_nics(list, offers);
	fi_freeinfo(offers);
	return error;
}

void ry_nics_free(struct ry_nic_list *list)
{
	for (unsigned i = 0; i < list->count; i++) {
		struct ry_nic *nic = &list->nics[i];
		if (nic->fabric) {
			fi_freeinfo(nic->fabric->offer);
			fi_freeinfo(nic->fabric->gpu_offer);
		}
		free(nic->fabric);
		free(nic->pci_path);
	}
	free(list->nics);
	*list = (struct ry_nic_list){ 0 };
}
