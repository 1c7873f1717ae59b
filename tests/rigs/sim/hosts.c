/* Draws a world and its hosts, reads their logs, and runs their progress threads. */
#include "rigs/sim/hosts.h"

#include "base/log.h"
#include "base/numbers.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The progress thread's. */
#define ALERT_PERIOD (2 * RY_MS)
#define IDLE_PERIOD (20 * RY_MS)

/* So many of the longest addresses fit a handle. */
#define RAILS_IN_ANY_HANDLE 3

struct sim_host *sim_hosts[SIM_MAX_HOSTS];
unsigned sim_host_count;
struct ry_traits sim_traits;
struct sim_host *sim_caller;
static bool showing_logs;

static const struct sim_rail *rail_named(const char *name)
{
	char *end;
	const struct sim_host *host = sim_hosts[strtoul(name + strlen("host"), &end, 10)];
	return &host->rails[strtoul(end + strlen("-rail"), NULL, 10)];
}

/* Nothing but a fault may have a path called down. The line names both of its ends. */
static void require_fault(const char *line)
{
	const struct sim_rail *ours = rail_named(strstr(line, "rail host") + strlen("rail "));
	const struct sim_rail *theirs = rail_named(strstr(line, ", host") + strlen(", "));
	if (!ours->has_failed && !theirs->has_failed && !sim_net.write_error && !sim_net.breakage &&
	    !sim_net.hostile)
		sim_fail("host%u calls a healthy path down: %s", sim_caller->index, line);
}

static void read_log(int level, unsigned long subsystems, const char *file, int line,
		     const char *format, ...)
{
	(void)subsystems, (void)file, (void)line;
	struct sim_host *host = sim_caller;
	char text[sizeof(host->last_warning)];
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (showing_logs)
		sim_say("host%u %s %s", host->index, level == RY_LOG_WARN ? "WARN" : "INFO", text);
	if (strstr(text, ") is down"))
		require_fault(text);
	if (level != RY_LOG_WARN) {
		host->rails_back += strstr(text, " is back") != NULL;
		host->resumptions += strstr(text, "after its pause") != NULL;
		host->replacements += strstr(text, "replaced the control endpoint") != NULL;
		return;
	}
	host->warnings++;
	host->rails_down += strstr(text, ") is down") != NULL;
	host->rails_useless += strstr(text, " reaches no rail") != NULL;
	host->pauses += strstr(text, "taken to be paused") != NULL;
	memcpy(host->last_warning, text, sizeof(text));
}

void sim_allow_any_access(const void *start, size_t length, bool receiving)
{
	(void)start, (void)length, (void)receiving;
}

static void begin_world(uint64_t seed)
{
	sim_reset(seed);
	showing_logs = sim.tracing || getenv("TEST_SEED");
	ry_log_use(read_log);
	sim_net =
		(struct sim_network){ .address_length = 16, .check_access = sim_allow_any_access };
	sim_traits = (struct ry_traits){ .immediate = true,
					 .write_lengths = true,
					 .local_mr = true,
					 .virtual_addresses = true,
					 .max_inject = 128,
					 .max_send = SIZE_MAX,
					 .max_write = SIZE_MAX,
					 .max_receives = 1024,
					 .max_endpoints = 100 };
}

void sim_make_plain_world(void)
{
	begin_world(0);
	sim_traits.nic_acknowledges = true;
}

static unsigned sometimes(unsigned per_thousand)
{
	return sim_chance(500) ? sim_below(per_thousand) : 0;
}

void sim_make_world(uint64_t seed)
{
	begin_world(seed);
	sim_net.longest_delay = sim_below(2 * RY_MS);
	sim_net.refusal = sometimes(400);
	sim_net.tcp = sim_chance(400);
	sim_net.silent_when_closed = !sim_net.tcp && sim_chance(500);
	sim_net.retry_limit = sim_net.tcp || sim_chance(500) ? 0 : sim_below(4 * RY_SECOND);
	sim_net.between_networks = sim_below(SIM_BARRIERS);
	sim_net.strangers_refuse = sim_chance(200);
	sim_net.addresses_recur = sim_chance(300);
	sim_net.provider_keys = sim_chance(500);
	sim_net.address_length = 8 << sim_below(3);
	sim_traits.sockets = sim_net.tcp;
	sim_traits.software = sim_net.tcp || sim_chance(200);
	sim_traits.nic_acknowledges = !sim_traits.software && sim_chance(800);
	sim_net.acks_need_receives = sim_traits.nic_acknowledges && sim_chance(500);
	sim_traits.gpu_memory = sim_chance(400);
	sim_traits.self_read = sim_traits.gpu_memory && sim_chance(800);
	sim_traits.resolves_writers = sim_chance(300);
	sim_traits.immediate = sim_chance(800);
	sim_traits.write_lengths = sim_chance(800);
	sim_traits.trailers = sim_chance(200);
	sim_traits.local_mr = sim_chance(500);
	sim_traits.virtual_addresses = sim_chance(500);
	sim_traits.max_inject = sim_chance(500) ? 128 : 16;
	sim_traits.max_send = sim_chance(500) ? 8192 : SIZE_MAX;
	sim_traits.max_write = sim_chance(200) ? 1100 : SIZE_MAX;
	sim_traits.max_receives = sim_between(2, 17);
	sim_net.lane_depth = !sim_traits.software && seed % 3 == 0 ? 2 + seed / 3 % 16 : 0;
	/* A short queue fills for good unless the NIC gives up on lost packets. */
	bool gives_up = !sim_traits.software && sim_net.retry_limit && !sim_net.silent_when_closed;
	sim_net.control_depth = gives_up && seed % 2 ? 32 + seed / 2 % 32 : 0;
}

