/* What must hold whichever of a machine's NICs a container is given, in whatever order. */
#include "base/numbers.h"
#include "rigs/machines/invent.h"
#include "rigs/support/suite.h"
#include "topo/layout.h"
#include "topo/nccl_file.h"

#include <stdlib.h>
#include <string.h>

#define SUBSETS 200
#define MOST_NICS 64

static const struct {
	const char *name, *provider;
	bool real; /* in the folder TEST_TOPOLOGIES */
} machines[] = {
	{ "two-nics", "verbs", false },	   { "four-nics", "efa", false },
	{ "two-ports", "verbs", false },   { "few-nics", "cxi", false },
	{ "server", "verbs", false },	   { "hidden-switches", "efa", false },
	{ "no-gpu", "verbs", false },	   { "aws-p5", "efa", true },
	{ "aws-p4d", "efa", true },	   { "cray-ex235a", "cxi", true },
	{ "power9-ac922", "verbs", true },
};

static unsigned short chance[3];

static unsigned below(unsigned limit)
{
	return (unsigned)nrand48(chance) % limit;
}

static void shuffle(struct ry_topo_nic *nics, unsigned count)
{
	for (unsigned i = count; i > 1; i--) {
		unsigned other = below(i);
		struct ry_topo_nic last = nics[i - 1];
		nics[i - 1] = nics[other];
		nics[other] = last;
	}
}

static struct ry_layout lay_out_copy(const struct ry_machine *machine,
				     const struct ry_topo_nic *nics, unsigned count)
{
	struct ry_machine copy = *machine;
	size_t size = machine->count * sizeof(*machine->parts);
	copy.parts = malloc(size);
	ck_assert_ptr_nonnull(copy.parts);
	memcpy(copy.parts, machine->parts, size);
	struct ry_layout layout;
	ck_assert_int_eq(ry_layout_make(&layout, &copy, nics, count), 0);
	return layout;
}

static unsigned steps_up_to(const struct ry_machine *machine, int from, int to)
{
	unsigned steps = 0;
	for (; !ry_part_is_within(machine, to, from); steps++)
		from = machine->parts[from].parent;
	return steps;
}

static unsigned steps_to_nearest_nic(const struct ry_layout *layout, int from, int except)
{
	unsigned fewest = UINT_MAX;
	for (int nic = 0; nic < (int)layout->nic_count; nic++)
		if (nic != except)
			fewest = ry_min(fewest, steps_up_to(&layout->machine, from,
							    layout->nics[nic].part));
	return fewest;
}

