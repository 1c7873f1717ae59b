/* Groups the NICs into devices, and keeps the list that NCCL numbers them by. */
#include "nccl/devices.h"

#include "base/environment.h"
#include "base/log.h"
#include "base/numbers.h"
#include "base/table.h"
#include "nccl/preflight.h"
#include "nccl/protocols.h"
#include "nccl/selftest.h"
#include "topo/nccl_file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_DEVICES 128 /* NCCL's own limit */
#define NAME_BYTES 256	/* NCCL's topology holds no longer name. */

_Static_assert(RY_DEVICE_RAILS_MAX <= RY_MAX_RAILS, "an engine drives all of a device's rails");

struct ry_device {
	char name[NAME_BYTES];
	const struct ry_nic *rails[RY_MAX_RAILS];
	unsigned rail_count;
	const struct ry_nic *standby; /* NULL unless there is exactly one rail */
	const char *pci_path;	      /* or NULL */
	int16_t rail_id, plane_id;
	struct ry_nccl_members_v12 members;
};

static struct ry_nic_list list;
static struct ry_device devices[MAX_DEVICES];
static int physical_count; /* The fused ones follow. */
static int count;

/* At a first communicator, we cannot tell at once whether NCCL has forgotten the fused devices. If
 * it unloaded us, it asks for the count, which must be the physical one. If it did not (as with
 * NCCL_NET_PLUGIN_REF_COUNT=1), it goes on using their numbers. */
static bool fused_in_doubt;

/* NCCL keeps these pointers for as long as it likes, even across another init. */
static struct {
	char name[NAME_BYTES];
	char pci_path[512];
} strings[MAX_DEVICES];

static char *store(char *stored, size_t size, const char *text)
{
	if (text && strcmp(stored, text) != 0)
		(void)snprintf(stored, size, "%s", text);
	return text ? stored : NULL;
}

struct ry_nic_list *ry_devices_nics(void)
{
	return &list;
}

/* Whether one engine can drive both: it treats all of its rails like the first. */
static bool are_alike(const struct ry_nic *a, const struct ry_nic *b)
{
	const struct ry_traits *x = &a->traits, *y = &b->traits;
	return a->protocol_id == b->protocol_id && x->immediate == y->immediate &&
	       x->gpu_memory == y->gpu_memory && x->dmabuf == y->dmabuf &&
	       x->self_read == y->self_read && x->ordered_writes == y->ordered_writes &&
	       x->emulated_writes == y->emulated_writes;
}

static const char *absorb(struct ry_device *fused, const struct ry_device *member)
{
	if (fused->rail_count + member->rail_count > RY_MAX_RAILS)
		return "one device has at most 8 rails";
	if (!are_alike(fused->rails[0], member->rails[0]))
		return "their NICs differ in how they reach memory";
	size_t length = strlen(fused->name), room = sizeof(fused->name) - length;
	if ((size_t)snprintf(fused->name + length, room, "+%s", member->name) >= room)
		return "their names are too long for NCCL";
	for (unsigned i = 0; i < member->rail_count; i++)
		fused->rails[fused->rail_count++] = member->rails[i];
	fused->standby = NULL;
	if (!fused->pci_path)
		fused->pci_path = member->pci_path;
	if (fused->plane_id != member->plane_id)
		fused->plane_id = RY_NCCL_ID_UNDEFINED;
	return NULL;
}

/* Appends a device of these members. Returns NULL, or why they cannot be joined. */
static const char *add_fused(struct ry_nccl_members_v12 members)
{
	if (count == MAX_DEVICES)
		return "NCCL takes no more devices";
	const char *obstacle = NULL;
	struct ry_device fused = devices[members.devices[0]];
	fused.members = members;
	for (int i = 1; !obstacle && i < members.count; i++)
		obstacle = absorb(&fused, &devices[members.devices[i]]);
	if (!obstacle)
		devices[count++] = fused;
	return obstacle;
}

static void fuse_again(int new_physical_count)
{
	int old_count = new_physical_count == physical_count ? count : 0;
	count = physical_count = new_physical_count;
	while (count < old_count && !add_fused(devices[count].members))
		;
}

void ry_devices_doubt_fused(void)
{
	fused_in_doubt = true;
}

