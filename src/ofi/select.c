#include "ofi/select.h"

#include "ofi/nic.h"
#include "ofi/quirks.h"

#include <limits.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>

#define EFA_SUFFIX "-rdm"

/* Only interfaces of the best kind present are used. The order is NCCL's, plus link-local. */
enum interface_kind {
	KIND_WANTED, /* named by the user, or IP over InfiniBand */
	KIND_ORDINARY,
	KIND_LINK_LOCAL,
	KIND_DOCKER,
	KIND_LOOPBACK,
	KIND_VM_BRIDGE,
	KIND_REFUSED,
};

/* Best first. */
enum address_kind {
	ADDRESS_IPV4,
	ADDRESS_IPV6,
	ADDRESS_NATIVE,
	ADDRESS_IPV4_LINK_LOCAL,
	ADDRESS_IPV6_LINK_LOCAL,
};

static const char *name_of(const struct fi_info *offer)
{
	return offer->domain_attr->name;
}

static bool starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

static bool is_usable(const struct fi_info *offer)
{
	if (!offer->fabric_attr->prov_name || !name_of(offer) ||
	    strlen(name_of(offer)) >= RY_NIC_NAME_MAX)
		return false;
	const char *false_nic = ry_quirks_of(offer)->false_nic;
	return !false_nic || !strstr(name_of(offer), false_nic);
}

const struct fi_info *ry_select_provider(const struct fi_info *offers)
{
	const struct fi_info *best = NULL;
	for (const struct fi_info *offer = offers; offer; offer = offer->next)
		if (is_usable(offer) &&
		    (!best || ry_quirks_of(offer)->rank < ry_quirks_of(best)->rank))
			best = offer;
	return best;
}

bool ry_offer_is_like(const struct fi_info *offer, const struct fi_info *model)
{
	return is_usable(offer) && ry_quirks_of(offer) == ry_quirks_of(model) &&
	       !strcmp(offer->fabric_attr->prov_name, model->fabric_attr->prov_name) &&
	       offer->ep_attr->protocol == model->ep_attr->protocol;
}

static int family_of(const struct fi_info *offer)
{
	if (offer->addr_format == FI_SOCKADDR_IN)
		return AF_INET;
	return offer->addr_format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_UNSPEC;
}

static enum address_kind address_kind(const struct fi_info *offer)
{
	const struct sockaddr_in *v4 = offer->src_addr;
	const struct sockaddr_in6 *v6 = offer->src_addr;
	if (family_of(offer) == AF_INET && v4)
		return ntohl(v4->sin_addr.s_addr) >> 16 == (169 << 8 | 254)
			       ? ADDRESS_IPV4_LINK_LOCAL
			       : ADDRESS_IPV4;
	if (family_of(offer) == AF_INET6 && v6)
		return IN6_IS_ADDR_LINKLOCAL(&v6->sin6_addr) ? ADDRESS_IPV6_LINK_LOCAL
							     : ADDRESS_IPV6;
	return ADDRESS_NATIVE;
}

/* Docker names the bridges of its further networks "br-" and twelve hex digits. */
static bool is_docker_bridge(const char *name)
{
	return starts_with(name, "docker") ||
	       (starts_with(name, "br-") && strspn(name + 3, "0123456789abcdef") == 12);
}

static bool includes(const struct ry_name_list *list)
{
	return list->entries && !list->excludes;
}

/* efa calls the domain of device rdmap0s0 "rdmap0s0-rdm", and people know it by either name. */
static bool takes_device(const struct ry_name_list *list, const char *name, int port)
{
	char stem[RY_NIC_NAME_MAX], domain[RY_NIC_NAME_MAX + sizeof(EFA_SUFFIX)];
	const char *suffix = strstr(name, EFA_SUFFIX);
	(void)snprintf(stem, sizeof(stem), "%.*s", suffix ? (int)(suffix - name) : INT_MAX, name);
	(void)snprintf(domain, sizeof(domain), "%s" EFA_SUFFIX, stem);
	bool by_stem = ry_name_list_takes(list, stem, port);
	bool by_domain = ry_name_list_takes(list, domain, port);
	return list->excludes ? by_stem && by_domain : by_stem || by_domain;
}

