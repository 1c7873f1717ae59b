/* Describes a NIC from its fi_info and from sysfs. */
#include "ofi/internal.h"

#include "base/file.h"
#include "base/numbers.h"
#include "base/parse.h"
#include "base/text.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define UNKNOWN_SPEED_MBPS 10000

/* The NIC's folder in one of sysfs's classes; an alias such as "eth0:1" has none of its own. */
static struct ry_file_path class_folder(const char *sysfs, const char *class, const char *name)
{
	return ry_path("%s/class/%s/%.*s", sysfs, class, (int)strcspn(name, ":"), name);
}

/* A virtio or USB NIC sits below its PCI device, and a virtual one below none. */
static char *resolve_pci_device(const char *link)
{
	char *path = realpath(link, NULL);
	for (char *slash; path && (slash = strrchr(path, '/')); *slash = '\0')
		if (!fnmatch("[0-9a-f]???*:??:??.[0-7]", slash + 1, 0))
			return path;
	free(path);
	return NULL;
}

static const char *device_name(const struct fi_info *info)
{
	const struct fi_device_attr *device = info->nic ? info->nic->device_attr : NULL;
	return device && device->name ? device->name : info->domain_attr->name;
}

/* `rdma` is the NIC's folder in the class infiniband. A software RDMA device is where its network
 * interface is, and a VLAN where the one interface beneath it is. */
static char *find_pci_path(const struct fi_info *info, const char *sysfs, const char *rdma)
{
	const struct fi_bus_attr *bus = info->nic ? info->nic->bus_attr : NULL;
	char parent[RY_NIC_NAME_MAX], *path = NULL;
	if (bus && bus->bus_type == FI_BUS_PCI) {
		const struct fi_pci_attr *pci = &bus->attr.pci;
		path = resolve_pci_device(ry_path("%s/bus/pci/devices/%04x:%02x:%02x.%x", sysfs,
						  pci->domain_id, pci->bus_id, pci->device_id,
						  pci->function_id)
						  .text);
	}
	bool has_parent = ry_read_line(parent, sizeof(parent), "%s/parent", rdma);
	struct ry_file_path cxi = class_folder(sysfs, "cxi", device_name(info));
	struct ry_file_path net =
		class_folder(sysfs, "net", has_parent ? parent : device_name(info));
	const char *folders[] = { rdma, cxi.text, net.text };
	for (size_t i = 0; !path && i < sizeof(folders) / sizeof(*folders); i++)
		path = resolve_pci_device(ry_path("%s/device", folders[i]).text);
	glob_t lower = { 0 };
	if (!path && !glob(ry_path("%s/lower_*/device", net.text).text, 0, NULL, &lower) &&
	    lower.gl_pathc == 1)
		path = resolve_pci_device(lower.gl_pathv[0]);
	globfree(&lower);
	return path;
}

unsigned ry_first_active_port(const char *folder)
{
	char state[32];
	for (unsigned port = 1;
	     ry_read_line(state, sizeof(state), "%s/ports/%u/state", folder, port); port++)
		if (strstr(state, "ACTIVE"))
			return port;
	return 0;
}

/* libfabric describes an adapter by the first of its ports that is active. */
unsigned ry_info_port(const struct fi_info *info, const char *sysfs)
{
	return (unsigned)ry_max(
		ry_first_active_port(class_folder(sysfs, "infiniband", device_name(info)).text), 1);
}

static unsigned find_speed(const struct fi_info *info, const char *sysfs, const char *rdma,
			   unsigned port)
{
	const struct fi_link_attr *link = info->nic ? info->nic->link_attr : NULL;
	long mbps = link ? (long)(link->speed / 1000000) : 0;
	if (mbps <= 0 || mbps >= INT_MAX)
		mbps = ry_read_number(class_folder(sysfs, "net", device_name(info)).text, "speed");
	if (mbps < 0) /* "100 Gb/sec (4X EDR)" */
		mbps = 1000L * (int)ry_read_number(ry_path("%s/ports/%u", rdma, port).text, "rate");
	return mbps > 0 && mbps < INT_MAX ? (unsigned)mbps : 0;
}

static bool guid_is_free(uint64_t guid, const struct ry_nic_list *earlier)
{
	for (unsigned i = 0; i < earlier->count; i++)
		if (earlier->nics[i].guid == guid)
			return false;
	return guid != 0;
}

