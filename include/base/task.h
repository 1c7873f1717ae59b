/* task.h: work that runs in steps on a thread of its own. The simulation links its own version.
 * Threads: one caller at a time for each task. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/* All zero is a task that has never run. */
struct ry_task {
	bool (*step)(struct ry_task *task); /* Returns whether there is another. */
	pthread_t thread;
	bool joinable;
};

/* The task's last run must be past its last step. False if no thread will start. */
bool ry_task_start(struct ry_task *task, bool (*step)(struct ry_task *task));
void ry_task_join(struct ry_task *task);

/* Gives the running tasks a moment. */
void ry_task_pause(void);
