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

static const struct {
	const char *variables[6];
	struct ry_launch launch;
} launches[] = {
	{ { NULL }, { 0 } },
	{ { "RANK=3", "WORLD_SIZE=16", "TORCHELASTIC_RUN_ID=llama" }, { 3, 16, "llama" } },
	{ { "RANK=0", "WORLD_SIZE=2", "TORCHELASTIC_RUN_ID=none", "MASTER_ADDR=n1",
	    "MASTER_PORT=29500" },
	  { 0, 2, "n1:29500" } },
	{ { "SLURM_PROCID=5", "SLURM_NTASKS=8", "SLURM_JOB_ID=812" }, { 5, 8, "812" } },
	{ { "SLURM_PROCID=1", "SLURM_NTASKS=8", "SLURM_STEP_NUM_TASKS=2" }, { 1, 2, "" } },
	/* srun has started one torchrun on each host. */
	{ { "SLURM_PROCID=1", "SLURM_NTASKS=2", "SLURM_JOB_ID=812", "RANK=11", "WORLD_SIZE=16",
	    "TORCHELASTIC_RUN_ID=llama" },
	  { 11, 16, "812" } },
	{ { "OMPI_COMM_WORLD_RANK=2", "OMPI_COMM_WORLD_SIZE=4", "PMIX_NAMESPACE=77",
	    "SLURM_PROCID=0", "SLURM_NTASKS=2" },
	  { 2, 4, "77" } },
	{ { "PMI_RANK= 1\r", "PMI_SIZE='4'", "PBS_JOBID=9.pbs\n" }, { 1, 4, "9.pbs" } },
	{ { "RANK=4", "WORLD_SIZE=4", "PMI_RANK=-1", "PMI_SIZE=4", "SLURM_JOB_ID=" }, { 0 } },
};

START_TEST(launchers_tell_the_rank_and_the_job)
{
	ck_assert(!clearenv());
	for (size_t i = 0; i < 6 && launches[_i].variables[i]; i++)
		ck_assert(!putenv((char *)launches[_i].variables[i]));
	struct ry_host host;
	ry_host_read(&host);
	ck_assert_uint_eq(host.launch.rank, launches[_i].launch.rank);
	ck_assert_uint_eq(host.launch.world_size, launches[_i].launch.world_size);
	ck_assert_str_eq(host.launch.job, launches[_i].launch.job);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("host");
	TCase *tests = tcase_create("host");
	tcase_add_loop_test(tests, the_tightest_cgroup_quota_counts, 0, RY_ROWS(cgroups));
	tcase_add_loop_test(tests, launchers_tell_how_many_ranks_share_the_host, 0,
			    RY_ROWS(launchers));
	tcase_add_loop_test(tests, launchers_tell_the_rank_and_the_job, 0, RY_ROWS(launches));
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
