/* Groups NICs into devices, and gives each its GPUs and its standby. */
#include "topo/layout.h"

#include "base/log.h"
#include "base/numbers.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

/* The NICs and GPUs that have no device yet. */
struct assignment {
	struct ry_layout *layout;
	unsigned *order; /* all NICs, by place */
	unsigned *taken; /* by NIC */
	unsigned *pool;	 /* those being assigned now */
	uint64_t unserved;
};

static int compare(int64_t a, int64_t b)
{
	return RY_COMPARE(a, b);
}

/* Names differ from host to host, so they do not count. NICs without a place come last. */
static int compare_places(const void *left, const void *right, void *context)
{
	const struct ry_layout *layout = context;
	const struct ry_topo_nic *a = &layout->nics[*(const unsigned *)left];
	const struct ry_topo_nic *b = &layout->nics[*(const unsigned *)right];
	int order = compare(a->part == RY_NO_PART, b->part == RY_NO_PART);
	if (!order && a->part != RY_NO_PART)
		order = a->part == b->part ? compare(a->port, b->port)
					   : compare(layout->machine.parts[a->part].id,
						     layout->machine.parts[b->part].id);
	return order ? order : compare(a - b, 0);
}

static int compare_speeds(const void *left, const void *right, void *context)
{
	const struct ry_topo_nic *nics = ((const struct ry_layout *)context)->nics;
	int order = compare(nics[*(const unsigned *)right].speed_mbps,
			    nics[*(const unsigned *)left].speed_mbps);
	return order ? order : compare_places(left, right, context);
}

static int compare_devices(const void *left, const void *right, void *context)
{
	return compare_places(((const struct ry_topo_device *)left)->rails,
			      ((const struct ry_topo_device *)right)->rails, context);
}

/* The device with the fewest rails and then the least bandwidth. */
static struct ry_topo_device *least_equipped(struct ry_topo_device *devices, unsigned count)
{
	struct ry_topo_device *best = devices;
	for (struct ry_topo_device *device = devices; device < devices + count; device++)
		if (device->rail_count < best->rail_count ||
		    (device->rail_count == best->rail_count &&
		     device->speed_mbps < best->speed_mbps))
			best = device;
	return best;
}

/* Counts rails round-robin, but fills them in runs, so that a card's ports stay together. */
static void assign_equal_nics(struct ry_topo_device *devices, unsigned device_count,
			      const unsigned *nics, unsigned count, unsigned speed_mbps)
{
	for (unsigned i = 0; i < count; i++) {
		struct ry_topo_device *device = least_equipped(devices, device_count);
		device->rails[device->rail_count++] = UINT_MAX;
		device->speed_mbps =
			(unsigned)ry_min((uint64_t)device->speed_mbps + speed_mbps, INT_MAX);
	}
	for (struct ry_topo_device *device = devices; device < devices + device_count; device++)
		for (unsigned rail = 0; rail < device->rail_count; rail++)
			if (device->rails[rail] == UINT_MAX)
				device->rails[rail] = *nics++;
}

static void assign_nics(struct ry_layout *layout, struct ry_topo_device *devices,
			unsigned device_count, unsigned *nics, unsigned count)
{
	qsort_r(nics, count, sizeof(*nics), compare_speeds, layout);
	for (unsigned first = 0, end = 0; first < count; first = end) {
		unsigned speed_mbps = layout->nics[nics[first]].speed_mbps;
		while (end < count && layout->nics[nics[end]].speed_mbps == speed_mbps)
			end++;
		assign_equal_nics(devices, device_count, nics + first, end - first, speed_mbps);
	}
	for (unsigned i = 0; i < device_count; i++)
		qsort_r(devices[i].rails, devices[i].rail_count, sizeof(unsigned), compare_places,
			layout);
	qsort_r(devices, device_count, sizeof(*devices), compare_devices, layout);
}

/* Two EFA devices share each card, and do best when the card's first talks to a peer's first. The
 * hypervisor gives out their addresses in either order; the GUID's last byte tells them apart. */
static void alternate_efa_twins(const struct ry_layout *layout, struct ry_topo_device *device)
{
	unsigned twins[2][RY_DEVICE_RAILS_MAX] = { 0 };
	unsigned counts[2] = { 0, 0 };
	for (unsigned rail = 0; rail < device->rail_count; rail++) {
		const struct ry_topo_nic *nic = &layout->nics[device->rails[rail]];
		uint8_t twin = (uint8_t)nic->guid;
		if (layout->machine.parts[nic->part].vendor != RY_VENDOR_AMAZON || twin > 1)
			return;
		twins[twin][counts[twin]++] = device->rails[rail];
	}
	for (unsigned rail = 0; counts[0] == counts[1] && rail < device->rail_count; rail++)
		device->rails[rail] = twins[rail % 2][rail / 2];
}

