/* Starts the plugin for its first user, and keeps the contexts of NCCL's communicators. */
#include "nccl/plugin.h"

#include "base/list.h"
#include "base/log.h"
#include "base/system.h"
#include "config.h"
#include "nccl/devices.h"
#include "nccl/engine_cache.h"
#include "nccl/memory.h"
#include "nccl/profiler.h"
#include "nccl/start.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* NCCL 2.28.3 goes on using a parent's context in the communicators split from it, even after
 * finalizing it. So NCCL gets no pointer, but the context's number and traffic class, which stay
 * good for ever. */
struct live_context {
	struct ry_list link;
	uint32_t number;
	uint64_t communicator_id;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ry_list contexts = { &contexts, &contexts };
static struct ry_settings settings;
static struct ry_host host;
static uint16_t shared_variables[RY_SHARED_VARIABLES];
static unsigned process_ranks;
static uint32_t last_number;
static atomic_uint opening; /* calls that hold a device's NICs, but may have no engine yet */
static bool started;

/* A process with several GPUs joins one communicator several times. */
static unsigned count_ranks(void)
{
	unsigned most = 1;
	RY_LIST_EACH (context, &contexts, struct live_context, link) {
		unsigned ranks = 0;
		RY_LIST_EACH (other, &contexts, struct live_context, link)
			ranks += other->communicator_id == context->communicator_id;
		most = ranks > most ? ranks : most;
	}
	return most;
}

static int make_config(int device, int traffic_class, struct ry_engine_config *config)
{
	*config = (struct ry_engine_config){
		.settings = settings,
		.host = host,
		.process_ranks = process_ranks,
		.traffic_class = traffic_class,
	};
	memcpy(config->shared_variables, shared_variables, sizeof(shared_variables));
	return ry_devices_rails(device, config);
}

static void announce(void)
{
	struct ry_engine_config config;
	struct ry_engine_plan plan;
	char rails[400];
	unsigned major, minor;
	if (make_config(0, -1, &config))
		return;
	ry_engine_plan_make(&config, &plan);
	ry_devices_describe(rails, sizeof(rails));
	ry_fabric_version(&major, &minor);
	RY_INFO("version %s, provider %s (libfabric %u.%u), rails %s, lanes per rail up to %u, "
		"bulk by %s, memory %s",
		PACKAGE_VERSION, config.nics[0]->provider, major, minor, rails, plan.lanes_per_rail,
		plan.immediate ? "immediate" : "notice", ry_memory_describe());
}

static int start(void)
{
	ry_host_read(&host);
	process_ranks = 1;
	int error = ry_start(&settings);
	started = !error;
	ry_shared_variables_hash(shared_variables);
	if (started)
		announce();
	return error;
}

static uint32_t number_of(const struct ry_context *context)
{
	return (uint32_t)((uintptr_t)context >> 32);
}

static int traffic_class_of(const struct ry_context *context)
{
	return (int32_t)(uintptr_t)context;
}

static struct live_context *find_live(const struct ry_context *context)
{
	RY_LIST_EACH (live, &contexts, struct live_context, link)
		if (live->number == number_of(context))
			return live;
	return NULL;
}

static int add_context(struct ry_context **out, uint64_t communicator_id, int traffic_class)
{
	struct live_context *context = ry_allocate(sizeof(*context));
	if (!context) {
		RY_WARN("cannot start: out of memory.");
		return -ENOMEM;
	}
	context->communicator_id = communicator_id;
	context->number = ++last_number;
	ry_list_append(&contexts, &context->link);
	process_ranks = count_ranks();
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): it is never dereferenced. */
	*out = (struct ry_context *)((uintptr_t)context->number << 32 | (uint32_t)traffic_class);
	return 0;
}

int ry_plugin_init(struct ry_context **context, uint64_t communicator_id, int traffic_class,
		   ry_nccl_logger logger)
{
	pthread_mutex_lock(&lock);
	ry_log_use(logger);
	if (context)
		*context = NULL;
	/* The library stays mapped when NCCL unloads it, so a new first user starts afresh. */
	bool in_use =
		started && (!ry_list_empty(&contexts) || opening || !ry_engine_cache_is_empty());
	int error = in_use ? 0 : start();
	if (ry_list_empty(&contexts))
		ry_devices_doubt_fused();
	if (!error && context)
		error = add_context(context, communicator_id, traffic_class);
	pthread_mutex_unlock(&lock);
	return error;
}

/* Only a younger communicator can have been split from this one. */
void ry_plugin_finalize(struct ry_context *context, bool may_be_shared)
{
	if (!context)
		return;
	pthread_mutex_lock(&lock);
	struct live_context *live = find_live(context);
	if (live)
		ry_list_remove(&live->link);
	free(live);
	live = RY_LIST_ITEM(&contexts, contexts.prev, struct live_context, link);
	uint32_t youngest_live = live ? live->number : 0, last = last_number;
	pthread_mutex_unlock(&lock);
	ry_engine_cache_evict(youngest_live + 1, last);
	if (may_be_shared)
		ry_engine_cache_release(number_of(context));
	else
		ry_engine_cache_evict(number_of(context), number_of(context));
}

int ry_plugin_device_count(void)
{
	pthread_mutex_lock(&lock);
	int count = ry_devices_count();
	pthread_mutex_unlock(&lock);
	return count;
}

int ry_plugin_properties(int device, struct ry_nccl_properties_v12 *properties)
{
	pthread_mutex_lock(&lock);
	int error = ry_devices_properties(device, properties);
	if (!error && settings.latency != RY_AUTO)
		properties->latency_us = (float)settings.latency;
	pthread_mutex_unlock(&lock);
	return error;
}

int ry_plugin_fuse(const int *members, int member_count, int *device)
{
	pthread_mutex_lock(&lock);
	int error = ry_devices_fuse(members, member_count, device);
	pthread_mutex_unlock(&lock);
	return error;
}

const void *ry_plugin_owner(const struct ry_context *context)
{
	/* NCCL has one connecting thread per communicator. */
	static _Thread_local char this_thread;
	return context ? (const void *)context : &this_thread;
}

int ry_plugin_engine(struct ry_context *context, int device, int traffic_class,
		     struct ry_engine **out)
{
	struct ry_engine_user user = { ry_plugin_owner(context), number_of(context), false };
	struct ry_engine_config config;
	pthread_mutex_lock(&lock);
	int error =
		make_config(device, context ? traffic_class_of(context) : traffic_class, &config);
	user.lasting = find_live(context);
	opening++;
	pthread_mutex_unlock(&lock);
	if (!error)
		error = ry_engine_cache_get(&user, &config, out);
	opening--;
	return error;
}

/* The parent's engines are not ours to drive, or to say goodbye for. */
static void forget_in_child(void)
{
	pthread_mutex_init(&lock, NULL);
	static struct ry_list *volatile inherited;
	ry_list_disown(&contexts, &inherited);
	opening = 0;
	ry_engine_cache_forget();
	ry_profiler_forget_threads();
}

__attribute__((constructor)) static void on_load(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

/* The library is linked nodelete, so this runs only at exit. */
__attribute__((destructor)) static void on_process_exit(void)
{
	ry_engine_cache_shut_down();
}
