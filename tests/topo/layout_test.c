/* The rules of grouping, on machines that are each made for one of them. */
#include "rigs/machines/invent.h"
#include "rigs/support/suite.h"

#include <stdlib.h>
#include <string.h>

#define ONE_NODE "socket 0\n  node 0\n"
#define ONE_SWITCH ONE_NODE "    bus 0000:00\n      switch 0000:01:00.0\n"
#define GPU(bus) "        gpu 0000:" #bus ":00.0\n"
#define NIC(bus, name) "        nic 0000:" #bus ":00.0 rdma=" #name "\n"
#define SLOW_NIC(bus, name) "        nic 0000:" #bus ":00.0 15b3:1015 rdma=" #name "\n"

/* clang-format off */
static const struct {
	const char *machine, *sketch;
} stories[] = {
	/* An odd NIC goes to the first GPU. */
	{ ONE_SWITCH GPU(10) GPU(11) NIC(12, a) NIC(13, b) NIC(14, c), "a+b:0 c/a:1" },
	/* Neighbours share when NICs are few. */
	{ ONE_SWITCH GPU(10) GPU(11) GPU(12) GPU(13) NIC(14, a) NIC(15, b), "a/b:0,1 b/a:2,3" },
	/* Fast and slow NICs are shared out apart. */
	{ ONE_SWITCH GPU(10) GPU(11) NIC(12, a) NIC(13, b) SLOW_NIC(14, c) SLOW_NIC(15, d),
	  "a+c:0 b+d:1" },
	/* Of standbys that are equally near, one that keeps up is better. */
	{ ONE_SWITCH GPU(10) GPU(11) GPU(12) NIC(13, a) SLOW_NIC(14, b) NIC(15, c),
	  "a/c:0 b/a:1 c/a:2" },
	/* Past eight rails, a GPU gets a second device. */
	{ ONE_SWITCH GPU(10) NIC(11, a) NIC(12, b) NIC(13, c) NIC(14, d) NIC(15, e) NIC(16, f)
	  NIC(17, g) NIC(18, h), "a+b+c+d+e+f+g+h:0" },
	{ ONE_SWITCH GPU(10) NIC(11, a) NIC(12, b) NIC(13, c) NIC(14, d) NIC(15, e) NIC(16, f)
	  NIC(17, g) NIC(18, h) NIC(19, i), "a+b+c+d+e:0 f+g+h+i:0" },
	/* The inner switch counts before the outer one, whatever the addresses. */
	{ ONE_SWITCH NIC(03, a)
	  "        switch 0000:04:00.0\n" "  " GPU(06) "  " NIC(07, b) GPU(08), "a/b:1 b/a:0" },
	/* A container has one GPU, and the NICs of another switch. */
	{ ONE_SWITCH GPU(10) "      switch 0000:20:00.0\n" NIC(22, a) NIC(23, b), "a+b:0" },
	/* It has one GPU, and the NICs of both. */
	{ ONE_SWITCH GPU(10) NIC(11, a) NIC(12, b) "      switch 0000:20:00.0\n" NIC(22, c) NIC(23, d),
	  "a+b:0 c/d d/c" },
	/* Nothing is grouped across sockets, but the GPU is served. */
	{ ONE_SWITCH GPU(10) "socket 1\n  node 1\n    bus 0000:80\n      switch 0000:81:00.0\n"
	  NIC(83, a) NIC(84, b), "a/b:0 b/a:0" },
	/* A workstation's GPU is a VGA device, */
	{ ONE_SWITCH "        gpu 0000:10:00.0 10de:2684 class=0300\n" NIC(11, a) NIC(12, b), "a+b:0" },
	/* which beside a compute GPU is none. Nor is an NVSwitch, or a NIC's management function. */
	{ ONE_SWITCH "        gpu 0000:10:00.0 10de:1fb0 class=0300\n" GPU(11) NIC(12, a) NIC(13, b)
	  "        device 0000:14:00.0 10de:22a3 class=0680\n"
	  "        device 0000:15:00.0 15b3:c2d5 class=0801\n", "a+b:0" },
	/* Other vendors' RDMA NICs count where there is no ConnectX. EFA is never one. */
	{ ONE_SWITCH GPU(10) "        nic 0000:11:00.0 14e4:1760 rdma=bnxt_re0\n"
	  "        nic 0000:12:00.0 14e4:1657 net=eth0\n"
	  "        nic 0000:13:00.0 1d0f:efa1 rdma=efa_0\n", "bnxt_re0:0" },
	/* An export may lack the names. */
	{ ONE_SWITCH GPU(10) "        nic 0000:11:00.0\n", "0000:11:00.0:0" },
	/* A hypervisor's bridge may hold devices without ports. */
	{ ONE_NODE "    bus 0000:00 flat\n"
	  "      switch 0000:00:01.0 flat\n        nic 0000:01:01.0 rdma=a\n"
	  "        nic 0000:01:02.0 rdma=b\n        gpu 0000:01:03.0\n"
	  "      switch 0000:00:02.0 flat\n        gpu 0000:02:01.0\n        gpu 0000:02:02.0\n"
	  "        nic 0000:02:03.0 rdma=c\n", "a+b:0 c/a:1,2" },
};
/* clang-format on */

