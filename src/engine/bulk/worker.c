/* The worker threads, and the choice of one for a lane. */
#include "engine/bulk/worker.h"

#include "base/numa.h"
#include "base/numbers.h"
#include "base/system.h"
#include "base/thread.h"
#include "proto/wire.h"

#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define MAX_LANES_PER_WORKER 512
#define POLLING_SLEEP_MS 1

/* A yield this long means that another thread needs the core. A spinning worker would wait out that
 * thread's time slices, whereas one woken from sleep runs at once. */
#define CROWDED_YIELD (200 * RY_US)
#define CROWDED_FOR (100 * RY_MS)

struct ry_worker {
	atomic_bool asleep;
	atomic_bool rescan;
	atomic_bool stop;
	int doorbell;
	pthread_t thread;
	unsigned lane_count, lanes_at[RY_MAX_LANES]; /* under the pool's lock */
	int numa_node;

	_Alignas(64) struct ry_lock lock; /* guards the list */
	struct ry_list lanes;

	/* The thread's own. A warm lane is polled; a cold one is watched by its descriptor. */
	unsigned watched_count;
	bool busy, needs_polling;
	uint64_t crowded_until;
	struct pollfd watched_fds[MAX_LANES_PER_WORKER + 1];
	struct ry_lane *watched_lanes[MAX_LANES_PER_WORKER + 1];
};

static pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;
static struct ry_worker *pool[RY_MAX_WORKERS];
static unsigned pool_size;
static atomic_int clients;

static void ring(struct ry_worker *worker)
{
	eventfd_write(worker->doorbell, 1);
}

void ry_worker_wake(struct ry_worker *worker)
{
	if (worker->asleep && atomic_exchange(&worker->asleep, false))
		ring(worker);
}

void ry_worker_rescan(struct ry_worker *worker)
{
	worker->rescan = true;
	ring(worker);
}

static void warm(const struct ry_worker *worker, struct ry_lane *lane, uint64_t now)
{
	lane->warm = true;
	lane->warm_until = now + (now < worker->crowded_until ? 0 : lane->spin);
}

/* Returns whether anything moved. */
static bool drive(struct ry_worker *worker, struct ry_lane *lane, uint64_t now)
{
	/* Its holder may be registering memory, and the other lanes must not wait for that. */
	if (!ry_try_lock(&lane->lock)) {
		worker->busy |= now < lane->warm_until;
		worker->needs_polling = true;
		return false;
	}
	bool moved = ry_lane_drive(lane);
	if (moved)
		warm(worker, lane, ry_now());
	if (moved || now < lane->warm_until) {
		worker->busy = true;
	} else if (ry_lane_needs_polling(lane)) {
		worker->needs_polling = true;
	} else if (!lane->endpoint || ry_endpoint_may_sleep(lane->endpoint)) {
		lane->warm = false;
		lane->wait_fd = lane->endpoint ? ry_endpoint_wait_fd(lane->endpoint) : -1;
	} else {
		warm(worker, lane, now);
		worker->busy = true;
	}
	ry_unlock(&lane->lock);
	return moved;
}

/* The lanes that were watched may have been released meanwhile, but then a rescan is due. */
static void warm_ready_lanes(struct ry_worker *worker, uint64_t now)
{
	if (atomic_load_explicit(&worker->rescan, memory_order_relaxed) &&
	    atomic_exchange(&worker->rescan, false)) {
		RY_LIST_EACH (lane, &worker->lanes, struct ry_lane, worker_link)
			lane->warm = true;
		return;
	}
	for (unsigned i = 1; i < worker->watched_count; i++)
		if (worker->watched_fds[i].revents)
			warm(worker, worker->watched_lanes[i], now);
}

static bool drive_lanes(struct ry_worker *worker)
{
	uint64_t now = ry_now();
	bool moved = false;
	ry_lock(&worker->lock);
	warm_ready_lanes(worker, now);
	worker->watched_count = 1;
	worker->busy = worker->needs_polling = false;
	RY_LIST_EACH (lane, &worker->lanes, struct ry_lane, worker_link) {
		if (lane->submitted && !lane->warm)
			warm(worker, lane, now);
		if (lane->warm)
			moved |= drive(worker, lane, now);
		if (!lane->warm) {
			worker->watched_lanes[worker->watched_count] = lane;
			worker->watched_fds[worker->watched_count++] =
				(struct pollfd){ .fd = lane->wait_fd, .events = POLLIN };
		}
	}
	ry_unlock(&worker->lock);
	return moved;
}

