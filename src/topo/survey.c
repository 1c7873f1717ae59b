#include "topo/survey.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CLASS_NETWORK 0x02
#define CLASS_VGA 0x0300
#define CLASS_3D 0x0302
#define CLASS_OTHER_DISPLAY 0x0380
#define CLASS_ACCELERATOR 0x1200

#define MODEL_A10G 0x2237
#define G5_FIRST_GPU_OF_NODE_1 ry_pci_address(0, 0, 0x1a, 0)

#define MOST_BRIDGES 32
#define MOST_LINK_GB_PER_S 1000

struct function {
	hwloc_obj_t object;
	struct ry_part part;
	int socket;
};

struct survey {
	hwloc_topology_t topology;
	const char *sysfs;
	struct ry_machine *machine;
	struct function *functions;
	unsigned function_count;
	unsigned capacity; /* of the machine's parts */
};

int ry_survey_prepare(hwloc_topology_t *topology, char *why, size_t size)
{
	if (hwloc_topology_init(topology)) {
		(void)snprintf(why, size, "hwloc cannot start: %m");
		return -ENOMEM;
	}
	/* A rank that is confined to a few cores must find the same layout as its neighbours. */
	(void)hwloc_topology_set_flags(*topology, HWLOC_TOPOLOGY_FLAG_WHOLE_SYSTEM);
	(void)hwloc_topology_set_type_filter(*topology, HWLOC_OBJ_BRIDGE,
					     HWLOC_TYPE_FILTER_KEEP_ALL);
	(void)hwloc_topology_set_type_filter(*topology, HWLOC_OBJ_PCI_DEVICE,
					     HWLOC_TYPE_FILTER_KEEP_ALL);
	return 0;
}

static bool is_compute_gpu(const struct hwloc_pcidev_attr_s *pci)
{
	if (pci->vendor_id == RY_VENDOR_AMD)
		return pci->class_id == CLASS_OTHER_DISPLAY || pci->class_id == CLASS_ACCELERATOR;
	return pci->vendor_id == RY_VENDOR_NVIDIA && pci->class_id == CLASS_3D;
}

/* Workstation cards are VGA devices. Beside compute GPUs, such a card only drives a screen. */
static bool is_workstation_gpu(const struct hwloc_pcidev_attr_s *pci)
{
	return pci->vendor_id == RY_VENDOR_NVIDIA && pci->class_id == CLASS_VGA;
}

static bool has_compute_gpu(hwloc_topology_t topology)
{
	for (hwloc_obj_t object = NULL; (object = hwloc_get_next_pcidev(topology, object));)
		if (is_compute_gpu(&object->attr->pcidev))
			return true;
	return false;
}

static bool is_pci_bridge(hwloc_obj_t object)
{
	return object && object->type == HWLOC_OBJ_BRIDGE &&
	       object->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI;
}

static const struct hwloc_pcidev_attr_s *pci_of(hwloc_obj_t object)
{
	if (is_pci_bridge(object))
		return &object->attr->bridge.upstream.pci;
	return object->type == HWLOC_OBJ_PCI_DEVICE ? &object->attr->pcidev : NULL;
}

/* The first node of an object, if all of its CPUs are there. Later ones are memory without CPUs. */
static int numa_node_of(hwloc_topology_t topology, hwloc_obj_t object)
{
	int first = hwloc_bitmap_first(object->nodeset);
	hwloc_obj_t node =
		first < 0 ? NULL : hwloc_get_numanode_obj_by_os_index(topology, (unsigned)first);
	return node && hwloc_bitmap_isincluded(object->cpuset, node->cpuset) ? first : -1;
}

static int socket_of(hwloc_topology_t topology, const struct function *function)
{
	hwloc_obj_t object = hwloc_get_non_io_ancestor_obj(topology, function->object);
	if (function->part.numa_node >= 0)
		object = hwloc_get_numanode_obj_by_os_index(topology,
							    (unsigned)function->part.numa_node);
	/* hwloc 1 hangs devices beside the package, below a node of the same CPUs. */
	hwloc_obj_t lowest =
		object ? hwloc_get_obj_covering_cpuset(topology, object->cpuset) : NULL;
	object = lowest ? lowest : object;
	while (object && object->type != HWLOC_OBJ_PACKAGE)
		object = object->parent;
	if (!object)
		return -1;
	return (int)(object->os_index <= INT_MAX ? object->os_index : object->logical_index);
}

/* From the likes of "b859:9f03:00d4:1a2c". Takes NULL. */
static uint64_t read_guid(const char *text)
{
	uint64_t guid = 0;
	for (char *end; text; text = *end == ':' ? end + 1 : NULL)
		guid = guid << 16 | strtoul(text, &end, 16);
	return guid;
}

