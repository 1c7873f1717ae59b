/* Builds the tree of GPUs, NICs and switches from hwloc's objects, and from sysfs. */
#include "topo/from_hwloc.h"

#include "base/file.h"
#include "base/numbers.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CLASS_VGA 0x0300
#define CLASS_3D 0x0302
#define CLASS_OTHER_DISPLAY 0x0380
#define CLASS_ACCELERATOR 0x1200

#define MODEL_A10G 0x2237
#define G5_FIRST_GPU_OF_NODE_1 ry_pci_address(0, 0, 0x1a, 0)

#define MOST_BRIDGES 32
#define MOST_LINK_GB_PER_S 1000
#define MOST_LANES 32
#define MOST_GIGATRANSFERS 256
#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

struct pci_function {
	hwloc_obj_t object;
	struct ry_part part;
	int socket;
};

struct tree_builder {
	hwloc_topology_t topology;
	const char *sysfs;
	struct ry_machine *machine;
	struct pci_function *functions;
	unsigned function_count;
};

const char *ry_hwloc_init(hwloc_topology_t *topology)
{
	if (hwloc_topology_init(topology))
		return "hwloc cannot start: out of memory";
	/* A rank that is confined to a few cores must find the same layout as its neighbours. */
	(void)hwloc_topology_set_flags(*topology, HWLOC_TOPOLOGY_FLAG_WHOLE_SYSTEM);
	(void)hwloc_topology_set_io_types_filter(*topology, HWLOC_TYPE_FILTER_KEEP_ALL);
	return NULL;
}

/* From the first package, or from the machine if that has it instead; otherwise "". */
static const char *find_info(hwloc_topology_t topology, const char *name)
{
	hwloc_obj_t package = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PACKAGE, 0);
	const char *value = package ? hwloc_obj_get_info_by_name(package, name) : NULL;
	if (!value)
		value = hwloc_obj_get_info_by_name(hwloc_get_root_obj(topology), name);
	return value ? value : "";
}

static struct ry_processor read_processor(hwloc_topology_t topology)
{
	const char *architecture = find_info(topology, "Architecture");
	if (!strcmp(architecture, "aarch64"))
		return (struct ry_processor){ .architecture = "arm64" };
	if (!strncmp(architecture, "ppc64", strlen("ppc64")))
		return (struct ry_processor){ .architecture = "ppc64" };

	const char *vendor = find_info(topology, "CPUVendor");
	if (strcmp(architecture, "x86_64") != 0 || !*vendor || vendor[strspn(vendor, LETTERS)])
		return (struct ry_processor){ 0 };
	struct ry_processor processor = {
		.architecture = "x86_64",
		.family = (uint16_t)strtoul(find_info(topology, "CPUFamilyNumber"), NULL, 10),
		.model = (uint16_t)strtoul(find_info(topology, "CPUModelNumber"), NULL, 10),
	};
	(void)snprintf(processor.vendor, sizeof(processor.vendor), "%s", vendor);
	return processor;
}

/* A link that is not there has 0 or 255 lanes, and the speed "Unknown". */
static unsigned read_up_to(const char *folder, const char *file, long most)
{
	long number = ry_read_number(folder, file);
	return number > 0 && number <= most ? (unsigned)number : 0;
}

/* From the likes of "16.0 GT/s PCIe". The first two generations send 10 bits for 8. */
static unsigned read_lane_mbps(const char *folder, const char *file)
{
	unsigned gigatransfers = read_up_to(folder, file, MOST_GIGATRANSFERS);
	if (gigatransfers == 2)
		return 2000;
	return gigatransfers == 5 ? 4000 : gigatransfers * 1000 * 128 / 130;
}

static unsigned limit_by_port(unsigned own, unsigned port)
{
	return port ? (unsigned)ry_min(own, port) : own;
}

/* Adds what only sysfs knows of a PCI function: its link's limits, and its own NUMA node. */
static void read_sysfs(struct ry_part *part, const char *sysfs)
{
	struct ry_file_path path = ry_path("%s/bus/pci/devices/%s", sysfs, part->address);
	const char *folder = path.text;

	/* hwloc puts a whole bus on one node, but a virtual bus may span several. */
	long node = ry_read_number(folder, "numa_node");
	if (node >= 0 && node <= INT_MAX)
		part->numa_node = (int)node;

	struct ry_pci_link *link = &part->link;
	link->lanes = read_up_to(folder, "current_link_width", MOST_LANES);
	link->mbps = link->lanes * read_lane_mbps(folder, "current_link_speed");
	link->most_lanes = limit_by_port(read_up_to(folder, "max_link_width", MOST_LANES),
					 read_up_to(folder, "../max_link_width", MOST_LANES));
	link->most_mbps =
		link->most_lanes * limit_by_port(read_lane_mbps(folder, "max_link_speed"),
						 read_lane_mbps(folder, "../max_link_speed"));
}