void sim_add_storm(void)
{
	sim_net.loss = sometimes(30);
	sim_net.duplication = sometimes(100);
	sim_net.garbage = sometimes(50);
	sim_net.breakage = sim_traits.max_write == SIZE_MAX ? sometimes(8) : 0;
	/* A chunk starts again after any reset, so one of many pieces needs long enough without. */
	sim_net.write_error = sometimes(sim_traits.max_write == SIZE_MAX ? 40 : 4);
}

struct sim_host *sim_add_host(unsigned rails)
{
	SIM_REQUIRE(sim_host_count < SIM_MAX_HOSTS);
	struct sim_host *host = sim_new(sizeof(*host));
	host->index = sim_host_count;
	sim_hosts[sim_host_count++] = host;
	struct ry_engine_config *config = &host->config;
	config->rail_count = rails;
	config->process = &host->process;
	config->process_ranks = 1;
	config->host.boot_id = config->host.pid = 1000 + host->index;
	(void)snprintf(config->host.name, sizeof(config->host.name), "host%u", host->index);
	ry_settings_default(&config->settings);
	config->settings.workers = 0;
	for (unsigned i = 0; i < rails; i++) {
		struct sim_rail *rail = &host->rails[i];
		rail->nic = (struct ry_nic){
			.provider = "sim", .speed_mbps = 1000, .numa_node = -1, .traits = sim_traits
		};
		(void)snprintf(rail->nic.name, sizeof(rail->nic.name), "host%u-rail%u", host->index,
			       i);
		rail->host = host;
		rail->port = rail;
		rail->index = i;
		rail->network = 1;
		ry_list_init(&rail->endpoints);
		config->nics[i] = &rail->nic;
	}
	return host;
}

struct sim_host *sim_add_random_host(unsigned rails)
{
	static const uint64_t eager_limits[] = { 0, 100, 1024, 4096, RY_AUTO };
	struct sim_host *host = sim_add_host(rails);
	struct ry_settings *settings = &host->config.settings;
	settings->lanes = sim_chance(500) ? 1 : sim_between(2, 3);
	settings->chunk = 1024 << sim_below(3);
	settings->eager = eager_limits[sim_below(5)];
	settings->batch = sim_below(2);
	settings->bulk = sim_chance(100) ? RY_BULK_NOTICE : RY_AUTO;
	host->lacks_threads = sim_chance(100);
	bool trailers = sim_traits.trailers && sim_chance(800);
	for (unsigned i = 0; i < rails; i++)
		host->rails[i].nic.traits.trailers = trailers;
	return host;
}

void sim_draw_slow_calls(uint64_t longest)
{
	for (unsigned i = 0; i < sim_host_count; i++)
		if (sim_chance(300))
			sim_hosts[i]->slow_calls =
				sim_below(sim_chance(800) ? longest / 10 : longest);
}

/* Each rail gets a network of its own, in an order of the host's own. */
static void wire_by_subnets(struct sim_host *host, unsigned shared, bool known)
{
	unsigned count = host->config.rail_count - host->config.standbys;
	bool shuffled = sim_chance(700);
	for (unsigned i = 0; i < host->config.rail_count; i++) {
		unsigned other = shuffled && i < count ? sim_below(i + 1) : i;
		host->rails[i].network = host->rails[other].network;
		host->rails[other].network = i + 1;
	}
	for (struct sim_rail *rail = host->rails; rail < host->rails + host->config.rail_count;
	     rail++) {
		rail->subnet = known ? rail->network : 0;
		if (rail->network <= shared || !sim_chance(200))
			continue;
		/* It reaches nothing, though like a container bridge it may look as if it did. */
		rail->network = 100 + host->index * RY_MAX_RAILS + rail->index;
		if (known && sim_chance(500))
			rail->subnet = rail->network;
	}
	if (host->config.rail_count > RAILS_IN_ANY_HANDLE)
		sim_net.address_length = 8;
}