/* Check's own assertions cost a write each, even when they hold. */
#define REQUIRE(condition) \
	((condition) ? (void)0 : ck_abort_msg("not %s: %s", #condition, ry_sketch(layout)))

static void check_standby(const struct ry_layout *layout, const struct ry_topo_device *device)
{
	REQUIRE((device->standby != RY_NO_NIC) ==
		(device->rail_count == 1 && layout->nic_count > 1));
	if (device->standby == RY_NO_NIC)
		return;
	int own = (int)device->rails[0];
	int from = layout->nics[own].part;
	REQUIRE(device->standby != own);
	REQUIRE(steps_up_to(&layout->machine, from, layout->nics[device->standby].part) ==
		steps_to_nearest_nic(layout, from, own));
}

/* In these machines no GPU loses its nearest NICs to others while a farther one is free. */
static void check_gpus(const struct ry_layout *layout, const struct ry_topo_device *device)
{
	RY_EACH_BIT (gpu, device->gpus) {
		int from = layout->machine.gpus[gpu];
		for (unsigned rail = 0; rail < device->rail_count; rail++)
			REQUIRE(steps_up_to(&layout->machine, from,
					    layout->nics[device->rails[rail]].part) ==
				steps_to_nearest_nic(layout, from, RY_NO_NIC));
	}
}

static void check_fairness(const struct ry_layout *layout, const struct ry_topo_device *a,
			   const struct ry_topo_device *b)
{
	const struct ry_part *parts = layout->machine.parts;
	REQUIRE(strcmp(a->name, b->name) != 0 && a->rail_id != b->rail_id);
	if (parts[layout->nics[a->rails[0]].part].parent ==
	    parts[layout->nics[b->rails[0]].part].parent)
		REQUIRE(abs((int)a->rail_count - (int)b->rail_count) <= 1);
}

static void check_layout(const struct ry_layout *layout)
{
	uint64_t rails = 0;
	uint64_t gpus = 0;
	for (const struct ry_topo_device *device = layout->devices;
	     device < layout->devices + layout->device_count; device++) {
		unsigned speed_mbps = 0;
		for (unsigned rail = 0; rail < device->rail_count; rail++) {
			REQUIRE(!(rails & RY_BIT(device->rails[rail])));
			rails |= RY_BIT(device->rails[rail]);
			speed_mbps += layout->nics[device->rails[rail]].speed_mbps;
		}
		gpus |= device->gpus;
		REQUIRE(device->speed_mbps == speed_mbps);
		REQUIRE(device->rail_count == 1 || device->gpus);
		check_standby(layout, device);
		check_gpus(layout, device);
		for (const struct ry_topo_device *other = layout->devices; other < device; other++)
			check_fairness(layout, device, other);
	}
	REQUIRE(rails == ry_low_bits(layout->nic_count));
	REQUIRE(gpus == ry_low_bits(layout->machine.gpu_count));
}

static void check_file(const struct ry_layout *layout, const struct ry_topo_nic *absent,
		       unsigned absent_count)
{
	char xml[8192] = "";
	FILE *stream = fmemopen(xml, sizeof(xml), "w");
	REQUIRE(!ry_nccl_file_write(layout, stream) && !fclose(stream));
	for (unsigned i = 0; i < absent_count; i++)
		REQUIRE(!strstr(xml, absent[i].pci_path));
	for (unsigned i = 0; i < layout->device_count; i++)
		REQUIRE(strstr(xml, layout->devices[i].pci_path));
}

static void check_subset(const struct ry_machine *machine, struct ry_topo_nic *nics, unsigned total)
{
	unsigned count = 1 + below(total);
	shuffle(nics, total);
	struct ry_layout first = lay_out_copy(machine, nics, count);
	check_layout(&first);
	check_file(&first, nics + count, total - count);
	char *sketch = strdup(ry_sketch(&first));

	shuffle(nics, count);
	struct ry_layout second = lay_out_copy(machine, nics, count);
	if (machine->gpu_count) /* Without one, the devices keep the order of the list. */
		ck_assert_str_eq(ry_sketch(&second), sketch);
	free(sketch);
	ry_layout_free(&first);
	ry_layout_free(&second);
}

START_TEST(any_subset_is_grouped_soundly)
{
	const char *folder = getenv("TEST_TOPOLOGIES");
	RY_SKIP_UNLESS(folder || !machines[_i].real,
		       "TEST_TOPOLOGIES names no folder of real servers");
	struct ry_machine machine;
	if (machines[_i].real) {
		char path[PATH_MAX];
		(void)snprintf(path, sizeof(path), "%s/%s.xml", folder, machines[_i].name);
		const char *why = ry_machine_import(&machine, path);
		ck_assert_msg(!why, "%s: %s", path, why);
	} else {
		machine = ry_invent_machine(machines[_i].name);
	}
	struct ry_topo_nic *nics = calloc(machine.count, sizeof(*nics));
	unsigned total = ry_catalog_find(&machine, machines[_i].provider, nics);
	ck_assert(total > 1 && total <= MOST_NICS);
	const char *seed = getenv("TEST_SEED");
	chance[1] = seed ? (unsigned short)strtoul(seed, NULL, 10) : 1;
	for (unsigned i = 0; i < SUBSETS; i++)
		check_subset(&machine, nics, total);
	free(nics);
	ry_machine_free(&machine);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("subsets");
	TCase *tests = tcase_create("subsets");
	tcase_add_loop_test(tests, any_subset_is_grouped_soundly, 0, RY_ROWS(machines));
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
