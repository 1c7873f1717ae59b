/* Copies between processes, with no help from the other one unless a real GPU is involved. */
#include "rigs/efa/device.h"

#include "base/numbers.h"
#include "base/system.h"
#include "base/thread.h"

#include <sys/uio.h>

static void run_job(struct efa_gpu_job *job)
{
	if (job->stores)
		strict_gpu_store(&job->buffer, (void *)job->address, job->bytes, job->length);
	else
		strict_gpu_load(&job->buffer, job->bytes, (void *)job->address, job->length);
}

/* Whoever posts a job holds the network's lock until it is done. */
static void *serve_jobs(void *argument)
{
	struct efa_gpu_job *job = argument;
	for (;;) {
		if (sem_wait(&job->posted))
			continue;
		run_job(job);
		job->busy = false;
		sem_post(&job->done);
	}
	return NULL;
}

void efa_dma_start(void)
{
	if (!efa_settings.peermem && !efa_settings.dmabuf)
		return;
	struct efa_gpu_job *job = &efa_self->gpu_job;
	pthread_t thread;
	strict_gpu_open_driver();
	if (sem_init(&job->posted, true, 0) || sem_init(&job->done, true, 0) ||
	    ry_thread_start(&thread, "efa-gpu", serve_jobs, job))
		strict_fail("cannot start the thread for GPU memory");
	pthread_detach(thread);
}

static bool wait_for_job(struct efa_host *host)
{
	char byte;
	/* A process that has ended, and not been reaped, has no memory. */
	struct iovec ours = { &byte, 1 }, theirs = { NULL, 1 };
	while (host->gpu_job.busy) {
		uint64_t until = ry_now() + 10 * RY_MS;
		struct timespec deadline = { (time_t)(until / RY_SECOND),
					     (long)(until % RY_SECOND) };
		if (sem_clockwait(&host->gpu_job.done, CLOCK_MONOTONIC, &deadline) &&
		    process_vm_readv(host->pid, &ours, 1, &theirs, 1, 0) < 0 && errno == ESRCH)
			return false;
	}
	return true;
}

static bool copy_gpu(struct efa_place place, void *bytes, size_t length, bool stores)
{
	struct efa_gpu_job *job = &place.host->gpu_job;
	if (!wait_for_job(place.host)) /* Its last client may have been killed. */
		return false;
	job->buffer = place.region->gpu;
	job->address = place.address;
	job->length = length;
	job->stores = stores;
	if (stores)
		memcpy(job->bytes, bytes, length);
	if (place.host == efa_self) {
		run_job(job);
	} else {
		job->busy = true;
		sem_post(&job->posted);
		if (!wait_for_job(place.host))
			return false;
	}
	if (!stores)
		memcpy(bytes, job->bytes, length);
	return true;
}

static bool is_on_gpu(struct efa_place place)
{
	return place.region && place.region->on_gpu;
}

/* Our own memory too is copied by the kernel, which reports a missing page. */
static bool exchange(struct efa_place place, void *bytes, size_t length, bool stores)
{
	bool gpu = is_on_gpu(place);
	if (gpu && (place.host == efa_self || !place.region->backing))
		return copy_gpu(place, bytes, length, stores);
	if (gpu)
		place.address += place.region->backing - place.region->start;
	struct iovec ours = { bytes, length }, theirs = { (void *)place.address, length };
	ssize_t copied = (stores ? process_vm_writev : process_vm_readv)(place.host->pid, &ours, 1,
									 &theirs, 1, 0);
	if (copied < 0 && errno == EFAULT && gpu)
		strict_breach("gpu-stale",
			      "process %d has freed GPU memory that is still registered",
			      place.host->pid);
	if (copied < 0 && errno != ESRCH && errno != EFAULT)
		strict_fail("cannot reach the memory of process %d: %m", place.host->pid);
	return copied == (ssize_t)length;
}

bool efa_copy(struct efa_place to, struct efa_place from, size_t length)
{
	static char piece[EFA_GPU_PIECE];
	if (!is_on_gpu(to) && !is_on_gpu(from))
		return from.host == efa_self ? exchange(to, (void *)from.address, length, true)
					     : exchange(from, (void *)to.address, length, false);
	for (size_t size; length; length -= size, from.address += size, to.address += size) {
		size = ry_min(length, sizeof(piece));
		if (!exchange(from, piece, size, false) || !exchange(to, piece, size, true))
			return false;
	}
	return true;
}