/* An RDMA device's name is the one that libfabric uses, so it beats an interface's. */
static void find_name(struct ry_part *part, hwloc_obj_t object)
{
	for (hwloc_obj_t child = object->io_first_child; child; child = child->next_sibling) {
		if (child->type != HWLOC_OBJ_OS_DEVICE || !child->name || part->rdma)
			continue;
		part->rdma = child->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS;
		if (part->rdma ||
		    (!*part->name && child->attr->osdev.type == HWLOC_OBJ_OSDEV_NETWORK))
			(void)snprintf(part->name, sizeof(part->name), "%s", child->name);
		part->guid = read_guid(hwloc_obj_get_info_by_name(child, "NodeGUID"));
	}
}

static struct ry_part describe(const struct survey *survey, hwloc_obj_t object,
			       enum ry_part_kind kind)
{
	const struct hwloc_pcidev_attr_s *pci = pci_of(object);
	const char *title = hwloc_obj_get_info_by_name(object, "PCIDevice");
	struct ry_part part = {
		.kind = kind,
		.id = ry_pci_address(pci->domain, pci->bus, pci->dev, pci->func),
		.numa_node = numa_node_of(survey->topology,
					  hwloc_get_non_io_ancestor_obj(survey->topology, object)),
		.pci_class = pci->class_id,
		.vendor = pci->vendor_id,
		.model = pci->device_id,
	};
	if (pci->linkspeed > 0 && pci->linkspeed < MOST_LINK_GB_PER_S)
		part.link.mbps = (unsigned)(pci->linkspeed * 8000);
	(void)snprintf(part.title, sizeof(part.title), "%s", title ? title : "");
	(void)ry_pci_text(part.id, part.address);
	find_name(&part, object);
	if (survey->sysfs)
		ry_survey_sysfs(&part, survey->sysfs);
	return part;
}

static void list_functions(struct survey *survey)
{
	bool compute = has_compute_gpu(survey->topology);
	for (hwloc_obj_t object = NULL;
	     (object = hwloc_get_next_pcidev(survey->topology, object));) {
		const struct hwloc_pcidev_attr_s *pci = &object->attr->pcidev;
		bool gpu = compute ? is_compute_gpu(pci) : is_workstation_gpu(pci);
		if (gpu || pci->class_id >> 8 == CLASS_NETWORK)
			survey->functions[survey->function_count++] = (struct function){
				.object = object,
				.part = describe(survey, object,
						 gpu ? RY_PART_GPU : RY_PART_ADAPTER),
			};
	}
}

/* Of EC2's machines with A10G, only g5.48xlarge has two nodes. Its guest sees one bus on neither.
 */
static bool is_ec2_g5(const struct survey *survey)
{
	bool a10g = false;
	bool amazon = false;
	for (unsigned i = 0; i < survey->function_count; i++) {
		const struct ry_part *part = &survey->functions[i].part;
		if (part->numa_node >= 0 || part->id >> 8)
			return false;
		a10g |= part->kind == RY_PART_GPU && part->model == MODEL_A10G;
		amazon |= part->vendor == RY_VENDOR_AMAZON;
	}
	return a10g && amazon && survey->machine->numa_count == 2;
}

static void locate_functions(struct survey *survey)
{
	survey->machine->numa_supplied = is_ec2_g5(survey);
	for (unsigned i = 0; i < survey->function_count; i++) {
		struct function *function = &survey->functions[i];
		if (survey->machine->numa_supplied)
			function->part.numa_node = function->part.kind == RY_PART_ADAPTER ||
						   function->part.id >= G5_FIRST_GPU_OF_NODE_1;
		function->socket = socket_of(survey->topology, function);
	}
}

static int compare_places(const void *left, const void *right)
{
	const struct function *a = left;
	const struct function *b = right;
	if (a->socket != b->socket)
		return a->socket < b->socket ? -1 : 1;
	if (a->part.numa_node != b->part.numa_node)
		return a->part.numa_node < b->part.numa_node ? -1 : 1;
	return (a->part.id > b->part.id) - (a->part.id < b->part.id);
}

/* Finds or adds a child. The caller has made room. */
static int descend(struct ry_machine *machine, int parent, struct ry_part part)
{
	for (unsigned i = machine->count; i-- > (unsigned)(parent + 1);) {
		const struct ry_part *old = &machine->parts[i];
		if (old->parent == parent && old->kind == part.kind && old->id == part.id)
			return (int)i;
	}
	part.parent = parent;
	if (part.kind > RY_PART_NUMA)
		part.numa_node = machine->parts[parent].numa_node;
	machine->parts[machine->count] = part;
	return (int)machine->count++;
}