/* Some devices report no node GUID or all the same one, and ports may share a PCI function. */
static uint64_t find_guid(const struct ry_nic *nic, const char *rdma,
			  const struct ry_nic_list *earlier)
{
	char line[64];
	ry_read_line(line, sizeof(line), "%s/node_guid", rdma);
	uint64_t guid = ry_hex_digits(line);
	if (!guid_is_free(guid, earlier) && nic->pci_path)
		guid = ry_hex_digits(strrchr(nic->pci_path, '/'));
	for (uint64_t hash = ry_text_hash(nic->name); !guid_is_free(guid, earlier); hash++)
		guid = hash;
	return guid;
}

static uint32_t find_protocol_id(const struct fi_info *info, const struct ry_quirks *quirks)
{
	/* Native tcp speaks one protocol under both of its names. */
	const char *provider =
		quirks->rank == RY_RANK_NATIVE_TCP ? "tcp" : info->fabric_attr->prov_name;
	char text[2 * RY_NIC_NAME_MAX];
	(void)snprintf(text, sizeof(text), "%u %s %s", info->addr_format, provider,
		       quirks->fabric ? quirks->fabric : "");
	return (uint32_t)ry_text_hash(text);
}

static bool is_switched_on(const char *variable)
{
	const char *text = getenv(variable);
	bool on;
	return text && !ry_parse_bool(text, &on) && on;
}

static struct ry_traits find_traits(const struct fi_info *info, const struct ry_quirks *quirks,
				    uint32_t version)
{
	size_t max_size = info->ep_attr->max_msg_size;
	bool trailers = quirks->immediates_lost_variable &&
			is_switched_on(quirks->immediates_lost_variable);
	bool may_try_immediate =
		!quirks->immediate_crashes && info->domain_attr->cq_data_size >= sizeof(uint32_t) &&
		(!quirks->writedata_variable || is_switched_on(quirks->writedata_variable));
	return (struct ry_traits){
		.software = quirks->software,
		.nic_acknowledges = quirks->nic_acknowledges,
		.immediate = quirks->immediate_since && version >= quirks->immediate_since &&
			     may_try_immediate,
		.may_try_immediate = may_try_immediate,
		.trailers = trailers,
		.connects = quirks->connects,
		.write_lengths = trailers || ry_has_wide_immediates(info) ||
				 (quirks->lengths_since && version >= quirks->lengths_since),
		.sockets = quirks->ip_interfaces,
		.local_mr = info->domain_attr->mr_mode & FI_MR_LOCAL || quirks->registers_per_write,
		.virtual_addresses = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR,
		.loses_writes = quirks->numbers_sends,
		.resolves_writers = quirks->resolves_writers,
		.max_copied = version <= quirks->copies_until ? quirks->max_copied : 0,
		/* A failed inject would not tell whose count it has spoilt. */
		.max_inject = quirks->numbers_sends ? 0 : info->tx_attr->inject_size,
		.max_send = quirks->max_send && quirks->max_send < max_size ? quirks->max_send
									    : max_size,
		.max_write = max_size,
		.max_receives = info->rx_attr->size,
		.max_endpoints = quirks->max_endpoints,
	};
}

void ry_nic_describe(struct ry_nic *nic, const struct fi_info *info, uint32_t version,
		     const char *sysfs, const struct ry_nic_list *earlier)
{
	const struct ry_quirks *quirks = ry_quirks_of(info);
	(void)snprintf(nic->name, sizeof(nic->name), "%s", info->domain_attr->name);
	(void)snprintf(nic->provider, sizeof(nic->provider), "%s", info->fabric_attr->prov_name);
	if (info->src_addr &&
	    (info->addr_format == FI_SOCKADDR_IN || info->addr_format == FI_SOCKADDR_IN6)) {
		union ry_ip_address ip = ry_ip_from(info->src_addr);
		inet_ntop(ip.any.sa_family, ry_ip_host(&ip), nic->ip, sizeof(nic->ip));
	}
	struct ry_file_path rdma = class_folder(sysfs, "infiniband", device_name(info));
	nic->pci_path = find_pci_path(info, sysfs, rdma.text);
	nic->numa_node = nic->pci_path ? (int)ry_read_number(nic->pci_path, "numa_node") : -1;
	nic->port = ry_info_port(info, sysfs);
	nic->guid = find_guid(nic, rdma.text, earlier);
	nic->protocol_id = find_protocol_id(info, quirks);
	unsigned speed = find_speed(info, sysfs, rdma.text, nic->port);
	nic->speed_mbps = speed ? speed : UNKNOWN_SPEED_MBPS;
	nic->speed_is_real = speed && nic->pci_path;
	nic->latency_us = quirks->latency_us;
	nic->traits = find_traits(info, quirks, version);
}
