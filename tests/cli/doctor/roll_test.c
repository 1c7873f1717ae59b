/* What `doctor --job` calls the hosts, and whom it blames when some stay away. */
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

int main(void)
{
	TCase *tests = tcase_create("roll");
	tcase_add_loop_test(tests, a_name_from_another_host_is_not_taken, 0, RY_COUNT(names));
	Suite *suite = suite_create("doctor");
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