START_TEST(machine_groups_as_told)
{
	struct ry_layout layout = ry_invent_layout(stories[_i].machine, "verbs");
	ck_assert_str_eq(ry_sketch(&layout), stories[_i].sketch);
	ry_layout_free(&layout);
}
END_TEST

static struct ry_layout lay_out(const char *description, const struct ry_topo_nic *nics,
				unsigned count)
{
	struct ry_machine machine = ry_invent_machine(description);
	struct ry_layout layout;
	ck_assert_int_eq(ry_layout_make(&layout, &machine, nics, count), 0);
	return layout;
}

START_TEST(device_stands_at_its_first_rail)
{
	const struct ry_topo_nic nics[] = {
		{ .name = "tun", .speed_mbps = 10 },
		{ .name = "b",
		  .pci_path = "/sys/pci/0000:11:00.0",
		  .port = 2,
		  .speed_mbps = 40000 },
		{ .name = "lost", .pci_path = "/sys/pci/0000:77:00.0", .speed_mbps = 20 },
		{ .name = "a",
		  .pci_path = "/sys/bus/0000:11:00.0",
		  .port = 1,
		  .speed_mbps = 56000 },
	};
	struct ry_layout layout = lay_out(ONE_SWITCH GPU(10) NIC(11, x), nics, RY_ROWS(nics));
	ck_assert_str_eq(ry_sketch(&layout), "a+b:0 tun/lost lost/b");
	const struct ry_topo_device *fused = &layout.devices[0], *lost = &layout.devices[2];
	ck_assert_str_eq(fused->pci_path, "/sys/bus/0000:11:00.0");
	ck_assert_uint_eq(fused->speed_mbps, 96000);
	ck_assert(fused->numa_node == 0 && fused->rail_id == 0 && fused->plane_id == 0);
	ck_assert_ptr_null(layout.devices[1].pci_path);
	ck_assert_str_eq(lost->pci_path, "/sys/pci/0000:77:00.0");
	ck_assert(lost->numa_node == -1 && lost->rail_id == -1 && lost->plane_id == -1);
	ry_layout_free(&layout);
}
END_TEST

START_TEST(nics_without_a_place_pair_off_in_their_own_order)
{
	const struct ry_topo_nic nics[] = {
		{ .name = "d" }, { .name = "c" }, { .name = "b" }, { .name = "a" }
	};
	struct ry_layout layout;
	ck_assert_int_eq(ry_layout_discover(&layout, nics, RY_ROWS(nics)), 0);
	ck_assert_str_eq(ry_sketch(&layout), "d/c c/d b/a a/b");
	ck_assert_msg(!layout.machine.count, "hwloc was loaded for nothing");
	ry_layout_free(&layout);
}
END_TEST

START_TEST(long_names_are_abridged)
{
	char names[3][64] = { "" };
	struct ry_topo_nic nics[3];
	for (unsigned i = 0; i < 3; i++) {
		memset(names[i], 'a' + (int)i, 63);
		nics[i] = (struct ry_topo_nic){ .name = names[i],
						.pci_path = "0000:11:00.0",
						.port = i };
	}
	struct ry_layout layout = lay_out(ONE_SWITCH GPU(10) NIC(11, x), nics, 3);
	ck_assert_mem_eq(layout.devices[0].name, names[0], 63);
	ck_assert_str_eq(layout.devices[0].name + 63, "+2more");
	ry_layout_free(&layout);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("layout");
	TCase *tests = tcase_create("rules");
	tcase_add_loop_test(tests, machine_groups_as_told, 0, RY_ROWS(stories));
	tcase_add_test(tests, device_stands_at_its_first_rail);
	tcase_add_test(tests, nics_without_a_place_pair_off_in_their_own_order);
	tcase_add_test(tests, long_names_are_abridged);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