/* Maps GPUs to devices in order, whichever there are more of. */
static void assign_gpus(struct ry_topo_device *devices, unsigned device_count, uint64_t gpus)
{
	unsigned gpu_count = (unsigned)__builtin_popcountll(gpus);
	unsigned position = 0;
	RY_EACH_BIT (gpu, gpus) {
		unsigned first = position * device_count / gpu_count;
		unsigned end = ++position * device_count / gpu_count;
		for (unsigned i = first; i == first || i < end; i++)
			devices[i].gpus |= RY_BIT(gpu);
	}
}

static void assign_within(struct assignment *assignment, int top)
{
	struct ry_layout *layout = assignment->layout;
	const struct ry_machine *machine = &layout->machine;
	uint64_t gpus = assignment->unserved & ry_part_gpus(machine, top);
	unsigned count = 0;
	for (unsigned nic = 0; gpus && nic < layout->nic_count; nic++) {
		if (!assignment->taken[nic] &&
		    ry_part_is_within(machine, layout->nics[nic].part, top)) {
			assignment->taken[nic] = true;
			assignment->pool[count++] = nic;
		}
	}
	if (!count)
		return;

	unsigned gpu_count = (unsigned)__builtin_popcountll(gpus);
	unsigned devices_per_gpu = (unsigned)ry_divide_up(count, gpu_count * RY_DEVICE_RAILS_MAX);
	unsigned device_count = (unsigned)ry_min(count, gpu_count * devices_per_gpu);
	struct ry_topo_device *devices = &layout->devices[layout->device_count];
	layout->device_count += device_count;
	assign_nics(layout, devices, device_count, assignment->pool, count);
	assign_gpus(devices, device_count, gpus);
	for (unsigned i = 0; i < device_count; i++)
		alternate_efa_twins(layout, &devices[i]);
	assignment->unserved &= ~gpus;
}

int ry_device_part(const struct ry_layout *layout, const struct ry_topo_device *device)
{
	int part = layout->nics[device->rails[0]].part;
	for (unsigned rail = 1; rail < device->rail_count; rail++)
		part = ry_parts_meet(&layout->machine, part,
				     layout->nics[device->rails[rail]].part);
	return part;
}

/* Higher is nearer, because a part comes after its parent. */
static int nearness(const struct ry_layout *layout, const struct ry_topo_device *device, int part)
{
	return ry_parts_meet(&layout->machine, ry_device_part(layout, device), part);
}

/* The nearest device, and of those the one with the most bandwidth to spare. */
static struct ry_topo_device *best_device(const struct ry_layout *layout, int gpu_part)
{
	struct ry_topo_device *best = layout->devices;
	for (unsigned i = 1; i < layout->device_count; i++) {
		struct ry_topo_device *device = &layout->devices[i];
		int order = compare(nearness(layout, device, gpu_part),
				    nearness(layout, best, gpu_part));
		if (!order)
			order = compare(device->speed_mbps /
						(1U + __builtin_popcountll(device->gpus)),
					best->speed_mbps / (1U + __builtin_popcountll(best->gpus)));
		if (order > 0)
			best = device;
	}
	return best;
}

/* NCCL spreads a GPU's traffic over all devices that are equally near, so an idle one joins in. */
static void assign_remaining_gpus(struct ry_layout *layout, uint64_t unserved)
{
	const int *gpu_parts = layout->machine.gpus;
	RY_EACH_BIT (gpu, unserved)
		best_device(layout, gpu_parts[gpu])->gpus |= RY_BIT(gpu);
	for (unsigned i = 0; i < layout->device_count; i++) {
		struct ry_topo_device *device = &layout->devices[i];
		RY_EACH_BIT (gpu, device->gpus ? 0 : unserved) {
			int part = gpu_parts[gpu];
			if (nearness(layout, device, part) ==
			    nearness(layout, best_device(layout, part), part))
				device->gpus |= RY_BIT(gpu);
		}
	}
}

static void form_devices(struct assignment *assignment)
{
	struct ry_layout *layout = assignment->layout;
	/* Children come before their parents. The root is skipped: no device spans sockets. */
	for (int part = (int)layout->machine.count - 1; part > 0; part--)
		assign_within(assignment, part);
	for (unsigned nic = 0; nic < layout->nic_count; nic++)
		if (!assignment->taken[nic])
			layout->devices[layout->device_count++] = (struct ry_topo_device){
				.rails = { nic },
				.rail_count = 1,
				.speed_mbps = layout->nics[nic].speed_mbps,
			};
	if (layout->machine.gpu_count && layout->device_count) {
		qsort_r(layout->devices, layout->device_count, sizeof(*layout->devices),
			compare_devices, layout);
		assign_remaining_gpus(layout, assignment->unserved);
	}
}

