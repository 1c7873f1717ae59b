/* A driver: it carries out the coordinator's orders, from loading its plugin to closing it. */
#include "cli/bench/side.h"

#include <sched.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/numbers.h"

#define COMMUNICATOR_ID 1 /* the same on every rank, as in NCCL */
#define KEEPALIVE_INTERVAL (250 * RY_MS)
/* A slow or dead rail needs no busy polling, and a test of it need not take a core from a job. */
#define WAIT_BEFORE_NAPS (2 * RY_MS)
#define NAP (250 * RY_US)
#define TOUCH_BYTES (16 * RY_MIB)
#define FREED 0xfd
#define STRAY_WRITE_WAIT (200 * RY_MS)
#define FIELDS_EACH_WAY 8 /* in /proc/net/dev */

/* The plugin's logger has no context, and a process holds one side. */
static bool keeps_first_warning;
static _Atomic(char *) first_warning;

static void close_comm(struct ry_side *side, const struct ry_bench_comm *comm, bool sends)
{
	const struct ry_nccl_net *net = &side->plugin.table;
	if (comm->buffer)
		ry_side_check(side, net->dereg_mr(comm->handle, comm->region), "deregMr");
	if (comm->buffer && side->is_aborting) /* NCCL frees it here. */
		memset(comm->buffer, FREED, comm->bytes);
	if (comm->handle && sends)
		ry_side_check(side, net->close_send(comm->handle), "closeSend");
	else if (comm->handle)
		ry_side_check(side, net->close_recv(comm->handle), "closeRecv");
}

static void close_listener(struct ry_side *side, size_t index)
{
	void *listener = side->listeners[index];
	side->listeners[index] = NULL;
	if (listener)
		ry_side_check(side, side->plugin.table.close_listen(listener), "closeListen");
}

/* The library stays: a leak checker could not name the code of one that has gone. */
static void close_plugin(struct ry_side *side)
{
	side->is_closing = true;
	for (size_t i = 0; i < side->listener_count; i++)
		close_listener(side, i);
	for (size_t i = 0; i < side->forward_count; i++)
		close_comm(side, &side->forward[i], side->setup.is_sender);
	close_comm(side, &side->back, !side->setup.is_sender);
	ry_side_check(side, ry_net_finalize(&side->plugin, side->context), "finalize");
}

/* With requests under way. Returns how long that took. */
static uint64_t abort_plugin(struct ry_side *side)
{
	uint64_t start = ry_now();
	close_plugin(side);
	uint64_t elapsed = ry_now() - start;
	ry_sleep(STRAY_WRITE_WAIT);
	for (const struct ry_bench_comm *comm = side->forward;
	     comm < side->forward + side->workload.comms; comm++)
		if (*comm->buffer != FREED ||
		    memcmp(comm->buffer, comm->buffer + 1, comm->bytes - 1) != 0)
			ry_side_fail(side, "wrong data: a buffer was written after deregMr");
	return elapsed;
}

static _Noreturn void give_up(struct ry_side *side)
{
	side->has_failed = true;
	if (side->is_initialised && !side->is_closing)
		close_plugin(side);
	exit(EXIT_FAILURE);
}

void ry_side_fail(struct ry_side *side, const char *format, ...)
{
	struct ry_frame failed = { .kind = RY_FRAME_FAILED, .error = "" };
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(failed.error, sizeof(failed.error), format, arguments);
	va_end(arguments);
	if (side->setup.coordinator_is_remote)
		RY_WARN("%s", failed.error);
	ry_side_tell(side, &failed);
	/* Closing at once would fail our peer too, and its error might arrive first. */
	ry_socket_wait(side->setup.link, POLLIN, ry_now() + RY_DRIVER_GRACE);
	give_up(side);
}

void ry_side_check(struct ry_side *side, ry_nccl_result result, const char *call)
{
	if (result == RY_NCCL_SUCCESS || side->has_failed)
		return;
	const char *warning = first_warning;
	ry_side_fail(side, "%s failed with %s%s%s", call, ry_net_result_name(result),
		     warning ? ": " : "", warning ? warning : "");
}

void ry_side_tell(struct ry_side *side, const struct ry_frame *frame)
{
	if (ry_frame_send(side->setup.link, frame,
			  ry_now() + RY_DRIVER_GRACE + side->workload.timeout))
		give_up(side);
}

