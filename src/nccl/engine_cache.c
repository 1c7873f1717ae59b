/* The process's engines, and the references that keep each of them open. */
#include "nccl/engine_cache.h"

#include "base/log.h"
#include "base/system.h"
#include "base/thread.h"
#include "engine/progress_thread.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define LOCK_TRIES_AT_EXIT 1000
#define PATIENCE_AT_EXIT (10 * RY_SECOND)

enum entry_state {
	ENTRY_OPENING,
	ENTRY_OPEN,
	ENTRY_CLOSING,
	ENTRY_LEFT, /* at exit */
};

struct cache_entry {
	struct ry_list link;
	struct ry_progress_entry progress;
	struct ry_engine *engine; /* NULL while it opens or closes */
	enum entry_state state;
	pthread_t changer; /* the thread that opens or closes it */
	struct ry_list users;
	int traffic_class;
	const struct ry_nic *nics[RY_MAX_RAILS];
	unsigned standbys;
	bool serves_ll128;
	unsigned endpoints; /* on each NIC; a standby must have room for its lanes too */
	unsigned user_count;
	unsigned references; /* calls in progress, and lasting users */
};

struct cache_user {
	struct ry_list link;
	struct ry_engine_user user;
	int traffic_class;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t opened = PTHREAD_COND_INITIALIZER;
static struct ry_list entries = { &entries, &entries };
static bool exiting;

static int out_of_memory(void)
{
	RY_WARN("cannot open a connection: out of memory. Check ulimit -v and the job's memory limit.");
	return -ENOMEM;
}

/* A device's number will not do: that of a fused one may pass to other NICs. */
static bool serves(const struct cache_entry *entry, const struct ry_engine_config *config)
{
	return entry->state != ENTRY_CLOSING && entry->standbys == config->standbys &&
	       entry->serves_ll128 == (config->ll128 == RY_LL128_ALLOWED) &&
	       !memcmp((const void *)entry->nics, (const void *)config->nics, sizeof(config->nics));
}

static struct cache_entry *find_own(const void *owner, const struct ry_engine_config *config)
{
	RY_LIST_EACH (entry, &entries, struct cache_entry, link)
		RY_LIST_EACH (user, &entry->users, struct cache_user, link)
			if (user->user.owner == owner && serves(entry, config) &&
			    user->traffic_class == config->traffic_class)
				return entry;
	return NULL;
}

/* Devices overlap: a NIC is also in fused devices, and the standby of others. */
static unsigned endpoints_on(const struct ry_nic *nic)
{
	unsigned endpoints = 0;
	RY_LIST_EACH (entry, &entries, struct cache_entry, link)
		for (unsigned rail = 0; rail < RY_MAX_RAILS; rail++)
			endpoints += entry->nics[rail] == nic ? entry->endpoints : 0;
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

static unsigned cost_of_sharing(const struct cache_entry *entry, int traffic_class)
{
	return entry->user_count + (entry->traffic_class == traffic_class ? 0 : 1U << 30);
}

static unsigned endpoints_for(const struct ry_engine_config *config)
{
	struct ry_engine_plan plan;
	ry_engine_plan_make(config, &plan);
	return plan.endpoints_per_rail;
}

/* NULL while the device can afford another engine, or has none to share. */
static struct cache_entry *find_shared(const struct ry_engine_config *config)
{
	struct cache_entry *best = NULL;
	RY_LIST_EACH (entry, &entries, struct cache_entry, link)
		if (serves(entry, config) &&
		    (!best || cost_of_sharing(entry, config->traffic_class) <
				      cost_of_sharing(best, config->traffic_class)))
			best = entry;
	return best && !can_afford(config, endpoints_for(config)) ? best : NULL;
}

static int add_user(struct cache_entry *entry, const struct ry_engine_user *user, int traffic_class)
{
	struct cache_user *added = ry_allocate(sizeof(*added));
	if (!added)
		return out_of_memory();
	added->user = *user;
	added->traffic_class = traffic_class;
	ry_list_append(&entry->users, &added->link);
	entry->user_count++;
	entry->references += user->lasting;
	return 0;
}

static void free_entry(struct cache_entry *entry)
{
	ry_list_remove(&entry->link);
	RY_LIST_EACH (user, &entry->users, struct cache_user, link)
		free(user);
	free(entry);
}

/* Drops the lock. */
static void close_engine(struct ry_engine *engine)
{
	pthread_mutex_unlock(&lock);
	ry_engine_close(engine);
	pthread_mutex_lock(&lock);
}

/* Drops the lock. */
static int start_engine(struct cache_entry *entry, const struct ry_engine_config *config)
{
	struct ry_engine *engine;
	pthread_mutex_unlock(&lock);
	int error = ry_engine_open(config, &engine);
	pthread_mutex_lock(&lock);
	if (error)
		return error;
	error = exiting ? -ESHUTDOWN : ry_progress_add(&entry->progress, engine);
	if (error)
		close_engine(engine);
	else
		entry->engine = engine;
	return error;
}

static int open_entry(const struct ry_engine_user *user, const struct ry_engine_config *config,
		      struct cache_entry **out)
{
	struct cache_entry *entry = ry_allocate(sizeof(*entry));
	if (!entry)
		return out_of_memory();
	ry_list_init(&entry->users);
	entry->changer = pthread_self();
	entry->standbys = config->standbys;
	entry->serves_ll128 = config->ll128 == RY_LL128_ALLOWED;
	entry->traffic_class = config->traffic_class;
	memcpy((void *)entry->nics, (const void *)config->nics, sizeof(entry->nics));
	entry->endpoints = endpoints_for(config);
	ry_list_append(&entries, &entry->link);
	int error = add_user(entry, user, config->traffic_class);
	if (!error)
		error = start_engine(entry, config);
	if (error) {
		free_entry(entry);
	} else {
		entry->state = ENTRY_OPEN;
		*out = entry;
	}
	pthread_cond_broadcast(&opened);
	return error;
}

static int find_or_open(const struct ry_engine_user *user, const struct ry_engine_config *config,
			struct cache_entry **out)
{
	for (;; pthread_cond_wait(&opened, &lock)) {
		struct cache_entry *own = find_own(user->owner, config);
		if (!own && exiting)
			return -ESHUTDOWN;
		*out = own ? own : find_shared(config);
		if (!*out)
			return open_entry(user, config, out);
		if ((*out)->state != ENTRY_OPENING)
			return own ? 0 : add_user(*out, user, config->traffic_class);
	}
}

int ry_engine_cache_get(const struct ry_engine_user *user, const struct ry_engine_config *config,
			struct ry_engine **out)
{
	struct cache_entry *entry;
	pthread_mutex_lock(&lock);
	int error = find_or_open(user, config, &entry);
	if (!error) {
		entry->references++;
		*out = entry->engine;
	}
	pthread_mutex_unlock(&lock);
	return error;
}

static struct cache_entry *entry_of(const struct ry_engine *engine)
{
	struct ry_list *link = entries.next;
	while (RY_OWNER(link, struct cache_entry, link)->engine != engine)
		link = link->next;
	return RY_OWNER(link, struct cache_entry, link);
}

void ry_engine_cache_hold(struct ry_engine *engine)
{
	pthread_mutex_lock(&lock);
	entry_of(engine)->references++;
	pthread_mutex_unlock(&lock);
}

static void log_summary(struct ry_engine *engine)
{
	struct ry_counters counters;
	ry_engine_counters(engine, &counters);
	RY_INFO("closing an engine after %" PRIu64 " registrations, %" PRIu64 " resets, %" PRIu64
		" retries, %" PRIu64 " packets resent and %" PRIu64 " dropped; %" PRIu64
		" flushes and %" PRIu64 " eager copies to a GPU",
		counters.registrations, counters.resets, counters.retries, counters.resent_packets,
		counters.dropped_packets, counters.flushes, counters.eager_copies_to_gpu);
}

/* Drops the lock if it closes the engine. */
static void put(struct cache_entry *entry)
{
	struct ry_engine *engine = entry->engine;
	if (--entry->references || exiting || ry_engine_in_use(engine))
		return;
	entry->state = ENTRY_CLOSING;
	entry->changer = pthread_self();
	entry->engine = NULL;
	ry_progress_remove(&entry->progress);
	pthread_mutex_unlock(&lock);
	/* Engines end one after another, so a lost host costs each half as much as the last. */
	static _Atomic uint64_t waited, waited_until;
	uint64_t began = ry_now();
	uint64_t earlier = began - waited_until < RY_SECOND ? waited : 0;
	if (!ry_engine_leave(engine, began - earlier)) {
		waited = (earlier + RY_LINGER_FOR_GOODBYE) / 2;
		waited_until = ry_now();
	}
	log_summary(engine);
	pthread_mutex_lock(&lock);
	if (exiting) {
		entry->state = ENTRY_LEFT;
		entry->engine = engine; /* Its users may still call it. */
		return;
	}
	close_engine(engine);
	free_entry(entry);
}

void ry_engine_cache_put(struct ry_engine *engine)
{
	pthread_mutex_lock(&lock);
	put(entry_of(engine));
	pthread_mutex_unlock(&lock);
}

static struct cache_user *find_context(uint32_t first, uint32_t last, bool only_lasting,
				       struct cache_entry **its_entry)
{
	RY_LIST_EACH (entry, &entries, struct cache_entry, link) {
		*its_entry = entry;
		RY_LIST_EACH (user, &entry->users, struct cache_user, link)
			if (entry->engine && user->user.context >= first &&
			    user->user.context <= last && (user->user.lasting || !only_lasting))
				return user;
	}
	return NULL;
}

void ry_engine_cache_evict(uint32_t first, uint32_t last)
{
	struct cache_entry *entry;
	pthread_mutex_lock(&lock);
	for (struct cache_user *user; (user = find_context(first, last, false, &entry));) {
		ry_list_remove(&user->link);
		entry->user_count--;
		entry->references += !user->user.lasting;
		struct ry_engine *engine = entry->engine;
		pthread_mutex_unlock(&lock);
		ry_engine_evict(engine, user->user.owner);
		free(user);
		pthread_mutex_lock(&lock);
		put(entry);
	}
	pthread_mutex_unlock(&lock);
}

void ry_engine_cache_release(uint32_t context)
{
	struct cache_entry *entry;
	pthread_mutex_lock(&lock);
	for (struct cache_user *user; (user = find_context(context, context, true, &entry));) {
		user->user.lasting = false;
		put(entry);
	}
	pthread_mutex_unlock(&lock);
}

bool ry_engine_cache_is_empty(void)
{
	pthread_mutex_lock(&lock);
	bool empty = ry_list_empty(&entries);
	pthread_mutex_unlock(&lock);
	return empty;
}

/* Whether this thread, or another, is opening or closing an engine. */
static bool is_changing(bool this_thread)
{
	RY_LIST_EACH (entry, &entries, struct cache_entry, link)
		if ((entry->state == ENTRY_OPENING || entry->state == ENTRY_CLOSING) &&
		    this_thread == (pthread_equal(entry->changer, pthread_self()) != 0))
			return true;
	return false;
}

static void leave_open_engines(uint64_t began)
{
	RY_LIST_EACH (entry, &entries, struct cache_entry, link)
		if (entry->state == ENTRY_OPEN && !ry_engine_prepare_exit(entry->engine))
			return;
	RY_LIST_EACH (entry, &entries, struct cache_entry, link) {
		if (entry->state != ENTRY_OPEN)
			continue;
		ry_engine_leave(entry->engine, began);
		ry_progress_remove(&entry->progress);
		entry->state = ENTRY_LEFT;
	}
}

/* exit() may have been called by a signal handler, on a thread that holds one of our locks. So
 * every wait here has a limit. */
void ry_engine_cache_shut_down(void)
{
	if (ry_thread_is_ours())
		return;
	for (int tries = 0; pthread_mutex_trylock(&lock); tries++) {
		if (tries == LOCK_TRIES_AT_EXIT)
			return;
		ry_sleep(RY_MS);
	}
	exiting = true;
	uint64_t began = ry_now();
	/* Opening and closing take locks that all engines share. */
	if (!is_changing(true))
		leave_open_engines(began);
	/* An engine that was closing already may still be delivering, or be inside libfabric. */
	while (is_changing(false) && ry_now() - began < PATIENCE_AT_EXIT) {
		pthread_mutex_unlock(&lock);
		ry_sleep(RY_MS);
		pthread_mutex_lock(&lock);
	}
	pthread_mutex_unlock(&lock);
}

void ry_engine_cache_forget(void)
{
	static struct ry_list *volatile inherited;
	pthread_mutex_init(&lock, NULL);
	pthread_cond_init(&opened, NULL);
	ry_list_disown(&entries, &inherited);
	ry_progress_forget();
	ry_engines_forget();
}
