/* all_reduce.h: a rank that runs checked all-reduces under real NCCL in place of the flows, and
 * counts them as session 0's messages. The ranks share one GPU, and NCCL loads the plugin by
 * itself. */
#pragma once

#include "reliability/job.h"

/* Both ranks must be given these at once. The first takes the option nccl=PATH. */
void ry_all_reduce_join(struct ry_job_rank *rank, int unused);
void ry_all_reduce_destroy(struct ry_job_rank *rank, int unused);
/* Its answer is how long ncclCommAbort took. */
void ry_all_reduce_abort(struct ry_job_rank *rank, int unused);

/* For ry_job->also. It also copies NCCL's log to standard error, and its news to the
 * rank's book. */
void ry_all_reduce_step(struct ry_job_rank *rank);
