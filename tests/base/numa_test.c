/* Placing threads and pages, by the nodes of a made-up sysfs. */
#include "base/numa.h"
#include "base/system.h"
#include "rigs/fakes/fake_sysfs.h"
#include "rigs/support/suite.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>

#define PAGE_BYTES 65536

static const char *const tree[][2] = {
	{ "/devices/system/node/online", "0-1\n" },
	{ "/devices/system/node/node0/cpulist", "8190,0-4095,9000-99999\n" },
	{ "/devices/system/node/node1/cpulist", "8191\n" },
	{ "/one/devices/system/node/online", "0\n" },
	{ "/one/devices/system/node/node0/cpulist", "0-4095\n" },
};

static void make_tree(void)
{
	make_sysfs(tree, RY_ROWS(tree));
}

static int cpu_count(void)
{
	cpu_set_t cpus;
	ck_assert_int_eq(sched_getaffinity(0, sizeof(cpus), &cpus), 0);
	return CPU_COUNT(&cpus);
}

static void keep_to_one_cpu(void)
{
	cpu_set_t cpus;
	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	ck_assert_int_eq(sched_setaffinity(0, sizeof(cpus), &cpus), 0);
}

START_TEST(a_thread_that_nccl_pinned_gets_the_cpus_of_the_process_on_the_node)
{
	int all = cpu_count();
	ry_numa_init(sysfs);
	keep_to_one_cpu();
	ck_assert_int_eq(ry_numa_pin(0), all);
	ck_assert_int_eq(cpu_count(), all);
}
END_TEST

START_TEST(a_thread_never_leaves_the_cpus_of_the_process)
{
	keep_to_one_cpu();
	ry_numa_init(sysfs);
	ck_assert_uint_eq(ry_numa_pin(0), 1);
	for (int node = -1; node <= 2; node++)
		ck_assert_uint_eq(ry_numa_pin(node), !node);
	ck_assert_int_eq(cpu_count(), 1);
}
END_TEST

START_TEST(one_node_leaves_nothing_to_choose)
{
	char path[PATH_MAX];
	(void)snprintf(path, sizeof(path), "%s/one", sysfs);
	ry_numa_init(path);
	ck_assert_uint_eq(ry_numa_pin(0), 0);
	ck_assert(!ry_numa_prefer(ry_map_pages(PAGE_BYTES), PAGE_BYTES, 0));
}
END_TEST

START_TEST(pages_prefer_the_node_unless_the_user_has_a_policy)
{
	int policy;
	unsigned long first_node = 1;
	void *pages = ry_map_pages(PAGE_BYTES);
	RY_SKIP_UNLESS(!syscall(SYS_get_mempolicy, &policy, NULL, 0UL, NULL, 0UL) && !policy,
		       "this process may not choose a memory policy");
	ry_numa_init(sysfs);
	ck_assert(!ry_numa_prefer(pages, PAGE_BYTES, -1));
	if (_i)
		ck_assert_int_eq(syscall(SYS_set_mempolicy, MPOL_BIND, &first_node, 64UL), 0);
	ck_assert_int_eq(ry_numa_prefer(pages, PAGE_BYTES, 0), !_i);
	ck_assert_int_eq(syscall(SYS_get_mempolicy, &policy, NULL, 0UL, pages, MPOL_F_ADDR), 0);
	ck_assert_int_eq(policy, _i ? MPOL_DEFAULT : MPOL_PREFERRED);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("numa");
	TCase *tests = tcase_create("numa");
	tcase_add_unchecked_fixture(tests, make_tree, remove_sysfs);
	tcase_add_test(tests, a_thread_that_nccl_pinned_gets_the_cpus_of_the_process_on_the_node);
	tcase_add_test(tests, a_thread_never_leaves_the_cpus_of_the_process);
	tcase_add_test(tests, one_node_leaves_nothing_to_choose);
	tcase_add_loop_test(tests, pages_prefer_the_node_unless_the_user_has_a_policy, 0, 2);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
