/* A side's plugin, from loading to closing. */
#include "cli/bench/side.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/log.h"
#include "base/parse.h"
#include "cli/bench/devices.h"
#include "cli/bench/plain_tcp.h"

#define COMMUNICATOR_ID 1 /* the same on every rank, as in NCCL */
#define HEARTBEAT_INTERVAL (250 * RY_MS)
/* A slow or dead rail needs no busy polling, and a test of it need not take a core from a job. */
#define WAIT_BEFORE_NAPS (2 * RY_MS)
#define NAP (250 * RY_US)

/* The plugin's logger has no context, and a process holds one side. */
static struct {
	pthread_mutex_t lock;
	bool is_kept;
	char text[RY_BENCH_ERROR_BYTES];
} first_warning = { .lock = PTHREAD_MUTEX_INITIALIZER };

int ry_side_fail(struct ry_side *side, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	if (!*side->error)
		(void)vsnprintf(side->error, sizeof(side->error), format, arguments);
	va_end(arguments);
	return -1;
}

int ry_side_check(struct ry_side *side, ry_nccl_result result, const char *call)
{
	if (result == RY_NCCL_SUCCESS)
		return 0;
	pthread_mutex_lock(&first_warning.lock);
	ry_side_fail(side, "%s failed with %s%s%s", call, ry_net_result_name(result),
		     *first_warning.text ? ": " : "", first_warning.text);
	pthread_mutex_unlock(&first_warning.lock);
	return -1;
}

int ry_side_keep_watch(struct ry_side *side, uint64_t last_progress, const char *awaited)
{
	static const struct ry_frame busy = { .kind = RY_FRAME_BUSY };
	uint64_t now = ry_now(), timeout = side->workload.timeout;
	if (now - last_progress > timeout) {
		char waited[RY_FORMAT_MAX];
		ry_format_duration(timeout, waited, sizeof(waited));
		return ry_side_fail(side, "waited %s for %s (see --%stimeout)", waited, awaited,
				    side->setup.only_rail ? "rail-" : "");
	}
	if (side->setup.only_rail && now - last_progress > WAIT_BEFORE_NAPS)
		ry_sleep(NAP);
	if (now - side->last_heartbeat < HEARTBEAT_INTERVAL)
		return 0;
	side->last_heartbeat = now;
	/* No order comes while we work, so anything to read is the end of the link. */
	side->is_abandoned = ry_socket_wait(side->setup.link, POLLIN, now) == 0 ||
			     ry_frame_send(side->setup.link, &busy, now + timeout);
	return side->is_abandoned ? -1 : 0;
}

__attribute__((format(printf, 5, 6))) static void log_for_plugin(int level,
								 unsigned long subsystems,
								 const char *file, int line,
								 const char *format, ...)
{
	(void)subsystems, (void)file, (void)line;
	const char *wanted = getenv("NCCL_DEBUG");
	bool shows_all = wanted && (ry_is_word(wanted, "info") || ry_is_word(wanted, "trace"));
	if (level != RY_LOG_WARN && !shows_all)
		return;
	char text[RY_BENCH_ERROR_BYTES];
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	ry_make_printable(text);
	if (!first_warning.is_kept || shows_all)
		(void)fprintf(stderr, "%s\n", text);
	pthread_mutex_lock(&first_warning.lock);
	if (first_warning.is_kept && level == RY_LOG_WARN && !*first_warning.text)
		memcpy(first_warning.text, text, sizeof(text));
	pthread_mutex_unlock(&first_warning.lock);
}

static int confine_to_rail(struct ry_side *side)
{
	char list[RY_NAME_BYTES];
	(void)snprintf(list, sizeof(list), "=%s", side->setup.only_rail);
	first_warning.is_kept = true;
	side->setup.devices = "0";
	/* One rail cannot meet a demand for several. */
	if (setenv("RAILYARD_RAILS", list, 1) || unsetenv("RAILYARD_REQUIRE"))
		return ry_side_fail(side, "out of memory");
	return 0;
}

static int make_list(struct ry_side *side, struct ry_comm_list *list, size_t capacity)
{
	list->comms = calloc(capacity, sizeof(*list->comms));
	list->capacity = capacity;
	return list->comms ? 0 : ry_side_fail(side, "out of memory");
}

int ry_side_open(struct ry_side *side, const struct ry_workload *workload,
		 struct ry_identity *identity)
{
	if (ry_workload_check(workload, side->setup.drivers_on_host, side->error))
		return -1;
	side->workload = *workload;
	if (make_list(side, &side->forward, workload->comms + workload->idle_comms) ||
	    make_list(side, &side->back, 1) || (side->setup.only_rail && confine_to_rail(side)))
		return -1;

	struct ry_net_plugin *plugin = &side->plugin;
	if (!side->setup.plugin)
		ry_plain_tcp_load(plugin, &side->setup.ends);
	else if (ry_net_load(plugin, side->setup.plugin, (int)workload->abi, side->error))
		return -1;
	if (ry_side_check(side,
			  ry_net_init(plugin, &side->context, COMMUNICATOR_ID, log_for_plugin),
			  "init"))
		return -1;
	side->is_initialised = true;
	(void)snprintf(identity->name, RY_NAME_BYTES, "%s",
		       plugin->name ? plugin->name : "unnamed");
	identity->abi = (uint64_t)plugin->abi;
	const char *devices = side->setup.devices ? side->setup.devices : workload->devices;
	return side->setup.plugin ? ry_side_choose_device(side, devices, identity->device) : 0;
}

static void close_comms(struct ry_side *side, struct ry_comm_list *list, bool sends)
{
	const struct ry_net_plugin *plugin = &side->plugin;
	for (size_t i = 0; i < list->count; i++) {
		struct ry_comm *comm = &list->comms[i];
		if (comm->is_registered)
			ry_side_check(side, ry_net_dereg_mr(plugin, comm->handle, comm->region),
				      "deregMr");
		if (comm->buffer)
			munmap(comm->buffer, comm->buffer_bytes);
		if (comm->handle && sends)
			ry_side_check(side, ry_net_close_send(plugin, comm->handle), "closeSend");
		else if (comm->handle)
			ry_side_check(side, ry_net_close_recv(plugin, comm->handle), "closeRecv");
	}
	free(list->comms);
	*list = (struct ry_comm_list){ 0 };
}

int ry_side_close(struct ry_side *side)
{
	const struct ry_net_plugin *plugin = &side->plugin;
	for (size_t i = 0; i < side->listener_count; i++)
		if (side->listeners[i])
			ry_side_check(side, ry_net_close_listen(plugin, side->listeners[i]),
				      "closeListen");
	side->listener_count = 0;
	close_comms(side, &side->forward, side->setup.is_sender);
	close_comms(side, &side->back, !side->setup.is_sender);
	if (side->is_initialised)
		ry_side_check(side, ry_net_finalize(plugin, side->context), "finalize");
	side->is_initialised = side->is_ready = false;
	/* The library stays: a leak checker could not name the code of one that has gone. */
	return *side->error ? -1 : 0;
}