bool ry_filter_takes_device(const struct ry_interface_filter *filter, const char *name, int port,
			    bool verbs)
{
	return takes_device(&filter->rails, name, port) &&
	       (!verbs || includes(&filter->rails) || takes_device(&filter->adapters, name, port));
}

static enum interface_kind device_kind(const struct fi_info *offer,
				       const struct ry_interface_filter *filter)
{
	int port = filter->port_of ? filter->port_of(offer) : RY_ANY_PORT;
	bool verbs = starts_with(offer->fabric_attr->prov_name, "verbs");
	return ry_filter_takes_device(filter, name_of(offer), port, verbs) ? KIND_WANTED
									   : KIND_REFUSED;
}

static enum interface_kind interface_kind(const struct fi_info *offer,
					  const struct ry_interface_filter *filter)
{
	if (!ry_quirks_of(offer)->ip_interfaces)
		return device_kind(offer, filter);
	char name[RY_NIC_NAME_MAX] = "";
	memcpy(name, name_of(offer), strcspn(name_of(offer), ":"));
	if (!ry_name_list_takes(&filter->rails, name, RY_ANY_PORT) ||
	    (filter->family != AF_UNSPEC && filter->family != family_of(offer)))
		return KIND_REFUSED;
	if (includes(&filter->rails))
		return KIND_WANTED;
	if (!ry_name_list_takes(&filter->names, name, RY_ANY_PORT) ||
	    !ry_name_list_takes(&filter->shunned, name, RY_ANY_PORT))
		return KIND_REFUSED;
	if (includes(&filter->names))
		return KIND_WANTED;

	/* "^docker" says what to avoid. It does not ask for loopback as a rail beside eth0. */
	if (!strcmp(name, "lo"))
		return KIND_LOOPBACK;
	if (is_docker_bridge(name))
		return KIND_DOCKER;
	if (starts_with(name, "virbr"))
		return KIND_VM_BRIDGE;
	if (address_kind(offer) >= ADDRESS_IPV4_LINK_LOCAL)
		return KIND_LINK_LOCAL;
	return !filter->names.entries && starts_with(name, "ib") ? KIND_WANTED : KIND_ORDINARY;
}

/* "eth0:1" is a further address of eth0. */
static bool same_nic(const struct fi_info *a, const struct fi_info *b)
{
	if (!ry_quirks_of(a)->ip_interfaces)
		return !strcmp(name_of(a), name_of(b));
	size_t length = strcspn(name_of(a), ":");
	return length == strcspn(name_of(b), ":") && !strncmp(name_of(a), name_of(b), length);
}

static void add(struct ry_selection *selection, const struct fi_info *offer)
{
	for (unsigned i = 0; i < selection->count; i++) {
		if (!same_nic(selection->offers[i], offer))
			continue;
		if (address_kind(offer) < address_kind(selection->offers[i]))
			selection->offers[i] = offer;
		return;
	}
	if (selection->count == RY_NICS_MAX)
		return;
	unsigned at = selection->count++;
	for (; at && strverscmp(name_of(selection->offers[at - 1]), name_of(offer)) > 0; at--)
		selection->offers[at] = selection->offers[at - 1];
	selection->offers[at] = offer;
}

void ry_select_nics(const struct fi_info *first, const struct ry_interface_filter *filter,
		    struct ry_selection *selection)
{
	const struct fi_info *best = first;
	enum interface_kind best_kind = interface_kind(first, filter);
	for (const struct fi_info *offer = first; offer; offer = offer->next) {
		if (!ry_offer_is_like(offer, first))
			continue;
		enum interface_kind kind = interface_kind(offer, filter);
		if (kind < best_kind ||
		    (kind == best_kind && address_kind(offer) < address_kind(best))) {
			best = offer;
			best_kind = kind;
		}
	}

	selection->count = 0;
	if (best_kind == KIND_REFUSED)
		return;
	for (const struct fi_info *offer = first; offer; offer = offer->next)
		if (ry_offer_is_like(offer, first) && offer->addr_format == best->addr_format &&
		    interface_kind(offer, filter) == best_kind)
			add(selection, offer);
}
