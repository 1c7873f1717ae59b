/* What `doctor --job` calls the hosts, and whom it blames when some stay away or all fail. */
#include <stdlib.h>
#include <string.h>

#include "cli/doctor/job/protocol.h"
#include "rigs/support/suite.h"

#define STEP "SLURM_STEP_NUM_TASKS=3 SLURM_PROCID=2 "
#define BATCH "SLURM_NTASKS=3 SLURM_PROCID=0 "

/* The kernel says n10.example, and SLURMD_NODENAME says gpu1. */
static const struct {
	const char *variables, *name;
} names[] = {
	{ "", "gpu1" },
	{ BATCH, "gpu1" },
	{ STEP, "gpu1" },
	{ STEP "PMI_RANK=2 PMI_SIZE=3", "gpu1" },
	{ STEP "RANK=0 WORLD_SIZE=3", "gpu1" },
	{ STEP "PMI_RANK=2 PMI_SIZE=3 MPI_LOCALNRANKS=1", "" },
	{ STEP "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3", "" },
	{ BATCH "PMI_RANK=0 PMI_SIZE=3 MPI_LOCALNRANKS=1", "" },
	{ BATCH "RANK=1 WORLD_SIZE=3", "" },
	{ BATCH "MPI_LOCALNRANKS=1 SLURM_JOB_NODELIST=n[1-12]", "n10" },
	{ BATCH "MPI_LOCALNRANKS=1 SLURM_JOB_NODELIST=gpu[1-3]", "" },
};

START_TEST(a_name_from_another_host_is_not_taken)
{
	static struct ry_words variables;
	variables = ry_say("SLURMD_NODENAME=gpu1 %s", names[_i].variables);
	ck_assert(!clearenv());
	for (char *rest = variables.text; rest && *rest;)
		ck_assert(!putenv(strsep(&rest, " ")));
	ck_assert_str_eq(ry_slurm_name("n10.example") ?: "", names[_i].name);
}
END_TEST

static struct ry_fleet job;

/* A letter for each rank's host, or '-' if it stays away. It is followed by '?' if the host then
 * falls silent, by '!' if it hangs up, and by '*' if it runs another version. */
static void call_roll(const char *roll)
{
	static const struct ry_inventory no_rails;
	job = (struct ry_fleet){ .hosts = ry_zeroed(strlen(roll), sizeof(*job.hosts)) };
	for (const char *at = roll; *at; at++) {
		struct ry_job_host *host = &job.hosts[job.size++];
		if (*at == '-')
			continue;
		RY_PRINT(host->name, "%c%s", *at, *at == 'd' ? ".example" : "");
		if (strchr(roll, *at) < at)
			host->attendance = RY_SPARE;
		else
			ry_job_admit(&job, job.size - 1, &no_rails);
		if (!at[1] || !strchr("?!*", at[1]))
			continue;
		host->attendance = *++at == '*' ? RY_FOREIGN : RY_LOST;
		host->has_hung_up = *at == '!';
		host->trouble = ry_format("has trouble %c", *at);
	}
}

static void expect_unfit(const char *expected)
{
	char unfit[100] = "";
	ry_job_conclude(&job);
	for (const struct ry_job_host *host = job.hosts; host < job.hosts + job.size; host++)
		if (host->is_unfit)
			ry_text_add(unfit, sizeof(unfit), " ", "%s",
				    *host->name ? host->name : "?");
	ck_assert_str_eq(unfit, expected);
	ck_assert(job.has_failed);
}

