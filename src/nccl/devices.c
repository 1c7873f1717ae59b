/* Groups the NICs into devices, and keeps the list that NCCL numbers them by. */
#include "nccl/devices.h"

#include "base/environment.h"
#include "base/log.h"
#include "nccl/device.h"
#include "nccl/memory.h"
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

_Static_assert(RY_DEVICE_RAILS_MAX <= RY_MAX_RAILS, "an engine drives all of a device's rails");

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
	char name[RY_NCCL_NAME_MAX];
	char pci_path[512];
} strings[MAX_DEVICES];

static char *store(char *stored, size_t size, const char *text)
{
	if (text && strcmp(stored, text) != 0)
		(void)snprintf(stored, size, "%s", text);
	return text ? stored : NULL;
}

int ry_devices_discover(void)
{
	ry_nics_free(&list);
	return ry_nics_discover(&list);
}

const struct ry_nic_list *ry_devices_nics(void)
{
	return &list;
}

static void fuse_again(int new_physical_count)
{
	int old_count = new_physical_count == physical_count ? count : 0;
	count = physical_count = new_physical_count;
	while (count < old_count &&
	       !ry_device_fuse(devices, &devices[count].members, &devices[count]))
		count++;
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

static void log_devices(void)
{
	for (int i = 0; i < physical_count && list.count > 1; i++) {
		const struct ry_device *device = &devices[i];
		RY_INFO("device %d is %s (PCI %s, NUMA node %d)%s%s", i, device->name,
			device->pci_path ? basename(device->pci_path) : "none",
			device->rails[0]->numa_node, device->standby ? ", with standby " : "",
			device->standby ? device->standby->name : "");
	}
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
	traits->ordered_reads &= other->ordered_reads;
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
		if (other != own && ry_nics_are_alike(own, other))
			return other;
	}
	return NULL;
}

/* From 2.29.7 NCCL enters its own IB devices in the topology beside ours, and takes two of one name
 * for the same. The suffix is the one that efa gives its domains. */
static const char *suffix_for(const struct ry_nic *nic)
{
	char path[PATH_MAX];
	(void)snprintf(path, sizeof(path), "/sys/class/infiniband/%s", nic->name);
	if (nic->traits.sockets || access(path, F_OK))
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

static int group_nics(void)
{
	struct ry_layout layout = { 0 };
	int error = ry_lay_out_nics(&list, &layout);
	if (!error) {
		for (unsigned i = 0; i < layout.device_count; i++)
			level_rails(&layout.devices[i]);
		for (unsigned i = 0; i < layout.device_count; i++)
			make_device(&layout.devices[i], (int)i);
		fuse_again((int)layout.device_count);
		error = supply_topology_file(&layout);
	}
	ry_layout_free(&layout);
	if (error)
		RY_WARN("cannot group the NICs: out of memory.");
	return error;
}

int ry_devices_make(const struct ry_settings *settings)
{
	int error = ry_selftest_bulk(&list, settings);
	if (!error)
		error = ry_selftest_gpu(&list, settings);
	if (!error && !settings->dmabuf)
		error = forgo_dmabuf(settings->require & RY_REQUIRE_GPUDIRECT);
	if (!error)
		error = group_nics();
	if (error)
		return error;
	log_devices();
	ry_memory_adopt(&list);
	return 0;
}

void ry_devices_clear(void)
{
	ry_nics_free(&list);
	ry_memory_adopt(&list);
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

/* Given its first member's name, a device takes over that member's place in NCCL's topology, at
 * that member's speed. */
static const char *name_for_nccl(const struct ry_device *device)
{
	return ry_device_has_no_place(device) ? devices[device->members.devices[0]].name
					      : device->name;
}

int ry_devices_properties(int device, struct ry_nccl_properties_v12 *properties)
{
	const struct ry_device *found = find(device);
	if (!found)
		return -EDOM;
	ry_device_properties(found, properties);
	properties->name = store(strings[device].name, sizeof(strings->name), name_for_nccl(found));
	properties->pci_path =
		store(strings[device].pci_path, sizeof(strings->pci_path), found->pci_path);
	return 0;
}

int ry_devices_rails(int device, struct ry_engine_config *config)
{
	const struct ry_device *found = find(device);
	if (!found)
		return -EDOM;
	ry_device_rails(found, config);
	config->ll128 = RY_LL128_NO_SAY;
	for (unsigned i = 0; i < list.count; i++)
		if (ry_reaches_gpu(&list.nics[i].traits))
			config->ll128 = ry_ll128_is_off() ? RY_LL128_RULED_OUT : RY_LL128_ALLOWED;
	return 0;
}

/* Without repeats, and with the unused places zeroed. */
static int tidy_members(const int *wanted, int wanted_count, struct ry_nccl_members_v12 *members)
{
	*members = (struct ry_nccl_members_v12){ 0 };
	bool taken[MAX_DEVICES] = { false };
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
		members->devices[members->count++] = wanted[i];
	}
	return 0;
}

int ry_devices_fuse(const int *wanted, int wanted_count, int *device)
{
	struct ry_nccl_members_v12 members;
	int next = ry_devices_count();
	if (tidy_members(wanted, wanted_count, &members))
		return -EDOM;
	for (int i = physical_count; i < next; i++) {
		if (!memcmp(&devices[i].members, &members, sizeof(members))) {
			*device = i;
			return 0;
		}
	}
	const char *obstacle = next < MAX_DEVICES
				       ? ry_device_fuse(devices, &members, &devices[next])
				       : "NCCL takes no more devices";
	if (obstacle) { /* No warning: NCCL offers any neighbours, and does well without. */
		RY_INFO("not fusing %s with %d more: %s.", devices[wanted[0]].name,
			wanted_count - 1, obstacle);
		return -EDOM; /* NCCL 2.24 and 2.25 give up at ncclInvalidUsage. */
	}
	RY_INFO("fused device %d is %s", next, devices[next].name);
	*device = count++;
	return 0;
}

void ry_devices_describe(char *text, size_t size)
{
	size_t at = 0;
	for (unsigned i = 0; i < list.count && at < size; i++)
		at += (size_t)snprintf(text + at, size - at, "%s%s", i ? " " : "",
				       list.nics[i].name);
}