static bool is_compute_gpu(const struct hwloc_pcidev_attr_s *pci)
{
	if (pci->vendor_id == RY_VENDOR_AMD)
		return pci->class_id == CLASS_OTHER_DISPLAY || pci->class_id == CLASS_ACCELERATOR;
	return pci->vendor_id == RY_VENDOR_NVIDIA && pci->class_id == CLASS_3D;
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

static int socket_of(hwloc_topology_t topology, const struct pci_function *function)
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
		part->guid = ry_hex_digits(hwloc_obj_get_info_by_name(child, "NodeGUID"));
	}
}

static struct ry_part describe(const struct tree_builder *builder, hwloc_obj_t object,
			       enum ry_part_kind kind)
{
	const struct hwloc_pcidev_attr_s *pci = pci_of(object);
	const char *title = hwloc_obj_get_info_by_name(object, "PCIDevice");
	struct ry_part part = {
		.kind = kind,
		.id = ry_pci_address(pci->domain, pci->bus, pci->dev, pci->func),
		.numa_node = numa_node_of(builder->topology,
					  hwloc_get_non_io_ancestor_obj(builder->topology, object)),
		.pci_class = pci->class_id,
		.vendor = pci->vendor_id,
		.model = pci->device_id,
	};
	if (pci->linkspeed > 0 && pci->linkspeed < MOST_LINK_GB_PER_S)
		part.link.mbps = (unsigned)(pci->linkspeed * 8000);
	(void)snprintf(part.title, sizeof(part.title), "%s", title ? title : "");
	(void)ry_pci_text(part.id, part.address);
	find_name(&part, object);
	if (builder->sysfs)
		read_sysfs(&part, builder->sysfs);
	return part;
}

/* Some NICs have another PCI class, such as InfiniBand's old 0c06 or a processor's 0b40. */
static bool is_adapter(const struct tree_builder *builder, hwloc_obj_t object)
{
	if (object->type != HWLOC_OBJ_PCI_DEVICE)
		return false;
	const struct hwloc_pcidev_attr_s *pci = &object->attr->pcidev;
	struct ry_part named = { 0 };
	find_name(&named, object);
	return pci->class_id >> 8 == RY_CLASS_NETWORK || *named.name ||
	       (builder->sysfs &&
		ry_count_paths(
			ry_path("%s/bus/pci/devices/%04x:%02x:%02x.%x/{net,infiniband,cxi,virtio*/net}",
				builder->sysfs, pci->domain, pci->bus, pci->dev, pci->func)
				.text));
}

static void list_functions(struct tree_builder *builder)
{
	bool compute = has_compute_gpu(builder->topology);
	for (hwloc_obj_t object = NULL;
	     (object = hwloc_get_next_pcidev(builder->topology, object));) {
		const struct hwloc_pcidev_attr_s *pci = &object->attr->pcidev;
		/* Workstation cards are VGA devices. Beside compute GPUs they are for screens. */
		bool gpu =
			compute ? is_compute_gpu(pci)
				: pci->vendor_id == RY_VENDOR_NVIDIA && pci->class_id == CLASS_VGA;
		if (gpu || is_adapter(builder, object))
			builder->functions[builder->function_count++] = (struct pci_function){
				.object = object,
				.part = describe(builder, object,
						 gpu ? RY_PART_GPU : RY_PART_ADAPTER),
			};
	}
}

/* g5.48xlarge is EC2's only A10G machine with two nodes. Its one bus reports no node. */
static bool is_ec2_g5(const struct tree_builder *builder)
{
	bool a10g = false;
	bool amazon = false;
	for (unsigned i = 0; i < builder->function_count; i++) {
		const struct ry_part *part = &builder->functions[i].part;
		if (part->numa_node >= 0 || part->id >> 8)
			return false;
		a10g |= part->kind == RY_PART_GPU && part->model == MODEL_A10G;
		amazon |= part->vendor == RY_VENDOR_AMAZON;
	}
	return a10g && amazon && builder->machine->numa_count == 2;
}

