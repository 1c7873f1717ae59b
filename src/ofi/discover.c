/* Discovery: reads the settings that choose NICs, lists those NICs, and explains a mismatch. */
#include "base/log.h"
#include "base/parse.h"
#include "base/settings.h"
#include "base/system.h"
#include "base/text.h"
#include "ofi/internal.h"
#include "ofi/library.h"
#include "ofi/select.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define SYSFS "/sys"
#define SETTINGS_MAX 440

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

static int port_of(const struct fi_info *info)
{
	return (int)ry_info_port(info, SYSFS);
}

struct ry_name_list ry_rails_setting(void)
{
	const char *text = getenv("RAILYARD_RAILS");
	bool automatic = text && (ry_is_word(text, "auto") || ry_is_word(text, "default"));
	return ry_name_list_parse(automatic ? NULL : text);
}

static struct ry_nic_filter read_lists(void)
{
	struct ry_nic_filter filter = {
		.names = ry_name_list_parse(getenv("NCCL_SOCKET_IFNAME")),
		.excluded = ry_name_list_parse(getenv(RY_ALIAS_OF_EXCLUDED_INTERFACES)),
		.hcas = ry_name_list_parse(getenv("NCCL_IB_HCA")),
		.rails = ry_rails_setting(),
		.port_of = port_of,
	};
	filter.excluded.excludes = filter.excluded.exact = true;
	return filter;
}

bool ry_nic_is_wanted(const char *device, bool verbs)
{
	struct ry_nic_filter filter = read_lists();
	return (!verbs || ry_provider_is_allowed("verbs")) &&
	       ry_filter_takes_device(&filter, device, RY_ANY_PORT, verbs);
}

static void warn_of_no_provider(int error)
{
	unsigned major = FI_MAJOR(fi_version()), minor = FI_MINOR(fi_version());
	const char *wanted = getenv("FI_PROVIDER");
	if (error != -ENODATA)
		RY_WARN("libfabric %u.%u cannot list its providers: %s", major, minor,
			fi_strerror(-error));
	else if (wanted && ry_fabric_library()->is_bundled)
		RY_WARN("FI_PROVIDER=\"%.100s\" rules out tcp, which is all that the bundled libfabric "
			"has. The host's is not in use: %s.",
			wanted, ry_fabric_library()->passed_over);
	else if (wanted) /* To libfabric, an empty list allows nothing. */
		RY_WARN("libfabric %u.%u has no provider with reliable messages and remote writes "
			"under FI_PROVIDER=\"%s\". Correct or unset it; `fi_info -l` lists the providers.",
			major, minor, wanted);
	else
		RY_WARN("libfabric %u.%u has no provider with reliable messages and remote writes. "
			"Set FI_LOG_LEVEL=info to see why.",
			major, minor);
}

static bool is_first_mention(const struct fi_info *first, const struct fi_info *info)
{
	for (; first != info; first = first->next)
		if (ry_info_is_like(first, info) &&
		    (first->addr_format == info->addr_format ||
		     !ry_quirks_of(info)->ip_interfaces) &&
		    !strcmp(first->domain_attr->name, info->domain_attr->name))
			return false;
	return true;
}

static void quote(char settings[static SETTINGS_MAX], bool applies, const char *variable)
{
	if (applies)
		ry_text_add(settings, SETTINGS_MAX, " and ", "%s=%.70s", variable,
			    getenv(variable));
}

static void warn_of_no_match(const struct fi_info *first, const struct ry_nic_filter *filter)
{
	bool interfaces = ry_quirks_of(first)->ip_interfaces;
	const char *provider = first->fabric_attr->prov_name;
	char present[360] = "", settings[SETTINGS_MAX] = "";
	for (const struct fi_info *info = first; info; info = info->next) {
		if (!ry_info_is_like(info, first) || !is_first_mention(first, info))
			continue;
		const char *family = info->addr_format == FI_SOCKADDR_IN6 ? " (IPv6)" : " (IPv4)";
		ry_text_add(present, sizeof(present), ", ", "%s%s", info->domain_attr->name,
			    interfaces ? family : "");
	}
	quote(settings, filter->rails.entries, "RAILYARD_RAILS");
	if (!filter->rails.entries || filter->rails.excludes) {
		quote(settings, interfaces && filter->names.entries, "NCCL_SOCKET_IFNAME");
		quote(settings, interfaces && filter->excluded.entries,
		      RY_ALIAS_OF_EXCLUDED_INTERFACES);
		quote(settings, !interfaces && filter->hcas.entries, "NCCL_IB_HCA");
	}
	quote(settings, filter->tcp_iface, "FI_TCP_IFACE");
	quote(settings, interfaces && filter->family != AF_UNSPEC, "NCCL_SOCKET_FAMILY");
	RY_WARN("no %s matches %s. Provider %s has %s. Name one of those%s.",
		interfaces ? "network interface" : "NIC", settings, provider, present,
		interfaces ? "" : ", or choose another provider with FI_PROVIDER");
}

