/* Runs an engine's control jobs. */
#include "engine/core.h"

static bool run_step(struct ry_task *task)
{
	struct ry_control_job *job = RY_OWNER(task, struct ry_control_job, task);
	struct ry_core *core = job->core;
	ry_lock(&core->lock);
	bool again = job->active = job->step(job);
	core->active_jobs -= !again;
	ry_unlock(&core->lock);
	return again;
}

void ry_core_start_job(struct ry_core *core, struct ry_control_job *job)
{
	RY_ASSERT_LOCKED(core);
	if (job->active)
		return;
	job->core = core;
	job->active = true;
	core->active_jobs++;
	if (!ry_task_start(&job->task, run_step))
		ry_list_append(&core->threadless_jobs, &job->link);
}

void ry_core_run_threadless_jobs(struct ry_core *core)
{
	while (!ry_list_empty(&core->threadless_jobs)) {
		struct ry_control_job *job =
			RY_OWNER(core->threadless_jobs.next, struct ry_control_job, link);
		ry_list_unlink(&job->link);
		ry_unlock(&core->lock);
		while (run_step(&job->task))
			;
		ry_lock(&core->lock);
	}
}

void ry_core_pause(struct ry_core *core)
{
	RY_ASSERT_LOCKED(core);
	ry_core_run_threadless_jobs(core);
	ry_unlock(&core->lock);
	ry_task_pause();
	ry_lock(&core->lock);
}
