#include "nccl/devices.h"

#include "base/log.h"
#include "engine/selftest.h"
#include "nccl/arrange.h"
#include "nccl/memory.h"
#include "nccl/protocols.h"

#include <errno.h>
#include <fnmatch.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#define MAX_DEVICES 128 /* NCCL's own limit */

static struct ry_nic_list list;
static enum ry_ll128 ll128;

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

int ry_devices_examine(const struct ry_settings *settings)
{
	int error = ry_selftest_bulk(&list, settings);
	if (!error)
		error = ry_selftest_gpu(&list, settings);
	if (!error && !settings->dmabuf)
		error = forgo_dmabuf(settings->require & RY_REQUIRE_GPUDIRECT);
	if (error)
		return error;
	int arranged = ry_arrange(&list, devices);
	if (arranged < 0)
		return arranged;
	fuse_again(arranged);
	log_devices();
	ry_memory_adopt(&list);
	return ry_protocols_settle(&list, &ll128);
}

void ry_devices_clear(void)
{
	ry_nics_free(&list);
	ry_memory_adopt(&list);
	count = physical_count = 0;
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

static int is_gpu_library(struct dl_phdr_info *library, size_t size, void *unused)
{
	(void)size, (void)unused;
	return !fnmatch("lib@(cuda|nccl|amdhip64|rccl).so*", basename(library->dlpi_name),
			FNM_EXTMATCH);
}

/* Given its first member's name, a device takes over that member's place in NCCL's topology, at
 * that member's speed. Callers such as `railyard bench` have no topology, and get the true name.
 * NCCL may be linked statically, but it never runs without a GPU's driver. */
static const char *name_for_caller(const struct ry_device *device)
{
	bool borrows = ry_device_has_no_place(device) && dl_iterate_phdr(is_gpu_library, NULL);
	return borrows ? devices[device->members.devices[0]].name : device->name;
}

int ry_devices_properties(int device, struct ry_nccl_properties_v12 *properties)
{
	const struct ry_device *found = find(device);
	if (!found)
		return -EDOM;
	ry_device_properties(found, properties);
	properties->name =
		store(strings[device].name, sizeof(strings->name), name_for_caller(found));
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
	config->ll128 = ll128;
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
