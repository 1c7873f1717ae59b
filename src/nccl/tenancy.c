#include "nccl/tenancy.h"

#include "base/log.h"
#include "base/system.h"
#include "base/thread.h"
#include "engine/housekeeper.h"
#include "engine/worker.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct residence {
	struct ry_list link;
	struct ry_charge charge;
	struct ry_list leases;
	int traffic_class;
	const struct ry_nic *nics[RY_MAX_RAILS];
	bool has_standby;
	unsigned endpoints; /* on each NIC; a standby must have room for its lanes too */
	unsigned lease_count;
	unsigned holds; /* calls in progress, and lasting leases */
};

struct lease {
	struct ry_list link;
	const void *owner;
	int traffic_class;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ry_list residences = { &residences, &residences };
static unsigned departing; /* out of that list, but still lingering */
static bool abandoned;

static int out_of_memory(void)
{
	RY_WARN("cannot open a connection: out of memory. Check ulimit -v and the job's memory limit.");
	return -ENOMEM;
}

static struct lease *find_lease(const struct residence *residence, const void *owner)
{
	RY_LIST_EACH (lease, &residence->leases, struct lease, link)
		if (lease->owner == owner)
			return lease;
	return NULL;
}

/* A device's number will not do: that of a fused one may pass to other NICs. */
static bool has_rails_of(const struct residence *residence, const struct ry_engine_config *config)
{
	return residence->has_standby == config->has_standby &&
	       !memcmp((const void *)residence->nics, (const void *)config->nics,
		       sizeof(config->nics));
}

static struct residence *find_home(const struct ry_tenant *tenant,
				   const struct ry_engine_config *config)
{
	RY_LIST_EACH (residence, &residences, struct residence, link)
		RY_LIST_EACH (lease, &residence->leases, struct lease, link)
			if (lease->owner == tenant->owner && has_rails_of(residence, config) &&
			    lease->traffic_class == config->traffic_class)
				return residence;
	return NULL;
}

static unsigned unsuitability(const struct residence *residence, int traffic_class)
{
	return residence->lease_count + (residence->traffic_class == traffic_class ? 0 : 1U << 30);
}

/* Devices overlap: a NIC is also in fused devices, and the standby of others. */
static unsigned endpoints_on(const struct ry_nic *nic)
{
	unsigned endpoints = 0;
	RY_LIST_EACH (residence, &residences, struct residence, link)
		for (unsigned rail = 0; rail < RY_MAX_RAILS; rail++)
			endpoints += residence->nics[rail] == nic ? residence->endpoints : 0;
	return endpoints;
}

static bool can_afford(const struct ry_engine_config *config, unsigned endpoints)
{
	for (unsigned rail = 0; rail < config->rail_count; rail++) {
		const struct ry_nic *nic = config->nics[rail];
		if (endpoints_on(nic) + endpoints > nic->traits.max_endpoints)
			return false;
	}
	return true;
}

/* NULL while the device can afford another engine, or has none to share. */
static struct residence *find_shared(const struct ry_engine_config *config, unsigned endpoints)
{
	struct residence *best = NULL;
	RY_LIST_EACH (residence, &residences, struct residence, link) {
		if (!has_rails_of(residence, config))
			continue;
		if (!best || unsuitability(residence, config->traffic_class) <
				     unsuitability(best, config->traffic_class))
			best = residence;
	}
	return can_afford(config, endpoints) ? NULL : best;
}

static int find_or_open(const struct ry_engine_config *config, struct residence **out)
{
	struct ry_plan plan;
	ry_plan_make(config, &plan);
	*out = find_shared(config, plan.endpoints_per_rail);
	if (*out)
		return 0;
	struct residence *residence = ry_allocate(sizeof(*residence));
	if (!residence)
		return out_of_memory();
	int error = ry_engine_open(config, &residence->charge.engine);
	if (!error)
		error = ry_housekeeper_add(&residence->charge);
	if (error) {
		ry_engine_close(residence->charge.engine);
		free(residence);
		return error;
	}
	ry_list_init(&residence->leases);
	residence->has_standby = config->has_standby;
	residence->traffic_class = config->traffic_class;
	for (unsigned rail = 0; rail < config->rail_count; rail++)
		residence->nics[rail] = config->nics[rail];
	residence->endpoints = plan.endpoints_per_rail;
	ry_list_append(&residences, &residence->link);
	*out = residence;
	return 0;
}

static int move_in(const struct ry_tenant *tenant, const struct ry_engine_config *config,
		   struct residence **out)
{
	struct lease *lease = ry_allocate(sizeof(*lease));
	if (!lease)
		return out_of_memory();
	int error = find_or_open(config, out);
	if (error) {
		free(lease);
		return error;
	}
	lease->owner = tenant->owner;
	lease->traffic_class = config->traffic_class;
	ry_list_append(&(*out)->leases, &lease->link);
	(*out)->lease_count++;
	(*out)->holds += tenant->lasting;
	return 0;
}

int ry_tenancy_enter(const struct ry_tenant *tenant, const struct ry_engine_config *config,
		     struct ry_engine **out)
{
	pthread_mutex_lock(&lock);
	struct residence *residence = find_home(tenant, config);
	int error = 0;
	if (!residence)
		error = abandoned ? -ESHUTDOWN : move_in(tenant, config, &residence);
	if (!error) {
		residence->holds++;
		*out = residence->charge.engine;
	}
	pthread_mutex_unlock(&lock);
	return error;
}

static struct residence *residence_of(const struct ry_engine *engine)
{
	struct ry_list *link = residences.next;
	while (RY_OWNER(link, struct residence, link)->charge.engine != engine)
		link = link->next;
	return RY_OWNER(link, struct residence, link);
}

void ry_tenancy_reenter(struct ry_engine *engine)
{
	pthread_mutex_lock(&lock);
	residence_of(engine)->holds++;
	pthread_mutex_unlock(&lock);
}

static void log_summary(struct ry_engine *engine)
{
	struct ry_counters counters;
	ry_engine_counters(engine, &counters);
	RY_INFO("closing an engine after %" PRIu64 " eager and %" PRIu64 " bulk sends, %" PRIu64
		" registrations, %" PRIu64 " fences, %" PRIu64 " retries, %" PRIu64
		" packets resent and %" PRIu64 " dropped; %" PRIu64 " flushes and %" PRIu64
		" eager copies to a GPU",
		counters.eager_sends, counters.bulk_sends, counters.registrations, counters.fences,
		counters.retries, counters.resent_packets, counters.dropped_packets,
		counters.flushes, counters.eager_copies_to_gpu);
}

/* Called with the lock, which it drops for the linger. */
static void let_go(struct residence *residence)
{
	struct ry_engine *engine = residence->charge.engine;
	if (--residence->holds || abandoned || !ry_engine_vacant(engine))
		return;
	ry_list_remove(&residence->link);
	departing++;
	pthread_mutex_unlock(&lock);
	ry_engine_leave(engine, ry_now());
	log_summary(engine);
	pthread_mutex_lock(&lock);
	ry_housekeeper_remove(&residence->charge);
	ry_engine_close(engine);
	departing--;
	RY_LIST_EACH (lease, &residence->leases, struct lease, link)
		free(lease);
	free(residence);
}

void ry_tenancy_exit(struct ry_engine *engine)
{
	pthread_mutex_lock(&lock);
	let_go(residence_of(engine));
	pthread_mutex_unlock(&lock);
}

static struct residence *end_a_lease(const void *owner)
{
	RY_LIST_EACH (residence, &residences, struct residence, link) {
		struct lease *lease = find_lease(residence, owner);
		if (lease) {
			ry_list_remove(&lease->link);
			free(lease);
			residence->lease_count--;
			return residence;
		}
	}
	return NULL;
}

void ry_tenancy_evict(const void *owner)
{
	pthread_mutex_lock(&lock);
	for (struct residence *residence; (residence = end_a_lease(owner));) {
		ry_engine_evict(residence->charge.engine, owner);
		let_go(residence);
	}
	pthread_mutex_unlock(&lock);
}

bool ry_tenancy_idle(void)
{
	pthread_mutex_lock(&lock);
	bool idle = ry_list_empty(&residences) && !departing;
	pthread_mutex_unlock(&lock);
	return idle;
}

void ry_tenancy_abandon(void)
{
	/* exit() may have been called by a signal handler, on a thread that holds one of our locks.
	 */
	if (ry_thread_is_ours())
		return;
	for (int tries = 0; pthread_mutex_trylock(&lock); tries++) {
		if (tries == 1000)
			return;
		ry_sleep(RY_MS);
	}
	abandoned = true;
	RY_LIST_EACH (residence, &residences, struct residence, link) {
		if (!ry_engine_prepare_exit(residence->charge.engine)) {
			pthread_mutex_unlock(&lock);
			return;
		}
	}
	uint64_t began = ry_now();
	RY_LIST_EACH (residence, &residences, struct residence, link) {
		ry_engine_leave(residence->charge.engine, began);
		ry_housekeeper_remove(&residence->charge);
	}
	pthread_mutex_unlock(&lock);
}

void ry_tenancy_forget(void)
{
	pthread_mutex_init(&lock, NULL);
	static struct ry_list *volatile inherited;
	ry_list_disown(&residences, &inherited);
	departing = 0;
	ry_housekeeper_forget();
	ry_workers_forget();
}