/* Among equals, NICs pair off by their position: first with second, third with fourth. */
static int find_standby(const struct assignment *assignment, unsigned nic)
{
	const struct ry_layout *layout = assignment->layout;
	const struct ry_topo_nic *own = &layout->nics[nic];
	unsigned position = 0;
	while (assignment->order[position] != nic)
		position++;

	int best = RY_NO_NIC;
	int64_t best_score = INT64_MIN;
	for (unsigned i = 0; i < layout->nic_count; i++) {
		const struct ry_topo_nic *other = &layout->nics[assignment->order[i]];
		int64_t near = ry_parts_meet(&layout->machine, own->part, other->part);
		int64_t score =
			(2 * near + (other->speed_mbps >= own->speed_mbps)) * (INT64_C(1) << 32) -
			(i ^ position);
		if (other != own && score > best_score) {
			best = (int)assignment->order[i];
			best_score = score;
		}
	}
	return best;
}

static void name_device(const struct ry_layout *layout, struct ry_topo_device *device)
{
	size_t used = 0;
	for (unsigned rail = 0; rail < device->rail_count && used < sizeof(device->name); rail++)
		used += (size_t)snprintf(device->name + used, sizeof(device->name) - used, "%s%s",
					 rail ? "+" : "", layout->nics[device->rails[rail]].name);
	if (used >= sizeof(device->name) && device->rail_count > 1)
		(void)snprintf(device->name, sizeof(device->name), "%.100s+%umore",
			       layout->nics[device->rails[0]].name, device->rail_count - 1);
}

static void describe_device(const struct assignment *assignment, unsigned index)
{
	const struct ry_layout *layout = assignment->layout;
	struct ry_topo_device *device = &layout->devices[index];
	const struct ry_topo_nic *first = &layout->nics[device->rails[0]];
	bool placed = first->part != RY_NO_PART;
	name_device(layout, device);
	device->standby =
		device->rail_count == 1 ? find_standby(assignment, device->rails[0]) : RY_NO_NIC;
	device->pci_path = first->pci_path;
	device->numa_node = placed ? layout->machine.parts[first->part].numa_node : -1;
	device->rail_id = placed ? (int)index : -1;
	/* Engines find out for themselves which rails reach which, so NCCL sees one plane. */
	device->plane_id = placed ? 0 : -1;
}

int ry_layout_make(struct ry_layout *layout, struct ry_machine *machine,
		   const struct ry_topo_nic *nics, unsigned count)
{
	size_t room = (size_t)count + 1;
	*layout = (struct ry_layout){
		.machine = *machine,
		.nics = calloc(room, sizeof(*layout->nics)),
		.nic_count = count,
		.devices = calloc(room, sizeof(*layout->devices)),
	};
	*machine = (struct ry_machine){ 0 };
	unsigned *lists = calloc(3 * room, sizeof(*lists));
	if (!layout->nics || !layout->devices || !lists) {
		free(lists);
		ry_layout_free(layout);
		return -ENOMEM;
	}
	struct assignment assignment = { layout, lists, lists + room, lists + 2 * room,
					 ry_low_bits(layout->machine.gpu_count) };
	for (unsigned i = 0; i < count; i++) {
		layout->nics[i] = nics[i];
		layout->nics[i].part = ry_machine_find_adapter(&layout->machine, nics[i].pci_path);
		assignment.order[i] = i;
	}
	qsort_r(assignment.order, count, sizeof(unsigned), compare_places, layout);
	form_devices(&assignment);
	for (unsigned i = 0; i < layout->device_count; i++)
		describe_device(&assignment, i);
	free(lists);
	return 0;
}

int ry_layout_discover(struct ry_layout *layout, const struct ry_topo_nic *nics, unsigned count)
{
	bool any_on_pci = false;
	for (unsigned i = 0; i < count; i++)
		any_on_pci |= nics[i].pci_path != NULL;
	struct ry_machine machine = { 0 };
	const char *why = any_on_pci ? ry_machine_probe(&machine) : NULL;
	if (why)
		RY_WARN("cannot read this host's topology, so each NIC is a device of its own: %s.",
			why);
	return ry_layout_make(layout, &machine, nics, count);
}

void ry_layout_free(struct ry_layout *layout)
{
	ry_machine_free(&layout->machine);
	free(layout->nics);
	free(layout->devices);
	*layout = (struct ry_layout){ 0 };
}
