/* The built plugin on an invented machine: emulated NICs, in the tree of paired.machine. */
#include "config.h"
#include "nccl/fusing.h"
#include "rigs/plugin/cases.h"
#include "rigs/strict/provider/counters.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEVICES "/sys/bus/pci/devices"
#define SCRATCH DEVICES /* It is ours alone, and goes when the test does. */
#define NEEDS_MACHINE(rails) \
	RY_SKIP_UNLESS(move_to_machine(rails), "this system allows no mount namespace")

static bool move_to_machine(const char *rails)
{
	char path[PATH_MAX];
	if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
	    mount("tmpfs", DEVICES, "tmpfs", 0, NULL))
		return false;
	for (int bus = 1; bus <= 5; bus++) {
		(void)snprintf(path, sizeof(path), DEVICES "/5717:%02x:00.0", bus);
		ck_assert_int_eq(mkdir(path, 0700), 0);
	}
	ry_set("HWLOC_XMLFILE", ry_built("tests/rigs/machines/paired.xml", path));
	ry_set("TMPDIR", SCRATCH);
	ry_set("STRICT_PROVIDER", "cxi");
	ry_set("STRICT_RAILS", rails);
	return !unsetenv("NCCL_TOPO_FILE") && !unsetenv("NCCL_NETDEVS_POLICY");
}

static void *start(void)
{
	ry_load(RY_NET_ABI_NEWEST);
	return ry_communicator_open();
}

START_TEST(each_gpu_gets_a_device_of_its_two_nics)
{
	NEEDS_MACHINE("5");
	void *context = start();
	struct ry_nccl_properties_v12 second = ry_properties_of(1), lone = ry_properties_of(2);
	ck_assert_int_eq(ry_device_count(), 3);
	ck_assert_str_eq(second.name, "cxi2+cxi3");
	ck_assert_str_eq(second.pci_path, DEVICES "/5717:03:00.0");
	ck_assert_int_eq(second.speed_mbps, 2 * (intmax_t)lone.speed_mbps);
	ck_assert(second.guid != lone.guid && second.guid != ry_first_device().guid);
	ck_assert(second.rail_id == 1 && second.plane_id == 0 && second.port == 1);
	ck_assert(second.members.count == 1 && second.members.devices[0] == 1);
	ck_assert_int_eq(ry_logged(RY_LOGGED_INFO, "standby"), 1);
	ry_expect_logged(RY_LOGGED_INFO, "device 2 is cxi4 .PCI 5717:05:00.0, NUMA node 1., with");

	struct ry_connection link = ry_link_between(context, 1, 1);
	RY_AWAIT((ry_transfer_each_kind(&link),
		  strict_counted_on(2, STRICT_writes) && strict_counted_on(3, STRICT_writes)));
	ck_assert_uint_eq(strict_counted_on(1, STRICT_writes), 0);
	ry_connection_close(&link);
	ry_communicator_close(context);
}
END_TEST

START_TEST(nccl_is_told_of_the_layout_only_while_that_is_needed)
{
	NEEDS_MACHINE("4");
	ry_communicator_close(start());
	ck_assert_pstr_eq(getenv("NCCL_NETDEVS_POLICY"), NULL);
	const char *file = getenv("NCCL_TOPO_FILE");
	ck_assert(file && !access(file, R_OK));
	if (_i) /* as a child process would inherit it */
		ry_set("NCCL_TOPO_FILE", file);

	ry_set("RAILYARD_RAILS", "cxi0,cxi2");
	ry_communicator_close(ry_communicator_open());
	ck_assert_pstr_eq(getenv("NCCL_TOPO_FILE"), NULL);
}
END_TEST

START_TEST(a_fused_device_that_nccl_cannot_place_has_the_name_of_its_first_member)
{
	static const struct {
		struct ry_nccl_members_v12 members;
		const char *name;
	} groups[] = {
		{ { 2, { 0, 1 } }, "cxi0+cxi1+cxi2+cxi3" },
		{ { 2, { 1, 2 } }, "cxi2+cxi3" }, /* on two NUMA nodes */
		{ { 2, { 2, 3 } }, "cxi4" },	  /* one without a PCI path */
		{ { 2, { 3, 4 } }, "cxi5" },	  /* both */
		{ { 1, { 3 } }, "cxi5" },
	};
	NEEDS_MACHINE("7");
	if (_i) /* That loads a GPU driver. */
		ry_set("STRICT_GPU", "both");
	void *context = start();
	for (int i = 0; i < RY_COUNT(groups); i++)
		ck_assert_str_eq(ry_properties_of(ry_fuse(groups[i].members)).name, groups[i].name);
	ry_communicator_close(context);
}
END_TEST

START_TEST(what_the_user_told_nccl_stays)
{
	NEEDS_MACHINE("4");
	ry_set("NCCL_TOPO_FILE", "mine.xml");
	ry_set("NCCL_NETDEVS_POLICY", "ALL");
	ry_communicator_close(start());
	ck_assert_pstr_eq(getenv("NCCL_TOPO_FILE"), "mine.xml");
	ck_assert_pstr_eq(getenv("NCCL_NETDEVS_POLICY"), "ALL");
}
END_TEST

static void write_outage(const char *text)
{
	FILE *file = fopen(SCRATCH "/outages", "w");
	ck_assert(file && fputs(text, file) >= 0 && !fclose(file));
	ry_set("STRICT_CONTROL", SCRATCH "/outages");
}

START_TEST(a_device_offers_only_the_memory_that_all_its_rails_reach)
{
#ifndef HAVE_CUDA
	RY_SKIP_UNLESS(false, "the plugin was built without CUDA's headers");
#endif
	NEEDS_MACHINE("5");
	ry_set("STRICT_GPU", "both");
	ry_set("TEST_GPU", "both");
	write_outage("1 no-registration\n");
	void *context = start();
	ck_assert_int_eq(ry_first_device().memory_kinds, RY_NCCL_PTR_HOST);
	ck_assert(ry_properties_of(1).memory_kinds & RY_NCCL_PTR_CUDA);
	ry_expect_logged(RY_LOGGED_INFO, "device 2 is cxi4 .*standby cxi[23]$");
	int device;
	RY_EXPECT_RESULT(ry_try_fuse((struct ry_nccl_members_v12){ 2, { 0, 1 } }, &device),
			 RY_NCCL_INVALID_ARGUMENT);
	ry_communicator_close(context);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ each_gpu_gets_a_device_of_its_two_nics, 1 },
		{ nccl_is_told_of_the_layout_only_while_that_is_needed, 2 },
		{ a_fused_device_that_nccl_cannot_place_has_the_name_of_its_first_member, 2 },
		{ what_the_user_told_nccl_stays, 1 },
		{ a_device_offers_only_the_memory_that_all_its_rails_reach, 1 },
	};
	return ry_run_strict_cases("grouping", cases, RY_COUNT(cases));
}