static void watch(struct ry_worker *worker, int timeout_ms)
{
	eventfd_t rings;
	worker->watched_fds[0] = (struct pollfd){ .fd = worker->doorbell, .events = POLLIN };
	if (poll(worker->watched_fds, worker->watched_count, timeout_ms) > 0 &&
	    worker->watched_fds[0].revents)
		eventfd_read(worker->doorbell, &rings);
}

static void yield(struct ry_worker *worker)
{
	uint64_t before = ry_now();
	if (before < worker->crowded_until)
		return;
	sched_yield();
	uint64_t after = ry_now();
	if (after - before > CROWDED_YIELD)
		worker->crowded_until = after + CROWDED_FOR;
}

static void *work(void *argument)
{
	struct ry_worker *worker = argument;
	ry_numa_pin(worker->numa_node);
	while (!worker->stop) {
		/* Sleep only after a whole pass with `asleep` set: any later submit rings. */
		bool may_sleep = worker->asleep;
		bool moved = drive_lanes(worker);
		if (worker->busy) {
			if (may_sleep)
				worker->asleep = false;
			if (worker->watched_count > 1)
				watch(worker, 0);
			if (!moved)
				yield(worker);
		} else if (may_sleep) {
			watch(worker, worker->needs_polling ? POLLING_SLEEP_MS : -1);
			worker->asleep = false;
		} else {
			worker->asleep = true;
		}
	}
	return NULL;
}

static struct ry_worker *start_worker(const struct ry_worker_request *request)
{
	struct ry_worker *worker = ry_allocate(sizeof(*worker));
	if (!worker)
		return NULL;
	worker->numa_node = request->numa_node;
	ry_list_init(&worker->lanes);
	worker->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (worker->doorbell >= 0 &&
	    !ry_thread_start(&worker->thread, "railyard-work", work, worker)) {
		pool[pool_size++] = worker;
		return worker;
	}
	if (worker->doorbell >= 0)
		close(worker->doorbell);
	free(worker);
	return NULL;
}

static void end_worker(struct ry_worker *worker)
{
	worker->stop = true;
	ring(worker);
	pthread_join(worker->thread, NULL);
	close(worker->doorbell);
	unsigned index = 0;
	while (pool[index] != worker)
		index++;
	pool[index] = pool[--pool_size];
	free(worker);
}

/* By node, then by lanes, then so that the busiest lanes of different engines stay apart. */
static uint64_t cost_of(const struct ry_worker *worker, const struct ry_worker_request *request)
{
	return (uint64_t)(worker->numa_node != request->numa_node) << 32 |
	       worker->lane_count << 16 | worker->lanes_at[request->position];
}

static struct ry_worker *best_worker(const struct ry_worker_request *request)
{
	struct ry_worker *best = NULL;
	for (unsigned i = 0; i < pool_size; i++)
		if (pool[i]->lane_count < MAX_LANES_PER_WORKER - 1 &&
		    (!best || cost_of(pool[i], request) < cost_of(best, request)))
			best = pool[i];
	return best;
}

void ry_workers_count_client(bool more)
{
	clients += more ? 1 : -1;
}

unsigned ry_workers_clients(void)
{
	return clients;
}

void ry_workers_adopt(struct ry_lane *in, struct ry_lane *out,
		      const struct ry_worker_request *request)
{
	pthread_mutex_lock(&pool_lock);
	struct ry_worker *worker =
		pool_size < ry_min(request->wanted, RY_MAX_WORKERS) ? start_worker(request) : NULL;
	if (!worker)
		worker = best_worker(request);
	if (worker) {
		worker->lane_count += 2;
		worker->lanes_at[request->position] += 2;
		in->position = out->position = request->position;
		ry_lock(&worker->lock);
		in->worker = out->worker = worker;
		ry_list_append(&worker->lanes, &out->worker_link);
		ry_list_append(&worker->lanes, &in->worker_link);
		in->warm = out->warm = true;
		ry_worker_rescan(worker);
		ry_unlock(&worker->lock);
	}
	pthread_mutex_unlock(&pool_lock);
}

void ry_workers_release(struct ry_lane *lane)
{
	struct ry_worker *worker = lane->worker;
	if (!worker)
		return;
	pthread_mutex_lock(&pool_lock);
	ry_lock(&worker->lock);
	ry_list_remove(&lane->worker_link);
	lane->worker = NULL;
	ry_worker_rescan(worker);
	ry_unlock(&worker->lock);
	worker->lanes_at[lane->position]--;
	if (!--worker->lane_count)
		end_worker(worker);
	pthread_mutex_unlock(&pool_lock);
}

void ry_bulk_forget_workers(void)
{
	pthread_mutex_init(&pool_lock, NULL);
	pool_size = 0;
	clients = 0;
}