static int forgo_dmabuf(bool gpudirect_required)
{
	const char *deprived = NULL;
	for (struct ry_nic *nic = list.nics; nic < list.nics + list.count; nic++) {
		if (nic->traits.dmabuf && !nic->traits.gpu_memory) {
			ry_nic_disable_gpu(nic);
			deprived = nic->name;
		}
		nic->traits.dmabuf = false;
	}
	if (deprived)
		RY_WARN("no GPUDirect on %s%s: it works only through dma-buf, which RAILYARD_DMABUF or "
			"OFI_NCCL_DISABLE_DMABUF turns off. Unset that, or load nvidia-peermem.",
			deprived,
			gpudirect_required ? ", though RAILYARD_REQUIRE asks for it" : "");
	return deprived && gpudirect_required ? -ENODEV : 0;
}

static void level_with(struct ry_nic *nic, const struct ry_traits *other)
{
	struct ry_traits *traits = &nic->traits;
	bool reached_gpu = ry_reaches_gpu(traits);
	traits->immediate &= other->immediate;
	traits->gpu_memory &= other->gpu_memory;
	traits->dmabuf &= other->dmabuf;
	traits->self_read &= other->self_read;
	traits->ordered_writes &= other->ordered_writes;
	traits->emulated_writes |= other->emulated_writes;
	if (reached_gpu && !ry_reaches_gpu(traits))
		ry_nic_disable_gpu(nic);
}

/* Leaves each rail of a device only the traits that all of them have. */
static void level_rails(const struct ry_topo_device *group)
{
	struct ry_nic *first = &list.nics[group->rails[0]];
	for (unsigned i = 1; i < group->rail_count; i++)
		level_with(first, &list.nics[group->rails[i]].traits);
	for (unsigned i = 1; i < group->rail_count; i++)
		level_with(&list.nics[group->rails[i]], &first->traits);
}

/* The nearest NIC will not do if it cannot register the same memory. */
static const struct ry_nic *standby_for(const struct ry_topo_device *group)
{
	const struct ry_nic *own = &list.nics[group->rails[0]];
	for (unsigned step = 0; group->standby != RY_NO_NIC && step < list.count; step++) {
		const struct ry_nic *other =
			&list.nics[((unsigned)group->standby + step) % list.count];
		if (other != own && are_alike(own, other))
			return other;
	}
	return NULL;
}

/* From 2.29.7 NCCL enters its own IB devices in the topology beside ours, and takes two of one name
 * for the same. The suffix is the one that efa gives its domains. */
static const char *suffix_for(const struct ry_nic *nic)
{
	if (nic->traits.sockets ||
	    access(ry_phrase("/sys/class/infiniband/%s", nic->name).text, F_OK))
		return "";
	const char *merge = getenv("NCCL_NET_FORCE_MERGE");
	if (merge && strstr(merge, nic->name) && !strstr(merge, RY_RDMA_NAME_SUFFIX))
		RY_WARN("NCCL_NET_FORCE_MERGE must call %s %s" RY_RDMA_NAME_SUFFIX
			", which is Railyard's name for it.",
			nic->name, nic->name);
	return RY_RDMA_NAME_SUFFIX;
}

static void make_device(const struct ry_topo_device *group, int number)
{
	struct ry_device *device = &devices[number];
	*device = (struct ry_device){
		.rail_count = group->rail_count,
		.standby = standby_for(group),
		.pci_path = group->pci_path,
		.rail_id = (int16_t)group->rail_id,
		.plane_id = (int16_t)group->plane_id,
		.members = { .count = 1, .devices = { number } },
	};
	(void)snprintf(device->name, sizeof(device->name), "%s%s", group->name,
		       suffix_for(&list.nics[group->rails[0]]));
	for (unsigned i = 0; i < group->rail_count; i++) {
		struct ry_nic *nic = &list.nics[group->rails[i]];
		if (nic->numa_node < 0) /* The layout may know what a hypervisor's sysfs hides. */
			nic->numa_node = group->numa_node;
		device->rails[i] = nic;
	}
	if (list.count > 1)
		RY_INFO("device %d is %s (PCI %s, NUMA node %d)%s%s", number, device->name,
			device->pci_path ? basename(device->pci_path) : "none",
			device->rails[0]->numa_node, device->standby ? ", with standby " : "",
			device->standby ? device->standby->name : "");
}

