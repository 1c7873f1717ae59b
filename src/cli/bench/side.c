/* A side's plugin, comms and buffers, from loading to closing. */
#include "cli/bench/side.h"

#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/log.h"
#include "base/parse.h"
#include "cli/output.h"

#define COMMUNICATOR_ID 1 /* the same on every rank, as in NCCL */
#define KEEPALIVE_INTERVAL (250 * RY_MS)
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

int ry_side_keepalive(struct ry_side *side, uint64_t last_progress, const char *awaited)
{
	static const struct ry_frame busy = { .kind = RY_FRAME_BUSY };
	uint64_t now = ry_now(), timeout = side->workload.timeout;
	if (now - last_progress > timeout)
		return ry_side_fail(side, "waited %s for %s (see --%stimeout)",
				    ry_say_duration(timeout).text, awaited,
				    side->setup.only_rail ? "rail-" : "");
	if (side->setup.only_rail && now - last_progress > WAIT_BEFORE_NAPS)
		ry_sleep(NAP);
	if (now - side->last_keepalive < KEEPALIVE_INTERVAL)
		return 0;
	side->last_keepalive = now;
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
	RY_PRINT(list, "=%s", side->setup.only_rail);
	first_warning.is_kept = true;
	side->setup.devices = "0";
	/* One rail cannot meet a requirement for several. */
	if (setenv("RAILYARD_RAILS", list, 1) || unsetenv("RAILYARD_REQUIRE"))
		return ry_side_fail(side, "out of memory");
	return 0;
}

static void make_list(struct ry_comm_list *list, size_t capacity)
{
	list->comms = ry_zeroed(capacity, sizeof(*list->comms));
	list->capacity = capacity;
}

int ry_side_open(struct ry_side *side, const struct ry_workload *workload,
		 struct ry_identity *identity)
{
	if (ry_workload_check(workload, side->setup.drivers_on_host, side->error))
		return -1;
	side->workload = *workload;
	make_list(&side->forward, workload->comms + workload->idle_comms);
	make_list(&side->back, 1);
	if (side->setup.only_rail && confine_to_rail(side))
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
		struct ry_bench_comm *comm = &list->comms[i];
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

#define TOUCH_BYTES ((size_t)16 << 20)

int ry_side_listen(struct ry_side *side, size_t count, struct ry_handles *handles)
{
	if (side->listener_count)
		return ry_side_fail(side, "told to listen twice in a row");
	for (; side->listener_count < count; side->listener_count++) {
		size_t i = side->listener_count;
		ry_nccl_result result = ry_net_listen(&side->plugin, side->context, side->device,
						      handles->handles[i], &side->listeners[i]);
		if (ry_side_check(side, result, "listen"))
			return -1;
	}
	handles->count = count;
	return 0;
}

/* Connects to the handle, or with none accepts on the listener. */
static int poll_comm(struct ry_side *side, size_t index, struct ry_handles *handles, void **out)
{
	const struct ry_net_plugin *plugin = &side->plugin;
	void *comm = NULL;
	ry_nccl_result result = handles ? ry_net_connect(plugin, side->context, side->device,
							 handles->handles[index], &comm)
					: ry_net_accept(plugin, side->listeners[index], &comm);
	if (ry_side_check(side, result, handles ? "connect" : "accept"))
		return -1;
	*out = comm;
	if (handles || !comm)
		return 0;
	result = ry_net_close_listen(plugin, side->listeners[index]);
	side->listeners[index] = NULL;
	return ry_side_check(side, result, "closeListen");
}

static int add_comms(struct ry_side *side, struct ry_comm_list *list, size_t count,
		     struct ry_handles *handles)
{
	if (count > list->capacity - list->count)
		return ry_side_fail(side, "told to make more comms than were announced");
	struct ry_bench_comm *comms = &list->comms[list->count];
	list->count += count;

	uint64_t last_progress = ry_now();
	for (size_t pending = count; pending;) {
		size_t before = pending;
		for (size_t i = 0; i < count; i++) {
			if (comms[i].handle)
				continue;
			if (poll_comm(side, i, handles, &comms[i].handle))
				return -1;
			pending -= comms[i].handle != NULL;
		}
		if (pending < before)
			last_progress = ry_now();
		else
			sched_yield();
		if (ry_side_keepalive(side, last_progress, "a comm to connect"))
			return -1;
	}
	return 0;
}

int ry_side_connect(struct ry_side *side, struct ry_handles *handles)
{
	struct ry_comm_list *list = side->setup.is_sender ? &side->forward : &side->back;
	return add_comms(side, list, handles->count, handles);
}

int ry_side_accept(struct ry_side *side)
{
	struct ry_comm_list *list = side->setup.is_sender ? &side->back : &side->forward;
	if (add_comms(side, list, side->listener_count, NULL))
		return -1;
	side->listener_count = 0;
	return 0;
}

static int give_buffer(struct ry_side *side, struct ry_bench_comm *comm, size_t slots)
{
	size_t bytes = slots * ry_slot_bytes(side->workload.largest_message);
	void *buffer =
		mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (buffer == MAP_FAILED)
		return ry_side_fail(side, "cannot allocate a buffer of %zu bytes: %m", bytes);
	comm->buffer = buffer;
	comm->buffer_bytes = bytes;

	/* Untouched pages would all be the kernel's one page of zeros, always in the cache. */
	for (size_t at = 0; at < bytes; at += TOUCH_BYTES) {
		memset(comm->buffer + at, 1, bytes - at < TOUCH_BYTES ? bytes - at : TOUCH_BYTES);
		if (ry_side_keepalive(side, ry_now(), "memory"))
			return -1;
	}
	ry_nccl_result result = ry_net_reg_mr(&side->plugin, comm->handle, buffer, bytes,
					      RY_NCCL_PTR_HOST, &comm->region);
	comm->is_registered = result == RY_NCCL_SUCCESS;
	if (result == RY_NCCL_INVALID_ARGUMENT && side->plugin.abi < 8 && bytes > INT_MAX)
		return ry_side_fail(side, "ABI v%d cannot register %zu bytes; lower --depth",
				    side->plugin.abi, bytes);
	return ry_side_check(side, result, "regMr");
}

int ry_side_register(struct ry_side *side)
{
	if (side->is_ready || side->forward.count < side->forward.capacity || !side->back.count)
		return ry_side_fail(side, "told to register buffers out of turn");
	for (size_t i = 0; i < side->workload.comms; i++)
		if (give_buffer(side, &side->forward.comms[i], side->workload.depth))
			return -1;
	if (give_buffer(side, side->back.comms, RY_PING_PONG_DEPTH))
		return -1;
	side->is_ready = true;
	return 0;
}
