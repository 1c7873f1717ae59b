/* Starts the plugin for its first user, keeps the contexts of NCCL's communicators, and opens and
 * closes their connections. */
#include "base/list.h"
#include "base/log.h"
#include "base/system.h"
#include "base/text.h"
#include "config.h"
#include "nccl/calls.h"
#include "nccl/devices.h"
#include "nccl/engine_cache.h"
#include "nccl/profiler.h"
#include "nccl/start.h"
#include "ofi/library.h"
#include "stats/stats.h"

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
	int traffic_class;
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
	static struct ry_process_state process;
	*config = (struct ry_engine_config){
		.settings = settings,
		.host = host,
		.process = &process,
		.was_freed = ry_memory_was_freed,
		.process_ranks = process_ranks,
		.traffic_class = traffic_class,
	};
	memcpy(config->shared_variables, shared_variables, sizeof(shared_variables));
	return ry_devices_rails(device, config);
}

static void announce(const char *memory)
{
	struct ry_engine_config config;
	struct ry_engine_plan plan;
	const struct ry_nic_list *list = ry_devices_nics();
	char rails[400] = "";
	unsigned major, minor;
	if (make_config(0, -1, &config))
		return;
	ry_engine_plan_make(&config, &plan);
	for (unsigned i = 0; i < list->count; i++)
		ry_text_add(rails, sizeof(rails), " ", "%s", list->nics[i].name);
	ry_fabric_version(&major, &minor);
	RY_INFO("version %s, provider %s (libfabric %u.%u%s), rails %s, lanes per rail up to %u, "
		"bulk by %s, memory %s",
		PACKAGE_VERSION, config.nics[0]->provider, major, minor,
		ry_fabric_library()->is_bundled ? ", bundled" : "", rails, plan.lanes_per_rail,
		plan.immediate ? "immediate" : "notice", memory);
}

/* The library is linked nodelete, so this runs only at exit. It must precede libfabric's end. */
__attribute__((destructor)) static void on_process_exit(void)
{
	static bool done;
	if (!done)
		ry_engine_cache_shut_down();
	done = true;
	ry_fabric_finish_closes();
}

static int start(void)
{
	ry_host_read(&host);
	process_ranks = 1;
	int error = ry_start(&settings);
	started = !error;
	ry_shared_variables_hash(shared_variables);
	const char *memory = ry_memory_adopt(ry_devices_nics());
	if (!started)
		return error;
	ry_fabric_call_at_exit(on_process_exit);
	announce(memory);
	return 0;
}

static uint32_t number_of(const void *context)
{
	return (uint32_t)((uintptr_t)context >> 32);
}

static int traffic_class_of(const void *context)
{
	return (int32_t)(uintptr_t)context;
}

static void *context_with(uint32_t number, int traffic_class)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): it is never dereferenced. */
	return (void *)((uintptr_t)number << 32 | (uint32_t)traffic_class);
}

static struct live_context *find_live(const void *context)
{
	RY_LIST_EACH (live, &contexts, struct live_context, link)
		if (live->number == number_of(context))
			return live;
	return NULL;
}

static int add_context(void **out, uint64_t communicator_id, int traffic_class)
{
	struct live_context *context = ry_allocate(sizeof(*context));
	if (!context) {
		RY_WARN("cannot start: out of memory.");
		return -ENOMEM;
	}
	context->communicator_id = communicator_id;
	context->number = ++last_number;
	context->traffic_class = traffic_class;
	ry_list_append(&contexts, &context->link);
	process_ranks = count_ranks();
	*out = context_with(context->number, traffic_class);
	return 0;
}

ry_nccl_result ry_nccl_init(void **context, uint64_t communicator_id, int traffic_class,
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
	return ry_to_nccl(error);
}

/* Only a younger communicator can have been split from this one. */
ry_nccl_result ry_nccl_finalize(void *context, bool may_be_shared)
{
	if (!context)
		return RY_NCCL_SUCCESS;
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
	return RY_NCCL_SUCCESS;
}

ry_nccl_result ry_nccl_devices(int *count)
{
	pthread_mutex_lock(&lock);
	*count = ry_devices_count();
	pthread_mutex_unlock(&lock);
	return RY_NCCL_SUCCESS;
}

ry_nccl_result ry_nccl_physical_devices(int *count)
{
	pthread_mutex_lock(&lock);
	*count = ry_devices_physical_count();
	pthread_mutex_unlock(&lock);
	return RY_NCCL_SUCCESS;
}