/* The file tells NCCL of groups of RDMA NICs and of what a hypervisor hides. Without it NCCL is
 * slower but right, so a failure to write it stops nothing. */
static int supply_topology_file(const struct ry_layout *layout)
{
	const char *reason = list.nics[0].traits.software ? NULL : ry_nccl_file_reason(layout);
	const char *users = ry_nccl_file_of_user();
	char path[PATH_MAX];
	if (users) {
		if (reason)
			RY_INFO("keeping the topology file %.300s; without one, %s.", users,
				reason);
		return 0;
	}
	/* Any value by now is one that a parent process made for its own devices. */
	if (!reason || ry_nccl_file_publish(layout, path))
		return ry_environment_drop("NCCL_TOPO_FILE");
	RY_INFO("setting NCCL_TOPO_FILE=%.300s: %s.", path, reason);
	int error = ry_environment_user_value("NCCL_TOPO_FILE")
			    ? ry_environment_drop("NCCL_TOPO_FILE")
			    : 0;
	return error ? error : ry_environment_override("NCCL_TOPO_FILE", path);
}

static int explain_shortage(int error)
{
	if (error)
		RY_WARN("cannot group the NICs: out of memory.");
	return error;
}

static int group_nics(const struct ry_layout *layout)
{
	for (unsigned i = 0; i < layout->device_count; i++)
		level_rails(&layout->devices[i]);
	for (unsigned i = 0; i < layout->device_count; i++)
		make_device(&layout->devices[i], (int)i);
	fuse_again((int)layout->device_count);
	return explain_shortage(supply_topology_file(layout));
}

int ry_devices_make(const struct ry_settings *settings)
{
	struct ry_layout layout = { 0 };
	int error = explain_shortage(ry_lay_out_nics(&list, &layout));
	if (!error)
		error = ry_selftest_bulk(&list, &layout, settings);
	if (!error)
		error = ry_selftest_gpu(&list, &layout, settings);
	if (!error && !settings->dmabuf)
		error = forgo_dmabuf(settings->require & RY_REQUIRE_GPUDIRECT);
	if (!error)
		error = group_nics(&layout);
	ry_layout_free(&layout);
	return error;
}

void ry_devices_clear(void)
{
	ry_nics_free(&list);
	count = physical_count = 0;
	(void)ry_environment_default("NCCL_TOPO_FILE", NULL);
}

int ry_devices_count(void)
{
	if (fused_in_doubt)
		count = physical_count;
	fused_in_doubt = false;
	return count;
}

int ry_devices_physical_count(void)
{
	return physical_count;
}

int ry_devices_widest(int device)
{
	int widest = device;
	for (int i = physical_count; i < count && !fused_in_doubt; i++)
		for (int member = 0; member < devices[i].members.count; member++)
			if (devices[i].members.devices[member] == device &&
			    devices[i].rail_count > devices[widest].rail_count)
				widest = i;
	return widest;
}

static const struct ry_device *find(int device)
{
	if (device < 0 || device >= count) {
		RY_WARN("there is no device %d: this process has %d, numbered from 0.", device,
			count);
		return NULL;
	}
	if (device >= physical_count)
		fused_in_doubt = false;
	return &devices[device];
}

/* NCCL 2.24 to 2.30 hang a fused device from the PCI device or socket that its members share, and
 * lose it if there is none. A group of one would count as a second NIC beside its member. Given its
 * first member's name, such a device takes that member's place and speed in NCCL's topology. */
static const char *name_for_nccl(const struct ry_device *device)
{
	bool has_place = device->members.count > 1;
	for (unsigned i = 0; i < device->rail_count; i++)
		has_place &= device->rails[i]->pci_path &&
			     device->rails[i]->numa_node == device->rails[0]->numa_node;
	return has_place ? device->name : devices[device->members.devices[0]].name;
}

