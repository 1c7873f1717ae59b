#include "nccl/arrange.h"

#include "base/environment.h"
#include "base/log.h"
#include "nccl/preflight.h"
#include "topo/nccl_file.h"

#include <errno.h>

_Static_assert(RY_DEVICE_RAILS_MAX <= RY_MAX_RAILS, "an engine drives all of a device's rails");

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

/* The first rail sinks to what all can do, and the others follow it. */
static void level_rails(struct ry_nic_list *list, const struct ry_topo_device *group)
{
	struct ry_nic *first = &list->nics[group->rails[0]];
	for (unsigned i = 1; i < group->rail_count; i++)
		level_with(first, &list->nics[group->rails[i]].traits);
	for (unsigned i = 1; i < group->rail_count; i++)
		level_with(&list->nics[group->rails[i]], &first->traits);
}

/* The nearest NIC will not do if it cannot register the same memory. */
static const struct ry_nic *standby_for(const struct ry_nic_list *list,
					const struct ry_topo_device *group)
{
	const struct ry_nic *own = &list->nics[group->rails[0]];
	for (unsigned step = 0; group->standby != RY_NO_NIC && step < list->count; step++) {
		const struct ry_nic *other =
			&list->nics[((unsigned)group->standby + step) % list->count];
		if (other != own && ry_nics_are_alike(own, other))
			return other;
	}
	return NULL;
}

static void make_device(struct ry_nic_list *list, const struct ry_topo_device *group, int number,
			struct ry_device *device)
{
	*device = (struct ry_device){
		.rail_count = group->rail_count,
		.standby = standby_for(list, group),
		.pci_path = group->pci_path,
		.rail_id = (int16_t)group->rail_id,
		.plane_id = (int16_t)group->plane_id,
		.members = { .count = 1, .devices = { number } },
	};
	(void)snprintf(device->name, sizeof(device->name), "%s", group->name);
	for (unsigned i = 0; i < group->rail_count; i++) {
		struct ry_nic *nic = &list->nics[group->rails[i]];
		if (nic->numa_node < 0) /* The layout may know what a hypervisor's sysfs hides. */
			nic->numa_node = group->numa_node;
		device->rails[i] = nic;
	}
}

static int supply(const char *name, const char *value)
{
	return ry_environment_default(name, value) == -ENOMEM ? -ENOMEM : 0;
}

/* Without the file NCCL is slower, but right, so a failure to write it stops nothing. */
static int supply_topology_file(const struct ry_layout *layout)
{
	const char *reason = ry_nccl_file_reason(layout), *users = ry_nccl_file_of_user();
	char path[PATH_MAX];
	if (users) {
		if (reason)
			RY_INFO("keeping the topology file %.300s; without one, %s.", users,
				reason);
		return 0;
	}
	bool published = reason && !ry_nccl_file_publish(layout, path);
	if (published)
		RY_INFO("setting NCCL_TOPO_FILE=%.300s: %s.", path, reason);
	/* Any value by now is one that a parent process made for its own devices. */
	int error = ry_environment_drop("NCCL_TOPO_FILE");
	return error || !published ? error : supply("NCCL_TOPO_FILE", path);
}

/* NCCL divides the devices of a switch among the GPUs that it sees there, which are only those of
 * one communicator. A GPU whose neighbour is in another would take that one's device too. */
static bool each_gpu_has_its_own_group(const struct ry_layout *layout)
{
	uint64_t served = 0;
	for (unsigned i = 0; i < layout->device_count; i++) {
		const struct ry_topo_device *group = &layout->devices[i];
		if (group->rail_count < 2 || __builtin_popcountll(group->gpus) != 1 ||
		    served & group->gpus)
			return false;
		served |= group->gpus;
	}
	return layout->device_count > 1;
}

static int supply_policy(const struct ry_layout *layout)
{
	bool wanted = each_gpu_has_its_own_group(layout);
	if (wanted && !ry_environment_user_value("NCCL_NETDEVS_POLICY"))
		RY_INFO("setting NCCL_NETDEVS_POLICY=MAX:1: each GPU has a device of its own.");
	return supply("NCCL_NETDEVS_POLICY", wanted ? "MAX:1" : NULL);
}

int ry_arrange(struct ry_nic_list *list, struct ry_device *devices)
{
	struct ry_layout layout = { 0 };
	int error = ry_lay_out_nics(list, &layout);
	int count = error ? 0 : (int)layout.device_count;
	for (int i = 0; i < count; i++)
		level_rails(list, &layout.devices[i]);
	for (int i = 0; i < count; i++)
		make_device(list, &layout.devices[i], i, &devices[i]);
	if (!error)
		error = supply_topology_file(&layout);
	if (!error)
		error = supply_policy(&layout);
	ry_layout_free(&layout);
	if (error)
		RY_WARN("cannot arrange the NICs: out of memory.");
	return error ? error : count;
}
