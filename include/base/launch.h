/* launch.h: a process's place in its job, as torchrun, Slurm or an MPI launcher tells it. */
#pragma once

#include "base/text.h"

#define RY_JOB_NAME_MAX 64

/* It crosses the wire and stands in the stats page. All zeros means that nothing is known. */
struct ry_launch {
	uint32_t rank;
	uint32_t world_size;	   /* 0 if the rank is unknown */
	char job[RY_JOB_NAME_MAX]; /* empty if unknown */
};

void ry_launch_read(struct ry_launch *launch);

/* What goes before a host's name: "rank 3 on ", "rank 3 of job 812 on ", or nothing. */
struct ry_words ry_say_rank_on(const struct ry_launch *launch);
struct ry_words ry_say_rank_and_job_on(const struct ry_launch *launch);