int ry_devices_properties(int device, struct ry_nccl_properties_v12 *properties)
{
	const struct ry_device *found = find(device);
	if (!found)
		return -EDOM;
	/* A fused device shares its first member's guid and port, as it does its bandwidth. */
	const struct ry_nic *first = found->rails[0];
	*properties = (struct ry_nccl_properties_v12){
		.name = store(strings[device].name, sizeof(strings->name), name_for_nccl(found)),
		.pci_path =
			store(strings[device].pci_path, sizeof(strings->pci_path), found->pci_path),
		.guid = first->guid,
		.memory_kinds = RY_NCCL_PTR_HOST |
				(first->traits.gpu_memory ? RY_NCCL_PTR_CUDA : 0) |
				(first->traits.dmabuf ? RY_NCCL_PTR_DMABUF : 0),
		.port = (int)first->port,
		.max_comms = RY_TABLE_CAPACITY,
		.max_receives = RY_MAX_GROUP,
		.members = found->members,
		.max_p2p_bytes = RY_MAX_MESSAGE,
		.max_collective_bytes = RY_MAX_MESSAGE,
		.max_multi_request = 1,
		.rail_id = found->rail_id,
		.plane_id = found->plane_id,
	};
	uint64_t speed_mbps = 0;
	for (unsigned i = 0; i < found->rail_count; i++) {
		const struct ry_nic *nic = found->rails[i];
		speed_mbps += nic->speed_mbps;
		properties->force_flush |= ry_needs_forced_flush(&nic->traits);
		if (nic->latency_us > properties->latency_us)
			properties->latency_us = nic->latency_us;
	}
	properties->speed_mbps = (int)ry_min(speed_mbps, INT_MAX);
	return 0;
}

/* A peer may share only a subnet that the device is not on. Each rail costs memory for
 * each peer. */
static void add_other_subnets(struct ry_engine_config *config)
{
	for (const struct ry_nic *nic = list.nics; nic < list.nics + list.count; nic++) {
		bool adds = nic->traits.sockets && are_alike(config->nics[0], nic);
		for (unsigned i = 0; i < config->rail_count; i++)
			adds = adds && !ry_nics_share_subnet(config->nics[i], nic);
		if (adds && config->rail_count <= RY_MAX_STANDBYS) {
			config->nics[config->rail_count++] = nic;
			config->standbys++;
		}
	}
}

int ry_devices_rails(int device, struct ry_engine_config *config)
{
	const struct ry_device *found = find(device);
	if (!found)
		return -EDOM;
	for (config->rail_count = 0; config->rail_count < found->rail_count; config->rail_count++)
		config->nics[config->rail_count] = found->rails[config->rail_count];
	config->standbys = !!found->standby;
	if (found->standby)
		config->nics[config->rail_count++] = found->standby;
	add_other_subnets(config);
	config->ll128 = RY_LL128_NO_SAY;
	for (unsigned i = 0; i < list.count; i++)
		if (ry_reaches_gpu(&list.nics[i].traits))
			config->ll128 = ry_ll128_is_off() ? RY_LL128_RULED_OUT : RY_LL128_ALLOWED;
	return 0;
}

int ry_devices_fuse(const int *wanted, int wanted_count, int *device)
{
	struct ry_nccl_members_v12 members = { 0 };
	bool taken[MAX_DEVICES] = { false };
	int next = ry_devices_count();
	for (int i = 0; i < wanted_count; i++) {
		if (wanted[i] < 0 || wanted[i] >= physical_count) {
			RY_WARN("cannot fuse device %d: this process has %d physical devices, "
				"numbered from 0.",
				wanted[i], physical_count);
			return -EDOM;
		}
		if (taken[wanted[i]]) {
			RY_WARN("cannot fuse device %d with itself.", wanted[i]);
			return -EDOM;
		}
		taken[wanted[i]] = true;
		members.devices[members.count++] = wanted[i];
	}
	for (int i = physical_count; i < next; i++) {
		if (!memcmp(&devices[i].members, &members, sizeof(members))) {
			*device = i;
			return 0;
		}
	}
	const char *obstacle = add_fused(members);
	if (obstacle) { /* No warning: NCCL offers any neighbours, and does well without. */
		RY_INFO("not fusing %s with %d more: %s.", devices[wanted[0]].name,
			wanted_count - 1, obstacle);
		return -EDOM; /* NCCL 2.24 and 2.25 give up at ncclInvalidUsage. */
	}
	RY_INFO("fused device %d is %s", next, devices[next].name);
	*device = next;
	return 0;
}