/* An entry that includes must name a chosen NIC, and one that excludes any NIC at all. */
static bool has_effect(const struct ry_name_entry *entry, const struct fi_info *first,
		       const struct ry_nic_selection *selection, const struct ifaddrs *addresses)
{
	for (unsigned i = 0; i < selection->count; i++)
		if (ry_name_entry_matches(entry, selection->infos[i]->domain_attr->name,
					  ry_quirks_of(first)->ip_interfaces
						  ? RY_ANY_PORT
						  : port_of(selection->infos[i])))
			return true;
	for (const struct fi_info *info = first; info && entry->excludes; info = info->next)
		if (ry_info_is_like(info, first) &&
		    ry_name_entry_matches(entry, info->domain_attr->name, RY_ANY_PORT))
			return true;
	for (; addresses && entry->excludes && ry_quirks_of(first)->ip_interfaces;
	     addresses = addresses->ifa_next)
		if (ry_name_entry_matches(entry, addresses->ifa_name, RY_ANY_PORT))
			return true;
	return false;
}

static void warn_of_lost_settings(const struct fi_info *first, const struct ry_nic_filter *filter,
				  const struct ry_nic_selection *selection)
{
	const char *provider = first->fabric_attr->prov_name;
	struct ry_name_entry entry;
	for (struct ry_name_list rest = filter->rails; ry_name_list_pop(&rest, &entry);)
		if (!has_effect(&entry, first, selection, filter->netdevs.addresses))
			RY_WARN("\"%.*s\" in RAILYARD_RAILS matches no usable NIC of provider %s. Check "
				"its spelling, and that the link is up and has an address.",
				entry.length, entry.text, provider);
	if (filter->names.entries && strpbrk(filter->names.entries, "^="))
		RY_WARN("NCCL_SOCKET_IFNAME has ^ or = before a later entry. Railyard follows it, but "
			"NCCL reads those only at the start, as in ^eth0,eth1.");
	if (fi_version() == FI_VERSION(1, 17) && ry_provider_is_named("tcp") &&
	    ry_quirks_of(first)->rank == RY_RANK_LAYERED_TCP)
		RY_WARN("using the slower %s, as libfabric 1.17 was started under FI_PROVIDER=tcp "
			"before Railyard. Set FI_PROVIDER=tcp,net.",
			provider);
}

static int describe_nics(struct ry_nic_list *out, const struct ry_nic_selection *selection)
{
	struct ry_nic_list list = { .nics = ry_allocate(selection->count * sizeof(*list.nics)) };
	bool whole = list.nics;
	for (; whole && list.count < selection->count; list.count++) {
		const struct fi_info *info = selection->infos[list.count];
		struct ry_nic *nic = &list.nics[list.count];
		ry_nic_describe(nic, info, fi_version(), SYSFS, &list);
		nic->fabric = ry_allocate(sizeof(*nic->fabric));
		if (nic->fabric)
			*nic->fabric = (struct ry_fabric){ fi_dupinfo(info),
							   .quirks = ry_quirks_of(info) };
		whole = nic->fabric && nic->fabric->info;
	}
	if (!whole) {
		RY_WARN("out of memory while listing the NICs");
		ry_nics_free(&list);
		return -ENOMEM;
	}
	*out = list;
	return 0;
}

int ry_nics_discover(struct ry_nic_list *list)
{
	struct fi_info *infos;
	int error = ry_fabric_library_check();
	if (error)
		return error;
	error = ry_getinfo(&infos);
	if (error) {
		warn_of_no_provider(error);
		return error;
	}
	const struct fi_info *first = ry_select_provider(infos);
	const char *tcp_iface = getenv("FI_TCP_IFACE");
	struct ry_nic_filter filter = read_lists();
	if (tcp_iface && *tcp_iface && ry_is_tcp(ry_quirks_of(first)))
		filter.tcp_iface = tcp_iface;
	filter.family = read_family();
	ry_netdevs_read(&filter.netdevs);
	ry_use_routable_loopback(infos, filter.netdevs.addresses);

	struct ry_nic_selection selection;
	ry_select_nics(first, &filter, &selection);
	if (selection.count)
		warn_of_lost_settings(first, &filter, &selection);
	else
		warn_of_no_match(first, &filter);
	error = selection.count ? describe_nics(list, &selection) : -ENODEV;
	ry_netdevs_free(&filter.netdevs);
	fi_freeinfo(infos);
	return error;
}

/* Such a provider names its fabrics after their subnets. */
bool ry_nics_share_subnet(const struct ry_nic *a, const struct ry_nic *b)
{
	return !strcmp(a->fabric->info->fabric_attr->name, b->fabric->info->fabric_attr->name);
}

void ry_nics_free(struct ry_nic_list *list)
{
	for (unsigned i = 0; i < list->count; i++) {
		struct ry_nic *nic = &list->nics[i];
		if (nic->fabric) {
			fi_freeinfo(nic->fabric->info);
			fi_freeinfo(nic->fabric->gpu_info);
		}
		free(nic->fabric);
		free(nic->pci_path);
	}
	free(list->nics);
	*list = (struct ry_nic_list){ 0 };
}
