/* Reads a process's rank and job from the variables of launchers. */
#include "base/launch.h"

#include "base/parse.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The innermost launcher comes first: srun may start mpirun, and either may start torchrun. */
static const struct {
	const char *rank, *world_size;
} rank_variables[] = {
	{ "RANK", "WORLD_SIZE" },
	{ "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE" },
	{ "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE" },
	{ "PMI_RANK", "PMI_SIZE" },
	{ "SLURM_PROCID", "SLURM_STEP_NUM_TASKS" },
	{ "SLURM_PROCID", "SLURM_NTASKS" },
};

/* Here the scheduler comes first, since its name for the job is the one that people know. */
static const char *const job_variables[] = {
	"SLURM_JOB_ID",	       "PBS_JOBID",	 "LSB_JOBID",
	"TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid",
};

static const char *value_of(const char *variable)
{
	return getenv(variable) ?: "";
}

static void read_rank(struct ry_launch *launch)
{
	for (size_t i = 0; i < sizeof(rank_variables) / sizeof(*rank_variables); i++) {
		uint64_t rank, world_size;
		if (ry_parse_count(value_of(rank_variables[i].rank), &rank) ||
		    ry_parse_count(value_of(rank_variables[i].world_size), &world_size) ||
		    rank >= world_size || world_size > INT32_MAX)
			continue;
		launch->rank = (uint32_t)rank;
		launch->world_size = (uint32_t)world_size;
		return;
	}
}

static void read_job(struct ry_launch *launch)
{
	for (size_t i = 0; i < sizeof(job_variables) / sizeof(*job_variables); i++) {
		const char *value = value_of(job_variables[i]);
		/* Without --rdzv-id, torchrun calls every job "none". */
		if (!ry_is_word(value, "") && !ry_is_word(value, "none")) {
			ry_trim(value, launch->job, sizeof(launch->job));
			return;
		}
	}
	if (*value_of("MASTER_ADDR") && *value_of("MASTER_PORT"))
		(void)snprintf(launch->job, sizeof(launch->job), "%.57s:%.5s",
			       value_of("MASTER_ADDR"), value_of("MASTER_PORT"));
}

void ry_launch_read(struct ry_launch *launch)
{
	memset(launch, 0, sizeof(*launch));
	read_rank(launch);
	read_job(launch);
}

struct ry_words ry_say_rank_on(const struct ry_launch *launch)
{
	return launch->world_size ? ry_phrase("rank %u on ", launch->rank)
				  : (struct ry_words){ "" };
}

struct ry_words ry_say_rank_and_job_on(const struct ry_launch *launch)
{
	if (!*launch->job)
		return ry_say_rank_on(launch);
	return launch->world_size ? ry_phrase("rank %u of job %s on ", launch->rank, launch->job)
				  : ry_phrase("job %s on ", launch->job);
}
