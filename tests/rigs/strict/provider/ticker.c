/* Hardware works while the client does not poll; here a thread stands in for it.
 * Lock order: lifetime_lock, list_lock, a domain's. */
#include "rigs/strict/provider/objects.h"

#include <signal.h>
#include <unistd.h>

#define TICK_US 1000

static pthread_mutex_t lifetime_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, strict_endpoint) endpoints;
static pthread_t thread;
static bool running;
static atomic_bool stopping;

static void *tick(void *unused)
{
	while (!atomic_load_explicit(&stopping, memory_order_relaxed)) {
		usleep(TICK_US);
		pthread_mutex_lock(&list_lock);
		struct strict_endpoint *endpoint;
		LIST_FOREACH(endpoint, &endpoints, ticking)
		{
			if (pthread_mutex_trylock(&endpoint->domain->lock))
				continue;
			if (!endpoint->recently_polled)
				strict_progress(endpoint, false);
			endpoint->recently_polled = false;
			pthread_mutex_unlock(&endpoint->domain->lock);
		}
		pthread_mutex_unlock(&list_lock);
	}
	return unused;
}

static void start(void)
{
	sigset_t all, before;
	sigfillset(&all);
	sigdelset(&all, SIGSEGV);
	stopping = false;
	pthread_sigmask(SIG_SETMASK, &all, &before);
	if (pthread_create(&thread, NULL, tick, NULL))
		strict_fail("the NIC's thread does not start");
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	running = true;
}

static void stop(void)
{
	stopping = true;
	if (running)
		pthread_join(thread, NULL);
	running = false;
}

void strict_ticker_add(struct strict_endpoint *endpoint)
{
	pthread_mutex_lock(&lifetime_lock);
	pthread_mutex_lock(&list_lock);
	LIST_INSERT_HEAD(&endpoints, endpoint, ticking);
	pthread_mutex_unlock(&list_lock);
	if (!running)
		start();
	pthread_mutex_unlock(&lifetime_lock);
}

void strict_ticker_remove(struct strict_endpoint *endpoint)
{
	pthread_mutex_lock(&lifetime_lock);
	pthread_mutex_lock(&list_lock);
	LIST_REMOVE(endpoint, ticking);
	bool idle = LIST_EMPTY(&endpoints);
	pthread_mutex_unlock(&list_lock);
	if (idle)
		stop();
	pthread_mutex_unlock(&lifetime_lock);
}

static void forget_in_child(void)
{
	pthread_mutex_init(&lifetime_lock, NULL);
	pthread_mutex_init(&list_lock, NULL);
	LIST_INIT(&endpoints);
	running = false;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

/* Runs before libfabric's destructor unloads the tcp provider. A signal handler may have called
 * exit() under any lock, so this waits for none. */
__attribute__((destructor)) static void stop_at_exit(void)
{
	stopping = true;
	if (pthread_mutex_trylock(&lifetime_lock))
		return;
	stop();
	pthread_mutex_unlock(&lifetime_lock);
}