static const struct {
	const char *roll, *list, *unfit;
	unsigned hosts;
	const char *ranks_per_host;
} rolls[] = {
	/* Rank 0 may be the one. */
	{ "a---", "a,b,c,d", "", 4, NULL },
	{ "a-", "a,b", "", 2, NULL },
	{ "ab?", "a,b", "", 2, NULL },
	{ "ab!c!d?", "a,b,c,d", "", 4, NULL },
	{ "ab---", "a,b,c,d,e", "", 5, NULL },
	{ "aa----", "a,b,c", "", 3, NULL },
	{ "a-", "a", "", 1, NULL },
	{ "ab*c*", "a,b,c", "a", 3, NULL },
	/* It is not. */
	{ "ab!", "a,b", "b", 2, NULL },
	{ "ab?c-", "a,b,c,d", "b d", 4, NULL },
	{ "ab*c", "a,b,c", "b", 3, NULL },
	{ "ab-", NULL, "?", 3, NULL },
	{ "ba-", "a,b,c", "c", 3, NULL },
	{ "ad-", "a,c,d", "c", 3, NULL },
	/* Several ranks on a host. */
	{ "aa--dd", "a,c,d", "c", 3, NULL },
	{ "a-ca-c", "a,b,c", "b", 3, NULL },
	{ "aa--cc", "a,a,b,b,c,c", "b", 3, NULL },
	{ "xx--yy", "a,b,c", "b", 3, NULL },
	{ "aaa---c", "a,b,c", "b", 3, "3(x2),1" },
	{ "ab-abab", "a,b,c", "c", 3, "3(x2),1" },
	{ "aa--cc", "a,b,c", "b", 3, "2(x99999999999" },
	{ "aa-bcc", "a,b,c", "b", 3, NULL },
	{ "a-b-c-", "a,b,c", "", 3, NULL },
	{ "aabb--", NULL, "", 2, NULL },
	{ "aabb--", "a,b,c,d,e,f", "", 2, NULL },
};

START_TEST(only_a_host_that_is_known_to_be_missing_is_unfit)
{
	static struct ry_job_launch launch;
	call_roll(rolls[_i].roll);
	launch = (struct ry_job_launch){ .own.world_size = job.size,
					 .ranks_per_host = rolls[_i].ranks_per_host };
	ck_assert(!rolls[_i].list || ry_expand_hosts(&launch, rolls[_i].list));
	ry_job_place_the_absent(&job, &launch);
	expect_unfit(rolls[_i].unfit);
	ck_assert_uint_eq(ry_job_host_count(&job), rolls[_i].hosts);
}
END_TEST

/* What each host finds in its own checks, with commas between. */
static const struct {
	const char *roll, *faults[3], *unfit;
} own_faults[] = {
	{ "xyz", { "bad", "bad", "bad" }, "" },
	{ "xyz", { "x has 10.0.0.9", "y has 10.0.0.10", "z has 10.0.0.11" }, "" },
	{ "xyz", { "bad", "bad,worse", "bad,worse" }, "y z" },
	{ "xyz", { "bad", "worse", "bad" }, "y" },
	{ "xyz", { "eth0 is down", "eth1 is down", "eth2 is down" }, "x y z" },
	{ "xyz", { "port 1,port 2", "bad", "worse" }, "x y z" },
	{ "xyz", { "bad", "bad" }, "x y" },
	{ "xy-", { "bad", "bad" }, "?" },
	{ "x--", { "bad" }, "x" },
	{ "x", { "bad" }, "x" },
};

START_TEST(a_fault_that_the_hosts_share_is_the_jobs)
{
	call_roll(own_faults[_i].roll);
	job.strict = _i % 2;
	for (uint32_t rank = 0; rank < job.size && own_faults[_i].faults[rank]; rank++) {
		struct ry_words faults = ry_say("%s", own_faults[_i].faults[rank]);
		for (char *rest = faults.text; rest;)
			ry_job_report(&job, rank, "start", job.strict ? RY_WARNING : RY_FAILURE, "",
				      "%s", strsep(&rest, ","));
	}
	expect_unfit(own_faults[_i].unfit);
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("roll");
	tcase_add_loop_test(tests, a_name_from_another_host_is_not_taken, 0, RY_COUNT(names));
	tcase_add_loop_test(tests, only_a_host_that_is_known_to_be_missing_is_unfit, 0,
			    RY_COUNT(rolls));
	tcase_add_loop_test(tests, a_fault_that_the_hosts_share_is_the_jobs, 0,
			    RY_COUNT(own_faults));
	Suite *suite = suite_create("doctor");
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
