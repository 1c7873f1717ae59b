/* What a process finds out about its host. */
#include "base/host.h"
#include "rigs/support/suite.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct {
	const char *files[4][2];
	unsigned cpus;
} cgroups[] = {
	{ { { "membership", "0::/a/b\n" }, { "a/b/cpu.max", "max 100000\n" } }, 0 },
	{ { { "membership", "0::/a/b\n" }, { "a/b/cpu.max", "250000 100000\n" } }, 3 },
	{ { { "membership", "0::/a/b\n" },
	    { "a/b/cpu.max", "800000 100000\n" },
	    { "a/cpu.max", "400000 100000\n" } },
	  4 },
	/* A container sees its own group as the root, under the host's name for it. */
	{ { { "membership", "0::/docker/1f\n" }, { "cpu.max", "600000 100000\n" } }, 6 },
	{ { { "membership", "5:memory:/\n3:cpuacct,cpu:/\n" },
	    { "cpu/cpu.cfs_quota_us", "200000\n" },
	    { "cpu/cpu.cfs_period_us", "100000\n" } },
	  2 },
	{ { { "membership", "3:cpu:/\n" },
	    { "cpu/cpu.cfs_quota_us", "-1\n" },
	    { "cpu/cpu.cfs_period_us", "100000\n" } },
	  0 },
	{ { { "membership", "nonsense\n" } }, 0 },
};

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status, (void)type, (void)walk;
	return remove(path);
}

START_TEST(the_tightest_cgroup_quota_counts)
{
	char root[] = "/tmp/railyard-cgroup-XXXXXX";
	ck_assert(mkdtemp(root) && !chdir(root));
	ck_assert(!mkdir("a", 0700) && !mkdir("a/b", 0700) && !mkdir("cpu", 0700));
	for (int i = 0; cgroups[_i].files[i][0]; i++) {
		FILE *file = fopen(cgroups[_i].files[i][0], "w");
		ck_assert(file && fputs(cgroups[_i].files[i][1], file) >= 0 && !fclose(file));
	}
	unsigned cpus = ry_quota_cpus("membership", root);
	ck_assert(!chdir("/") && !nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS));
	ck_assert_uint_eq(cpus, cgroups[_i].cpus);
}
END_TEST

static const struct {
	const char *variable, *value;
	unsigned ranks;
} launchers[] = {
	{ "LOCAL_WORLD_SIZE", "8", 8 },
	{ "OMPI_COMM_WORLD_LOCAL_SIZE", "4", 4 },
	{ "SLURM_STEP_TASKS_PER_NODE", "8(x16)", 8 },
	{ "LOCAL_WORLD_SIZE", "-1", 0 },
};

START_TEST(launchers_tell_how_many_ranks_share_the_host)
{
	struct ry_host host;
	ck_assert(!clearenv() && !setenv(launchers[_i].variable, launchers[_i].value, 1));
	ry_host_read(&host);
	ck_assert_uint_eq(host.launched_ranks, launchers[_i].ranks);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("host");
	TCase *tests = tcase_create("host");
	tcase_add_loop_test(tests, the_tightest_cgroup_quota_counts, 0, RY_ROWS(cgroups));
	tcase_add_loop_test(tests, launchers_tell_how_many_ranks_share_the_host, 0,
			    RY_ROWS(launchers));
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
