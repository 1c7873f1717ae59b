/* Runs a task's steps on a control thread. */
#include "base/task.h"

#include "base/system.h"
#include "base/thread.h"

#define PAUSE (50 * RY_US)

static void *run(void *argument)
{
	struct ry_task *task = argument;
	while (task->step(task))
		;
	return NULL;
}

bool ry_task_start(struct ry_task *task, bool (*step)(struct ry_task *task))
{
	ry_task_join(task);
	task->step = step;
	task->joinable = !ry_thread_start(&task->thread, "railyard-ctl", run, task);
	return task->joinable;
}

void ry_task_join(struct ry_task *task)
{
	if (task->joinable)
		pthread_join(task->thread, NULL);
	task->joinable = false;
}

void ry_task_pause(void)
{
	ry_sleep(PAUSE);
}
