/* The threads of the one-sided groups, and their last work before the process exits. */
#include "nccl/stand_in.h"

#include "base/log.h"
#include "base/thread.h"

#include <stdlib.h>
#include <unistd.h>

#define IDLE_NAP (10 * RY_MS)
#define PATIENCE_AT_EXIT (RY_RMA_LINGER + RY_SECOND)

enum ending {
	NOT_YET,
	FINISHED,
	FAILED
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ry_list stand_ins = { &stand_ins, &stand_ins };
static pid_t owner; /* A forked child has none of the threads. */
static _Atomic enum ending ending;

bool ry_rma_linger(struct ry_rma_group *group)
{
	for (uint64_t began = ry_now(); !ry_rma_progress(group) && !ry_rma_is_idle(group);) {
		if (ry_now() - began > RY_RMA_LINGER)
			return false;
		ry_sleep(RY_RMA_NAP);
	}
	return true;
}

static void *run(void *argument)
{
	struct ry_stand_in *stand_in = argument;
	while (stand_in->runs && !ending)
		ry_sleep(ry_rma_visit(stand_in->group) ? RY_RMA_NAP : IDLE_NAP);
	/* Otherwise the peers would take us for finished, and their kernels would wait for ever. */
	if (ending == FAILED || (ending == FINISHED && !ry_rma_linger(stand_in->group)))
		ry_rma_abort(stand_in->group);
	/* At exit, nobody may come to join it. */
	stand_in->is_detached = ending && !pthread_detach(pthread_self());
	stand_in->has_ended = true;
	return NULL;
}

/* This thread may hold any lock, if a signal handler has called exit(). So it only waits. */
static void end_groups(int status, void *unused)
{
	(void)unused;
	if (getpid() != owner)
		return;
	ending = status ? FAILED : FINISHED;
	uint64_t began = ry_now();
	for (bool ended = false; !ended && ry_now() - began < PATIENCE_AT_EXIT; ry_sleep(RY_MS)) {
		if (pthread_mutex_trylock(&lock))
			continue;
		ended = true;
		RY_LIST_EACH (stand_in, &stand_ins, struct ry_stand_in, link)
			ended &= stand_in->has_ended;
		pthread_mutex_unlock(&lock);
	}
}

/* Registered after CUDA's own, this runs while CUDA still works. */
static void watch_for_exit(void)
{
	owner = getpid();
	on_exit(end_groups, NULL);
}

int ry_stand_in_start(struct ry_stand_in *stand_in, struct ry_rma_group *group)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, watch_for_exit);
	stand_in->group = group;
	stand_in->runs = true;
	int error = ry_thread_start(&stand_in->thread, "railyard-rma", run, stand_in);
	if (error) {
		stand_in->runs = false;
		RY_WARN("cannot connect: no thread will start. Check ulimit -u.");
		return error;
	}
	pthread_mutex_lock(&lock);
	ry_list_append(&stand_ins, &stand_in->link);
	pthread_mutex_unlock(&lock);
	return 0;
}

void ry_stand_in_stop(struct ry_stand_in *stand_in)
{
	if (!atomic_exchange(&stand_in->runs, false))
		return;
	while (!stand_in->has_ended)
		ry_sleep(RY_RMA_NAP);
	if (!stand_in->is_detached)
		pthread_join(stand_in->thread, NULL);
	pthread_mutex_lock(&lock);
	ry_list_unlink(&stand_in->link);
	pthread_mutex_unlock(&lock);
}