/* A port leads to one card. Hypervisors also make bridges that lead to several, with no ports. */
static bool fans_out(hwloc_obj_t bridge)
{
	const struct hwloc_pcidev_attr_s *first = NULL;
	bool several = false;
	bool only_adapters = true; /* A card's virtual functions fill many slots. */
	for (hwloc_obj_t child = bridge->io_first_child; child; child = child->next_sibling) {
		const struct hwloc_pcidev_attr_s *pci = pci_of(child);
		if (!pci)
			continue;
		first = first ? first : pci;
		several |= pci->dev != first->dev;
		only_adapters &= pci->class_id >> 8 == CLASS_NETWORK;
	}
	return several && !only_adapters;
}

/* To hwloc a switch is two levels of bridges: its upstream port, and the ports below that. */
static int descend_bridges(struct survey *survey, int parent, hwloc_obj_t function)
{
	hwloc_obj_t bridges[MOST_BRIDGES];
	unsigned count = 0;
	hwloc_obj_t top = function;
	for (; is_pci_bridge(top->parent); top = top->parent)
		if (count < MOST_BRIDGES)
			bridges[count++] = top->parent;

	struct ry_part host = {
		.kind = RY_PART_HOST_BRIDGE,
		.id = ry_pci_address(pci_of(top)->domain, pci_of(top)->bus, 0, 0),
	};
	parent = descend(survey->machine, parent, host);
	for (bool below_port = false; count--;) {
		bool is_switch = below_port || fans_out(bridges[count]);
		if (is_switch)
			parent = descend(survey->machine, parent,
					 describe(survey, bridges[count], RY_PART_SWITCH));
		below_port = !is_switch;
	}
	return parent;
}

static bool make_room(struct survey *survey)
{
	unsigned needed = survey->machine->count + RY_PART_ADAPTER + MOST_BRIDGES;
	if (needed <= survey->capacity)
		return true;
	struct ry_part *parts = reallocarray(survey->machine->parts, 2 * needed, sizeof(*parts));
	if (!parts)
		return false;
	survey->machine->parts = parts;
	survey->capacity = 2 * needed;
	return true;
}

static int build_tree(struct survey *survey)
{
	struct ry_machine *machine = survey->machine;
	if (!make_room(survey))
		return -ENOMEM;
	machine->parts[machine->count++] =
		(struct ry_part){ .kind = RY_PART_MACHINE, .parent = RY_NO_PART, .numa_node = -1 };
	qsort(survey->functions, survey->function_count, sizeof(struct function), compare_places);
	for (unsigned i = 0; i < survey->function_count; i++) {
		const struct function *function = &survey->functions[i];
		int node = function->part.numa_node;
		if (!make_room(survey))
			return -ENOMEM;
		int at = descend(machine, 0,
				 (struct ry_part){ .kind = RY_PART_SOCKET,
						   .id = function->socket,
						   .numa_node = -1 });
		at = descend(
			machine, at,
			(struct ry_part){ .kind = RY_PART_NUMA, .id = node, .numa_node = node });
		(void)descend(machine, descend_bridges(survey, at, function->object),
			      function->part);
	}
	return 0;
}

static int list_gpus(struct ry_machine *machine)
{
	for (unsigned i = 0; i < machine->count; i++) {
		if (machine->parts[i].kind != RY_PART_GPU)
			continue;
		if (machine->gpu_count == RY_GPUS_MAX)
			return -E2BIG;
		unsigned at = machine->gpu_count++;
		for (; at && machine->parts[machine->gpus[at - 1]].id > machine->parts[i].id; at--)
			machine->gpus[at] = machine->gpus[at - 1];
		machine->gpus[at] = (int)i;
	}
	return 0;
}

int ry_survey(struct ry_machine *machine, hwloc_topology_t topology, const char *sysfs, char *why,
	      size_t size)
{
	*machine = (struct ry_machine){
		.processor = ry_survey_processor(topology),
		.numa_count = (unsigned)hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_NUMANODE),
	};
	size_t most = (unsigned)hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PCI_DEVICE);
	struct survey survey = {
		.topology = topology,
		.sysfs = sysfs,
		.machine = machine,
		.functions = calloc(most + 1, sizeof(struct function)),
	};
	int error = -ENOMEM;
	if (survey.functions) {
		list_functions(&survey);
		locate_functions(&survey);
		error = build_tree(&survey);
	}
	free(survey.functions);
	if (!error)
		error = list_gpus(machine);
	if (error == -E2BIG)
		(void)snprintf(why, size, "it has more than %d GPUs", RY_GPUS_MAX);
	else if (error)
		(void)snprintf(why, size, "out of memory");
	if (error)
		ry_machine_free(machine);
	return error;
}
