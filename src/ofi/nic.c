#include "ofi/nic.h"

#include "base/aliases.h"
#include "base/log.h"
#include "base/parse.h"
#include "base/system.h"
#include "base/text.h"
#include "ofi/describe.h"
#include "ofi/internal.h"
#include "ofi/offers.h"
#include "ofi/select.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define SYSFS "/sys"
#define WISHES_MAX 340

void ry_fabric_version(unsigned *major, unsigned *minor)
{
	*major = FI_MAJOR(fi_version());
	*minor = FI_MINOR(fi_version());
}

static int read_family(void)
{
	const char *text = getenv("NCCL_SOCKET_FAMILY");
	char family[16];
	if (!text || sscanf(text, "%15s", family) != 1)
		return AF_UNSPEC;
	if (!strcasecmp(family, "AF_INET"))
		return AF_INET;
	if (!strcasecmp(family, "AF_INET6"))
		return AF_INET6;
	/* NCCL runs on with such a value, so a job that worked must not stop here. */
	RY_WARN("ignoring NCCL_SOCKET_FAMILY=%s: it accepts AF_INET or AF_INET6", text);
	return AF_UNSPEC;
}

static int port_of(const struct fi_info *offer)
{
	return (int)ry_offer_port(offer, SYSFS);
}

static struct ry_interface_filter read_lists(void)
{
	const char *rails = getenv("RAILYARD_RAILS");
	if (rails && (ry_is_word(rails, "auto") || ry_is_word(rails, "default")))
		rails = NULL;
	struct ry_interface_filter filter = {
		.names = ry_name_list_parse(getenv("NCCL_SOCKET_IFNAME")),
		.shunned = ry_name_list_parse(getenv(RY_ALIAS_OF_EXCLUDED_INTERFACES)),
		.adapters = ry_name_list_parse(getenv("NCCL_IB_HCA")),
		.rails = ry_name_list_parse(rails),
		.port_of = port_of,
	};
	filter.shunned.excludes = filter.shunned.exact = true;
	return filter;
}

bool ry_nic_is_wanted(const char *device, bool verbs)
{
	struct ry_interface_filter filter = read_lists();
	return ry_filter_takes_device(&filter, device, RY_ANY_PORT, verbs);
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
		if (ry_offer_is_like(first, offer) &&
		    (first->addr_format == offer->addr_format ||
		     !ry_quirks_of(offer)->ip_interfaces) &&
		    !strcmp(first->domain_attr->name, offer->domain_attr->name))
			return false;
	return true;
}

static void quote(char wishes[static WISHES_MAX], bool applies, const char *variable)
{
	if (applies)
		ry_text_add(wishes, WISHES_MAX, " and ", "%s=%.70s", variable, getenv(variable));
}

static void quote_wishes(char wishes[static WISHES_MAX], const struct fi_info *first,
			 const struct ry_interface_filter *filter)
{
	bool interfaces = ry_quirks_of(first)->ip_interfaces;
	quote(wishes, filter->rails.entries, "RAILYARD_RAILS");
	if (!filter->rails.entries || filter->rails.excludes) {
		quote(wishes, interfaces && filter->names.entries, "NCCL_SOCKET_IFNAME");
		quote(wishes, interfaces && filter->shunned.entries,
		      RY_ALIAS_OF_EXCLUDED_INTERFACES);
		quote(wishes, !interfaces && filter->adapters.entries, "NCCL_IB_HCA");
	}
	quote(wishes, interfaces && filter->family != AF_UNSPEC, "NCCL_SOCKET_FAMILY");
}

static void warn_of_no_match(const struct fi_info *first, const struct ry_interface_filter *filter)
{
	bool interfaces = ry_quirks_of(first)->ip_interfaces;
	const char *provider = first->fabric_attr->prov_name;
	char present[360] = "", wishes[WISHES_MAX] = "";
	for (const struct fi_info *offer = first; offer; offer = offer->next) {
		if (!ry_offer_is_like(offer, first) || !is_first_mention(first, offer))
			continue;
		const char *family = offer->addr_format == FI_SOCKADDR_IN6 ? " (IPv6)" : " (IPv4)";
		ry_text_add(present, sizeof(present), ", ", "%s%s", offer->domain_attr->name,
			    interfaces ? family : "");
	}
	quote_wishes(wishes, first, filter);
	RY_WARN("no %s matches %s. Provider %s has %s. Name one of those%s.",
		interfaces ? "network interface" : "NIC", wishes, provider, present,
		interfaces ? "" : ", or choose another provider with FI_PROVIDER");
}

static int add_nic(struct ry_nic_list *list, const struct fi_info *offer)
{
	struct ry_nic *nic = &list->nics[list->count];
	ry_nic_describe(nic, offer, fi_version(), SYSFS, list);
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
	struct ry_interface_filter filter = read_lists();
	filter.family = read_family();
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