void ry_side_keepalive(struct ry_side *side, uint64_t last_progress, const char *awaited)
{
	static const struct ry_frame busy = { .kind = RY_FRAME_BUSY };
	uint64_t now = ry_now(), timeout = side->workload.timeout;
	if (now - last_progress > timeout)
		ry_side_fail(side, "waited %s for %s (see --%stimeout)",
			     ry_say_duration(timeout).text, awaited,
			     side->setup.only_rail ? "rail-" : "");
	if (side->setup.only_rail && now - last_progress > WAIT_BEFORE_NAPS)
		ry_sleep(NAP);
	if (now - side->last_keepalive < KEEPALIVE_INTERVAL)
		return;
	side->last_keepalive = now;
	/* No order comes while we work, so anything to read is the end of the link. */
	if (ry_socket_wait(side->setup.link, POLLIN, now) == 0)
		give_up(side);
	ry_side_tell(side, &busy);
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
	char text[RY_NET_ERROR_BYTES];
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	ry_make_printable(text);
	if (!keeps_first_warning || shows_all)
		(void)fprintf(stderr, "%s\n", text);
	if (keeps_first_warning && level == RY_LOG_WARN && !first_warning)
		first_warning = ry_format("%s", text);
}

static void open_plugin(struct ry_side *side, const struct ry_workload *workload,
			struct ry_identity *identity)
{
	struct ry_side_setup *setup = &side->setup;
	struct ry_words objection = ry_workload_objection(workload, setup->drivers_on_host);
	if (*objection.text)
		ry_side_fail(side, "%s", objection.text);
	side->workload = *workload;
	*identity = (struct ry_identity){ 0 };
	if (setup->only_rail) {
		keeps_first_warning = true;
		setup->devices = "0";
		/* One rail cannot meet a requirement for several. */
		if (setenv("RAILYARD_RAILS", ry_say("=%s", setup->only_rail).text, 1) ||
		    unsetenv("RAILYARD_REQUIRE"))
			ry_side_fail(side, "out of memory");
	}
	if (workload->uses_gpu && setup->plugin)
		ry_side_start_gpu(side);
	struct ry_net_plugin *plugin = &side->plugin;
	char error[RY_NET_ERROR_BYTES];
	if (!setup->plugin)
		ry_plain_tcp_load(plugin, setup->remote_link);
	else if (ry_net_load(plugin, setup->plugin, (int)workload->abi, error))
		ry_side_fail(side, "%s", error);
	ry_net_show_warnings();
	ry_side_check(side, ry_net_init(plugin, &side->context, COMMUNICATOR_ID, log_for_plugin),
		      "init");
	side->is_initialised = true;
	side->forward = ry_zeroed(workload->comms + workload->idle_comms, sizeof(*side->forward));
	RY_PRINT(identity->name, "%s", plugin->table.name ? plugin->table.name : "unnamed");
	identity->abi = (uint64_t)plugin->abi;
	if (setup->plugin)
		ry_side_choose_device(side, setup->devices ? setup->devices : workload->devices,
				      identity->device);
}

static void open_listeners(struct ry_side *side, struct ry_handles *handles)
{
	if (side->listener_count)
		ry_side_fail(side, "told to listen twice in a row");
	for (size_t i = 0; i < handles->count; side->listener_count = ++i) {
		ry_nccl_result result = ry_net_listen(&side->plugin, side->context, side->device,
						      handles->handles[i], &side->listeners[i]);
		ry_side_check(side, result, "listen");
	}
}

/* Connects to the handle, or with none accepts on the listener. NULL until the comm is up. */
static void *poll_comm(struct ry_side *side, size_t index, struct ry_handles *handles)
{
	const struct ry_net_plugin *plugin = &side->plugin;
	void *comm = NULL;
	ry_nccl_result result = handles ? ry_net_connect(plugin, side->context, side->device,
							 handles->handles[index], &comm)
					: ry_net_accept(plugin, side->listeners[index], &comm);
	ry_side_check(side, result, handles ? "connect" : "accept");
	if (comm && !handles)
		close_listener(side, index);
	return comm;
}

static size_t forward_comms_due(const struct ry_side *side)
{
	return side->workload.comms + side->workload.idle_comms - side->forward_count;
}

/* The sender connects the forward comms, and the receiver the one back. */
static void add_comms(struct ry_side *side, size_t count, struct ry_handles *handles)
{
	bool is_back = side->setup.is_sender == !handles;
	if (count > (is_back ? !side->back.handle : forward_comms_due(side)))
		ry_side_fail(side, "told to make more comms than were announced");
	struct ry_bench_comm *comms = is_back ? &side->back : &side->forward[side->forward_count];
	side->forward_count += is_back ? 0 : count;

	uint64_t last_progress = ry_now();
	for (size_t pending = count; pending;) {
		size_t before = pending;
		for (size_t i = 0; i < count; i++)
			if (!comms[i].handle && (comms[i].handle = poll_comm(side, i, handles)))
				pending--;
		if (pending < before)
			last_progress = ry_now();
		else
			sched_yield();
		ry_side_keepalive(side, last_progress, "a comm to connect");
	}
}