void sim_wire_at_random(unsigned shared)
{
	bool apart = sim_chance(500), known = sim_chance(500), routed = sim_chance(500);
	for (unsigned i = 0; i < sim_host_count; i++) {
		struct sim_host *host = sim_hosts[i];
		for (unsigned rail = 0; known && rail < host->config.rail_count; rail++)
			host->rails[rail].subnet = routed ? rail + 1 : 1;
		if (apart)
			wire_by_subnets(host, shared, known);
	}
}

struct sim_rail *sim_vital_rail(struct sim_host *host)
{
	struct sim_rail *rail = host->rails;
	while (rail->network != 1)
		rail++;
	return rail;
}

struct sim_outage sim_random_outage(void)
{
	unsigned directions = sim_chance(500) ? 3 : sim_between(1, 2);
	struct sim_outage outage = { .outbound = directions & 1, .inbound = directions & 2 };
	outage.barrier = sim_below(SIM_BARRIERS);
	bool nic_is_dead = directions == 3 && outage.barrier >= SIM_ERRORS;
	outage.blocks_opening = nic_is_dead && sim_chance(500);
	outage.blocks_self_reads = nic_is_dead && sim_chance(500);
	return outage;
}

struct progress_thread {
	struct sim_event event;
	struct sim_host *host;
};

static void visit_engine(void *event)
{
	struct progress_thread *thread = event;
	struct sim_host *host = thread->host, *interrupted = sim_caller;
	if (!host->engine) {
		free(thread);
		return;
	}
	sim_caller = host;
	bool alert = host->state == SIM_RUNNING && ry_engine_visit(host->engine);
	sim_caller = interrupted;
	uint64_t nap = host->longest_nap ? sim_below(host->longest_nap) : 0;
	sim_schedule(&thread->event, sim.now + nap + (alert ? ALERT_PERIOD : IDLE_PERIOD),
		     visit_engine);
}

static void trace_host(const struct sim_host *host)
{
	const struct ry_engine_config *config = &host->config;
	sim_say("host%u: %s, lanes %" PRId64 ", eager %" PRId64 ", timeout %" PRIu64
		" s, %u standbys",
		host->index, sim_net.tcp ? "tcp" : "no tcp", (int64_t)config->settings.lanes,
		(int64_t)config->settings.eager, config->settings.peer_timeout, config->standbys);
	for (const struct sim_rail *rail = host->rails; rail < host->rails + config->rail_count;
	     rail++)
		sim_say("%s: network %u, subnet %u", rail->nic.name, rail->network, rail->subnet);
}

int sim_start_engine(struct sim_host *host)
{
	if (sim.tracing)
		trace_host(host);
	sim_caller = host;
	int error = ry_engine_open(&host->config, &host->engine);
	if (error)
		return error;
	struct progress_thread *thread = sim_new(sizeof(*thread));
	thread->host = host;
	sim_schedule(&thread->event, sim.now + sim_below(ALERT_PERIOD), visit_engine);
	return 0;
}

void sim_start_engines(void)
{
	for (unsigned i = 0; i < sim_host_count; i++)
		if (!sim_hosts[i]->engine && sim_start_engine(sim_hosts[i]))
			sim_fail("host%u does not start: %s", i, sim_hosts[i]->last_warning);
}

static void end_engine(struct sim_host *host, bool orderly)
{
	struct ry_engine *engine = host->engine;
	struct ry_counters counters;
	SIM_TRACE("host%u %s", host->index, orderly ? "leaves" : "is KILLED");
	host->engine = NULL;
	sim_caller = host;
	if (orderly)
		ry_engine_leave(engine, sim.now);
	ry_engine_counters(engine, &counters);
	sim_totals.resets += counters.resets;
	sim_totals.retries += counters.retries;
	sim_totals.resent_packets += counters.resent_packets;
	sim_totals.dropped_packets += counters.dropped_packets;
	sim_totals.failovers += host->rails_down;
	sim_totals.returns += host->rails_back;
	sim_totals.pauses += host->pauses;
	sim_totals.replacements += host->replacements;
	ry_engine_close(engine);
}

void sim_close_engine(struct sim_host *host)
{
	end_engine(host, true);
}

void sim_kill_engine(struct sim_host *host)
{
	host->state = SIM_KILLED;
	end_engine(host, false);
}

void sim_end_world(void)
{
	for (unsigned i = 0; i < sim_host_count; i++)
		if (sim_hosts[i]->engine)
			sim_close_engine(sim_hosts[i]);
	SIM_REQUIRE(sim_tasks_are_done());
	sim_network_end();
	sim_agenda_clear();
	SIM_REQUIRE(sim.mappings == 0 && sim_slabs_out() == 0);
	while (sim_host_count)
		free(sim_hosts[--sim_host_count]);
	sim_totals.milliseconds += (sim.now - RY_SECOND) / RY_MS;
}
