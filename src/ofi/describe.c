/* Describes a NIC from its fi_info and from sysfs. */
#include "ofi/internal.h"

#include "base/file.h"
#include "base/parse.h"
#include "ofi/quirks.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define UNKNOWN_SPEED_MBPS 10000
#define HASH_START UINT64_C(0xcbf29ce484222325)

/* FNV-1a. Its results cross the wire, so this must stay as it is. */
static uint64_t hash_text(uint64_t hash, const char *text)
{
	for (; *text; text++)
		hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
	return hash;
}

/* The NIC's entry in one of sysfs's classes; an alias such as "eth0:1" has none of its own. */
static bool class_path(char path[PATH_MAX], const char *sysfs, const char *class, const char *name,
		       const char *entry)
{
	return snprintf(path, PATH_MAX, "%s/class/%s/%.*s/%s", sysfs, class,
			(int)strcspn(name, ":"), name, entry) < PATH_MAX;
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

/* A VLAN is where the one interface beneath it is. */
static char *find_interface(const char *sysfs, const char *name)
{
	char link[PATH_MAX];
	char *path =
		class_path(link, sysfs, "net", name, "device") ? resolve_pci_device(link) : NULL;
	glob_t lower = { 0 };
	if (!path && class_path(link, sysfs, "net", name, "lower_*/device") &&
	    !glob(link, GLOB_NOSORT, NULL, &lower) && lower.gl_pathc == 1)
		path = resolve_pci_device(lower.gl_pathv[0]);
	globfree(&lower);
	return path;
}

/* A software RDMA device is where its network interface is. */
static char *find_by_interface(const char *sysfs, const char *name)
{
	char link[PATH_MAX];
	char parent[RY_NIC_NAME_MAX];
	bool has_parent = class_path(link, sysfs, "infiniband", name, "parent") &&
			  ry_read_line(parent, sizeof(parent), "%s", link);
	return find_interface(sysfs, has_parent ? parent : name);
}

static char *find_pci_path(const struct fi_info *info, const char *sysfs)
{
	static const char *const classes[] = { "infiniband", "cxi" };
	const struct fi_bus_attr *bus = info->nic ? info->nic->bus_attr : NULL;
	char link[PATH_MAX];
	char *path = NULL;
	if (bus && bus->bus_type == FI_BUS_PCI) {
		const struct fi_pci_attr *pci = &bus->attr.pci;
		(void)snprintf(link, sizeof(link), "%s/bus/pci/devices/%04x:%02x:%02x.%x", sysfs,
			       pci->domain_id, pci->bus_id, pci->device_id, pci->function_id);
		path = resolve_pci_device(link);
	}
	for (size_t i = 0; !path && i < sizeof(classes) / sizeof(*classes); i++)
		if (class_path(link, sysfs, classes[i], device_name(info), "device"))
			path = resolve_pci_device(link);
	return path ? path : find_by_interface(sysfs, device_name(info));
}

/* libfabric describes an adapter by the first of its ports that is active. */
unsigned ry_info_port(const struct fi_info *info, const char *sysfs)
{
	char ports[PATH_MAX];
	char state[32];
	if (!class_path(ports, sysfs, "infiniband", device_name(info), "ports"))
		return 1;
	for (unsigned port = 1; ry_read_line(state, sizeof(state), "%s/%u/state", ports, port);
	     port++)
		if (strstr(state, "ACTIVE"))
			return port;
	return 1;
}

static int find_numa_node(const char *pci_path)
{
	char line[16];
	if (!pci_path || !ry_read_line(line, sizeof(line), "%s/numa_node", pci_path))
		return -1;
	return *line >= '0' && *line <= '9' ? (int)strtol(line, NULL, 10) : -1;
}

static unsigned find_speed(const struct fi_info *info, const char *sysfs)
{
	const struct fi_link_attr *link = info->nic ? info->nic->link_attr : NULL;
	char path[PATH_MAX];
	char line[64];
	long long mbps = link ? (long long)(link->speed / 1000000) : 0;
	if (mbps > 0 && mbps < INT_MAX)
		return (unsigned)mbps;

	mbps = 0;
	if (class_path(path, sysfs, "net", device_name(info), "speed") &&
	    ry_read_line(line, sizeof(line), "%s", path))
		mbps = strtoll(line, NULL, 10);
	else if (class_path(path, sysfs, "infiniband", device_name(info), "ports") &&
		 ry_read_line(line, sizeof(line), "%s/%u/rate", path, ry_info_port(info, sysfs)))
		mbps = 1000LL * (int)strtol(line, NULL, 10); /* "100 Gb/sec (4X EDR)" */
	return mbps > 0 && mbps < INT_MAX ? (unsigned)mbps : UNKNOWN_SPEED_MBPS;
}

/* Reads the likes of "b859:9f03:00d4:1a2c" or "0000:3b:00.1" as one number. */
static uint64_t hex_digits(const char *text)
{
	static const char digits[] = "0123456789abcdef";
	uint64_t value = 0;
	for (; *text; text++) {
		const char *digit = strchr(digits, *text);
		if (digit)
			value = value << 4 | (uint64_t)(digit - digits);
	}
	return value;
}

static bool guid_is_free(uint64_t guid, const struct ry_nic_list *earlier)
{
	for (unsigned i = 0; i < earlier->count; i++)
		if (earlier->nics[i].guid == guid)
			return false;
	return guid != 0;
}

/* Some devices report no node GUID or all the same one, and ports may share a PCI function. */
static uint64_t find_guid(const struct ry_nic *nic, const struct fi_info *info, const char *sysfs,
			  const struct ry_nic_list *earlier)
{
	char path[PATH_MAX];
	char line[64];
	uint64_t guid = 0;
	if (class_path(path, sysfs, "infiniband", device_name(info), "node_guid") &&
	    ry_read_line(line, sizeof(line), "%s", path))
		guid = hex_digits(line);
	if (!guid_is_free(guid, earlier) && nic->pci_path)
		guid = hex_digits(strrchr(nic->pci_path, '/'));
	for (uint64_t seed = HASH_START; !guid_is_free(guid, earlier); seed++)
		guid = hash_text(seed, nic->name);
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
	return (uint32_t)hash_text(HASH_START, text);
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
	bool may_try_immediate =
		!quirks->immediate_crashes && info->domain_attr->cq_data_size >= sizeof(uint32_t) &&
		!(quirks->immediates_lost_variable &&
		  is_switched_on(quirks->immediates_lost_variable)) &&
		(!quirks->writedata_variable || is_switched_on(quirks->writedata_variable));
	return (struct ry_traits){
		.software = quirks->software,
		.nic_acknowledges = quirks->nic_acknowledges,
		.immediate = quirks->immediate_since && version >= quirks->immediate_since &&
			     may_try_immediate,
		.may_try_immediate = may_try_immediate,
		.sockets = quirks->ip_interfaces,
		.local_mr = info->domain_attr->mr_mode & FI_MR_LOCAL || quirks->registers_per_write,
		.virtual_addresses = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR,
		.resolves_writers = quirks->resolves_writers,
		.max_inject = info->tx_attr->inject_size,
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
	if (info->src_addr && info->addr_format == FI_SOCKADDR_IN)
		inet_ntop(AF_INET, &((struct sockaddr_in *)info->src_addr)->sin_addr, nic->ip,
			  sizeof(nic->ip));
	if (info->src_addr && info->addr_format == FI_SOCKADDR_IN6)
		inet_ntop(AF_INET6, &((struct sockaddr_in6 *)info->src_addr)->sin6_addr, nic->ip,
			  sizeof(nic->ip));
	nic->pci_path = find_pci_path(info, sysfs);
	nic->numa_node = find_numa_node(nic->pci_path);
	nic->port = ry_info_port(info, sysfs);
	nic->guid = find_guid(nic, info, sysfs, earlier);
	nic->protocol_id = find_protocol_id(info, quirks);
	nic->speed_mbps = find_speed(info, sysfs);
	nic->latency_us = quirks->latency_us;
	nic->traits = find_traits(info, quirks, version);
}
