#include "nccl/plugin.h"

#include "base/list.h"
#include "base/log.h"
#include "base/system.h"
#include "config.h"
#include "nccl/devices.h"
#include "nccl/memory.h"
#include "nccl/start.h"
#include "nccl/tenancy.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

struct ry_context {
	struct ry_list link;
	uint64_t communicator_id;
	int traffic_class;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ry_list contexts = { &contexts, &contexts };
static struct ry_settings settings;
static struct ry_host host;
static unsigned process_ranks;
static atomic_uint opening; /* calls that hold a device's NICs, but may have no engine yet */
static bool started;

/* A process with several GPUs joins one communicator several times. */
static unsigned count_ranks(void)
{
	unsigned most = 1;
	RY_LIST_EACH (context, &contexts, struct ry_context, link) {
		unsigned ranks = 0;
		RY_LIST_EACH (other, &contexts, struct ry_context, link)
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
	return ry_devices_rails(device, config);
}

static void announce(void)
{
	struct ry_engine_config config;
	struct ry_plan plan;
	char rails[400];
	unsigned major, minor;
	if (make_config(0, -1, &config))
		return;
	ry_plan_make(&config, &plan);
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
	if (started)
		announce();
	return error;
}

static int add_context(struct ry_context **out, uint64_t communicator_id, int traffic_class)
{
	struct ry_context *context = ry_allocate(sizeof(*context));
	if (!context) {
		RY_WARN("cannot start: out of memory.");
		return -ENOMEM;
	}
	context->communicator_id = communicator_id;
	context->traffic_class = traffic_class;
	ry_list_append(&contexts, &context->link);
	process_ranks = count_ranks();
	*out = context;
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
	bool in_use = started && (!ry_list_empty(&contexts) || opening || !ry_tenancy_idle());
	int error = in_use ? 0 : start();
	if (ry_list_empty(&contexts))
		ry_devices_doubt_fused();
	if (!error && context)
		error = add_context(context, communicator_id, traffic_class);
	pthread_mutex_unlock(&lock);
	return error;
}

void ry_plugin_finalize(struct ry_context *context)
{
	if (!context)
		return;
	ry_tenancy_evict(context);
	pthread_mutex_lock(&lock);
	ry_list_remove(&context->link);
	pthread_mutex_unlock(&lock);
	free(context);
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
	struct ry_tenant tenant = { ry_plugin_owner(context), context };
	struct ry_engine_config config;
	pthread_mutex_lock(&lock);
	int error = make_config(device, context ? context->traffic_class : traffic_class, &config);
	opening++;
	pthread_mutex_unlock(&lock);
	if (!error)
		error = ry_tenancy_enter(&tenant, &config, out);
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
	ry_tenancy_forget();
}

__attribute__((constructor)) static void on_load(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

/* The library is linked nodelete, so this runs only at exit. */
__attribute__((destructor)) static void on_process_exit(void)
{
	ry_tenancy_abandon();
}
