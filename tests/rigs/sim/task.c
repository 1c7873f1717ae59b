/* Control threads: each step of a task happens at a time of its own, as if its call were slow. */
#include "base/task.h"

#include "rigs/sim/hosts.h"

#include <stdlib.h>

struct step_event {
	struct sim_event event;
	struct ry_list link;
	struct ry_task *task; /* NULL once the step has run ahead of its time */
	struct sim_host *host;
	bool overdue;
};

static struct ry_list due = { &due, &due };

static void happen(void *self);

static void schedule(struct ry_task *task, struct sim_host *host)
{
	struct step_event *step = sim_new(sizeof(*step));
	step->task = task;
	step->host = host;
	ry_list_append(&due, &step->link);
	sim_schedule(&step->event, sim.now + host->slow_calls + sim_below(RY_MS), happen);
}

static void run(struct step_event *step)
{
	struct sim_host *interrupted = sim_caller;
	struct ry_task *task = step->task;
	ry_list_remove(&step->link);
	step->task = NULL;
	sim_caller = step->host;
	if (task->step(task))
		schedule(task, step->host);
	sim_caller = interrupted;
}

static void happen(void *self)
{
	struct step_event *step = self;
	if (step->task && step->host->state == SIM_STOPPED) {
		step->overdue = true;
		sim_schedule(&step->event, sim.now + sim_between(RY_US, 2 * RY_MS), happen);
		return;
	}
	if (step->task)
		run(step);
	free(step);
}

bool ry_task_start(struct ry_task *task, bool (*step)(struct ry_task *task))
{
	if (sim_caller->lacks_threads)
		return false;
	task->step = step;
	schedule(task, sim_caller);
	return true;
}

void ry_task_join(struct ry_task *task)
{
	RY_LIST_EACH (step, &due, struct step_event, link)
		SIM_REQUIRE(step->task != task);
}

/* The caller is waiting, and time cannot pass inside its call. */
void ry_task_pause(void)
{
	RY_LIST_EACH (step, &due, struct step_event, link) {
		if (step->host == sim_caller) {
			run(step);
			return;
		}
	}
	SIM_REQUIRE(sim_caller->lacks_threads);
}

void sim_run_overdue_task(const struct sim_host *host)
{
	RY_LIST_EACH (step, &due, struct step_event, link) {
		if (step->host == host && step->overdue) {
			run(step);
			return;
		}
	}
}

bool sim_tasks_are_done(void)
{
	return ry_list_empty(&due);
}