static void give_buffer(struct ry_side *side, struct ry_bench_comm *comm, size_t slots)
{
	size_t bytes = slots * ry_slot_bytes(side->workload.largest_message);
	uint8_t *buffer =
		mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (buffer == MAP_FAILED)
		ry_side_fail(side, "cannot allocate a buffer of %zu bytes: %m", bytes);

	/* Untouched pages would all be the kernel's one page of zeros, always in the cache. */
	for (size_t at = 0; at < bytes; at += TOUCH_BYTES) {
		memset(buffer + at, 1, ry_min(bytes - at, TOUCH_BYTES));
		ry_side_keepalive(side, ry_now(), "memory");
	}
	if (side->plugin.abi < 8 && bytes > INT_MAX)
		ry_side_fail(side, "ABI v%d cannot register %zu bytes; lower --depth",
			     side->plugin.abi, bytes);
	if (side->workload.uses_gpu && side->setup.plugin)
		ry_side_register_on_gpu(side, comm, bytes);
	else
		ry_side_check(side,
			      ry_net_reg_mr(&side->plugin, comm->handle, buffer, bytes,
					    RY_NCCL_PTR_HOST, &comm->region),
			      "regMr");
	comm->buffer = buffer;
	comm->bytes = bytes;
}

static void register_buffers(struct ry_side *side)
{
	if (side->back.buffer || forward_comms_due(side) || !side->back.handle)
		ry_side_fail(side, "told to register buffers out of turn");
	for (size_t i = 0; i < side->workload.comms; i++)
		give_buffer(side, &side->forward[i], side->workload.depth);
	give_buffer(side, &side->back, ry_slots_back(&side->workload));
}

/* Unlike sysfs, this file always shows our own network namespace. */
static void read_traffic(const char *interface, struct ry_usage *usage)
{
	FILE *file = fopen("/proc/self/net/dev", "re");
	if (!file)
		return;
	size_t length = strcspn(interface, ":"); /* An alias has no counters of its own. */
	for (char line[512]; fgets(line, sizeof(line), file);) {
		char *at = line + strspn(line, " ");
		if (strncmp(at, interface, length) != 0 || at[length] != ':')
			continue;
		usage->received_bytes = strtoull(at + length + 1, &at, 10);
		for (int field = 0; field < FIELDS_EACH_WAY; field++)
			usage->sent_bytes = strtoull(at, &at, 10);
	}
	(void)fclose(file);
}

/* What /proc does not tell is 0. */
static void read_usage(const char *interface, struct ry_usage *usage)
{
	usage->cpu_time_before = ry_cpu_time(CLOCK_PROCESS_CPUTIME_ID);
	char line[256];
	ry_read_line(line, sizeof(line), "/proc/self/statm");
	usage->resident_bytes =
		strtoull(line + strcspn(line, " "), NULL, 10) * (uint64_t)getpagesize();
	usage->descriptors = ry_count_paths("/proc/self/fd/*");
	usage->threads = ry_count_paths("/proc/self/task/*");
	if (interface)
		read_traffic(interface, usage);
	usage->cpu_time_after = ry_cpu_time(CLOCK_PROCESS_CPUTIME_ID);
}

static void carry_out(struct ry_side *side, struct ry_frame *order)
{
	if (side->is_initialised == (order->kind == RY_FRAME_OPEN))
		ry_side_fail(side, "got an order out of turn");
	switch (order->kind) {
	case RY_FRAME_OPEN:
		open_plugin(side, &order->workload, &order->identity);
		break;
	case RY_FRAME_LISTEN:
		open_listeners(side, &order->handles);
		break;
	case RY_FRAME_CONNECT:
		add_comms(side, order->handles.count, &order->handles);
		break;
	case RY_FRAME_ACCEPT:
		add_comms(side, side->listener_count, NULL);
		side->listener_count = 0;
		break;
	case RY_FRAME_REGISTER:
		register_buffers(side);
		break;
	case RY_FRAME_USAGE:
		read_usage(side->setup.only_rail, &order->usage);
		break;
	case RY_FRAME_PASS:
		ry_side_run(side, &order->pass);
		if (side->is_aborting)
			order->pass.elapsed = abort_plugin(side);
		break;
	case RY_FRAME_CLOSE:
		close_plugin(side);
		break;
	default:
		ry_side_fail(side, "got an answer in place of an order");
	}
}

pid_t ry_driver_start(const struct ry_side_setup *setup)
{
	pid_t driver = ry_fork_helper();
	if (driver)
		return driver;
	static struct ry_side side; /* What it holds stays until the process ends. */
	side.setup = *setup;
	while (!side.is_closing) {
		struct ry_frame order;
		if (ry_frame_receive(setup->link, &order, RY_NO_DEADLINE))
			give_up(&side);
		side.last_keepalive = ry_now();
		carry_out(&side, &order);
		ry_side_tell(&side, &order);
	}
	exit(EXIT_SUCCESS);
}