static void locate_functions(struct tree_builder *builder)
{
	builder->machine->numa_supplied = is_ec2_g5(builder);
	for (unsigned i = 0; i < builder->function_count; i++) {
		struct pci_function *function = &builder->functions[i];
		if (builder->machine->numa_supplied)
			function->part.numa_node = function->part.kind == RY_PART_ADAPTER ||
						   function->part.id >= G5_FIRST_GPU_OF_NODE_1;
		function->socket = socket_of(builder->topology, function);
	}
}

static int compare_places(const void *left, const void *right)
{
	const struct pci_function *a = left;
	const struct pci_function *b = right;
	if (a->socket != b->socket)
		return a->socket < b->socket ? -1 : 1;
	if (a->part.numa_node != b->part.numa_node)
		return a->part.numa_node < b->part.numa_node ? -1 : 1;
	return RY_COMPARE(a->part.id, b->part.id);
}

/* Finds or adds a child. */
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
static bool fans_out(const struct tree_builder *builder, hwloc_obj_t bridge)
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
		only_adapters &= is_adapter(builder, child);
	}
	return several && !only_adapters;
}

/* To hwloc a switch is two levels of bridges: its upstream port, and the ports below that. */
static int descend_bridges(struct tree_builder *builder, int parent, hwloc_obj_t function)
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
	parent = descend(builder->machine, parent, host);
	for (bool below_port = false; count--;) {
		bool is_switch = below_port || fans_out(builder, bridges[count]);
		if (is_switch)
			parent = descend(builder->machine, parent,
					 describe(builder, bridges[count], RY_PART_SWITCH));
		below_port = !is_switch;
	}
	return parent;
}

static void build_tree(struct tree_builder *builder)
{
	struct ry_machine *machine = builder->machine;
	machine->parts[machine->count++] =
		(struct ry_part){ .kind = RY_PART_MACHINE, .parent = RY_NO_PART, .numa_node = -1 };
	qsort(builder->functions, builder->function_count, sizeof(*builder->functions),
	      compare_places);
	for (unsigned i = 0; i < builder->function_count; i++) {
		const struct pci_function *function = &builder->functions[i];
		int node = function->part.numa_node;
		struct ry_part socket = { .kind = RY_PART_SOCKET,
					  .id = function->socket,
					  .numa_node = -1 };
		struct ry_part numa = { .kind = RY_PART_NUMA, .id = node, .numa_node = node };
		int parent = descend(machine, descend(machine, 0, socket), numa);
		(void)descend(machine, descend_bridges(builder, parent, function->object),
			      function->part);
	}
}

static const char *list_gpus(struct ry_machine *machine)
{
	for (unsigned i = 0; i < machine->count; i++) {
		if (machine->parts[i].kind != RY_PART_GPU)
			continue;
		if (machine->gpu_count == RY_GPUS_MAX)
			return "it has more than 64 GPUs";
		unsigned at = machine->gpu_count++;
		for (; at && machine->parts[machine->gpus[at - 1]].id > machine->parts[i].id; at--)
			machine->gpus[at] = machine->gpus[at - 1];
		machine->gpus[at] = (int)i;
	}
	return NULL;
}

const char *ry_machine_from_hwloc(struct ry_machine *machine, hwloc_topology_t topology,
				  const char *sysfs)
{
	*machine = (struct ry_machine){
		.processor = read_processor(topology),
		.numa_count = (unsigned)hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_NUMANODE),
	};
	size_t most = (unsigned)hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PCI_DEVICE);
	struct tree_builder builder = {
		.topology = topology,
		.sysfs = sysfs,
		.machine = machine,
		.functions = calloc(most + 1, sizeof(struct pci_function)),
	};
	if (builder.functions) {
		list_functions(&builder);
		locate_functions(&builder);
		/* At worst, each function has a path of its own from the root. */
		size_t room = 1 + builder.function_count * (size_t)(RY_PART_ADAPTER + MOST_BRIDGES);
		machine->parts = calloc(room, sizeof(*machine->parts));
	}
	if (machine->parts)
		build_tree(&builder);
	free(builder.functions);
	const char *failure = machine->parts ? list_gpus(machine) : "out of memory";
	if (failure)
		ry_machine_free(machine);
	return failure;
}