ry_nccl_result ry_nccl_properties(int device, struct ry_nccl_properties_v12 *properties)
{
	pthread_mutex_lock(&lock);
	int error = ry_devices_properties(device, properties);
	if (!error && settings.latency != RY_AUTO)
		properties->latency_us = (float)settings.latency;
	pthread_mutex_unlock(&lock);
	return ry_to_nccl(error);
}

ry_nccl_result ry_nccl_fuse(const int *members, int member_count, int *device)
{
	pthread_mutex_lock(&lock);
	int error = ry_devices_fuse(members, member_count, device);
	pthread_mutex_unlock(&lock);
	return ry_to_nccl(error);
}

/* Whom the engine books listeners and comms to. */
static const void *owner_of(const void *context)
{
	/* NCCL has one connecting thread per communicator. */
	static _Thread_local char this_thread;
	return context ? context : &this_thread;
}

/* The engine for this caller and device, to be given back with ry_engine_cache_put. */
static int enter_engine(void *context, int device, int traffic_class, struct ry_engine **out)
{
	/* Whoever connects through NCCL's ABI is a job, which others may watch. */
	ry_stats_publish();
	ry_profiler_detect();
	struct ry_engine_user user = { owner_of(context), number_of(context), false };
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

const struct ry_nic_list *ry_nccl_sibling_context(uint64_t communicator_id, void **context,
						  struct ry_settings *its_settings)
{
	int traffic_class = -1;
	pthread_mutex_lock(&lock);
	RY_LIST_EACH (live, &contexts, struct live_context, link)
		if (live->communicator_id == communicator_id)
			traffic_class = live->traffic_class;
	*context = ry_list_empty(&contexts) ? NULL : context_with(++last_number, traffic_class);
	*its_settings = settings;
	pthread_mutex_unlock(&lock);
	return *context ? ry_devices_nics() : NULL;
}

/* NCCL names only physical devices here, but a put should be striped as a message is. No put is
 * read before its signal, so nothing need be given up for LL128. */
int ry_nccl_one_sided_engine(void *context, int device, struct ry_engine **out)
{
	struct ry_engine_user user = { .owner = owner_of(context) };
	struct ry_engine_config config;
	ry_stats_publish();
	pthread_mutex_lock(&lock);
	int error = make_config(ry_devices_widest(device), context ? traffic_class_of(context) : -1,
				&config);
	opening++;
	pthread_mutex_unlock(&lock);
	config.ll128 = RY_LL128_NO_SAY;
	if (!error) {
		ry_engine_config_for_bursts(&config);
		error = ry_engine_cache_get(&user, &config, out);
	}
	opening--;
	return error;
}

ry_nccl_result ry_nccl_listen(void *context, int device, void *handle, void **listener)
{
	*listener = NULL;
	if (!handle)
		return ry_nccl_missing("listen", "handle");
	struct ry_engine *engine;
	int error = enter_engine(context, device, -1, &engine);
	if (error)
		return ry_to_nccl(error);
	error = ry_listen(engine, owner_of(context), handle, (struct ry_listener **)listener);
	ry_engine_cache_put(engine);
	return ry_to_nccl(error);
}

ry_nccl_result ry_nccl_connect(void *context, int device, int traffic_class, void *handle,
			       void **comm)
{
	*comm = NULL;
	if (!handle)
		return ry_nccl_missing("connect", "handle");
	struct ry_engine *engine;
	int error = enter_engine(context, device, traffic_class, &engine);
	if (error)
		return ry_to_nccl(error);
	error = ry_connect(engine, owner_of(context), handle, (struct ry_comm **)comm);
	ry_engine_cache_put(engine);
	return ry_to_nccl(error);
}

ry_nccl_result ry_nccl_accept(void *listener, void **comm)
{
	*comm = NULL;
	if (!listener)
		return ry_nccl_missing("accept", "listener");
	return ry_to_nccl(ry_accept(listener, (struct ry_comm **)comm));
}

ry_nccl_result ry_nccl_close_comm(void *comm)
{
	if (comm) {
		struct ry_engine *engine = ry_comm_engine(comm);
		ry_engine_cache_hold(engine);
		ry_profiler_forget(comm);
		ry_comm_close(comm);
		ry_engine_cache_put(engine);
	}
	return RY_NCCL_SUCCESS;
}

ry_nccl_result ry_nccl_close_listen(void *listener)
{
	if (listener) {
		struct ry_engine *engine = ry_listener_engine(listener);
		ry_engine_cache_hold(engine);
		ry_listener_close(listener);
		ry_engine_cache_put(engine);
	}
	return RY_NCCL_SUCCESS;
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
