#include "sim/job.h"

#include "base/log.h"
#include "base/system.h"

#include <stdlib.h>

#define GIVE_UP_AFTER (600 * RY_SECOND)

struct ry_nic sim_nic;
struct ry_engine *sim_engines[MAX_ENGINES];
struct sim_flow sim_flows[MAX_FLOWS];
unsigned sim_flow_count;
static unsigned engine_count;
const struct ry_engine *sim_stopped;
static uint64_t next_visit;
struct ry_counters sim_totals;

static void stay_quiet(int level, unsigned long subsystems, const char *file, int line,
		       const char *format, ...)
{
	(void)level, (void)subsystems, (void)file, (void)line, (void)format;
}

static void check_access(const void *start, size_t length, bool receiving)
{
	for (unsigned i = 0; i < sim_flow_count; i++)
		if (sim_flow_check_access(&sim_flows[i], start, length, receiving))
			return;
	sim_fail("an access outside every buffer");
}

static void keep_house(void)
{
	if (sim.now < next_visit)
		return;
	next_visit = sim.now + 2 * RY_MS;
	for (unsigned i = 0; i < engine_count; i++)
		if (sim_engines[i] && sim_engines[i] != sim_stopped)
			ry_engine_attend(sim_engines[i]);
}

static unsigned sometimes(unsigned per_thousand)
{
	return sim_chance(500) ? sim_below(per_thousand) : 0;
}

void sim_make_world(uint64_t seed, bool stormy)
{
	sim_reset(seed);
	ry_log_use(getenv("TEST_SEED") ? NULL : stay_quiet);
	sim.check_access = check_access;
	sim_stopped = NULL;
	sim.notice_chance = 100;
	sim.while_sleeping = keep_house;
	next_visit = engine_count = sim_flow_count = 0;
	sim.weather.longest_delay = sim_below(2 * RY_MS);
	sim.weather.refusal = sometimes(400);
	sim.weather.silent_when_closed = sim_chance(300);
	sim.weather.addresses_recur = sim_chance(300);
	sim.weather.provider_keys = sim_chance(500);
	if (stormy) {
		sim.weather.loss = sometimes(30);
		sim.weather.duplication = sometimes(100);
		sim.weather.garbage = sometimes(50);
		sim.weather.write_error = sometimes(40);
	}
	sim_nic = (struct ry_nic){ .name = "sim", .provider = "sim", .speed_mbps = 1000 };
	sim.has_gpu = sim_chance(400);
	sim.may_flush = sim.has_gpu && sim_chance(800);
	sim_nic.traits = (struct ry_traits){
		.gpu_memory = sim.has_gpu,
		.self_read = sim.may_flush,
		.resolves_writers = sim_chance(300),
		.software = sim_chance(500),
		.immediate = sim_chance(800),
		.local_mr = sim_chance(500),
		.virtual_addresses = sim_chance(500),
		.max_inject = sim_chance(500) ? 128 : 16,
		.max_send = sim_chance(500) ? 8192 : SIZE_MAX,
		.max_write = sim_chance(200) ? 4100 : SIZE_MAX,
		.max_receives = 2 + sim_below(16),
		.max_endpoints = 100,
	};
}

/* The ends of a connection need not agree on any of this. */
int sim_add_engine(void)
{
	static const uint64_t eager_limits[] = { 0, 100, 1024, 4096, RY_AUTO };
	struct ry_engine_config config = { .rail_count = 1 + sim_below(2) * sim_below(RY_MAX_RAILS),
					   .process_ranks = 1 };
	for (unsigned i = 0; i < config.rail_count; i++)
		config.nics[i] = &sim_nic;
	ry_settings_default(&config.settings);
	config.settings.workers = 0;
	config.settings.lanes = 1 + sim_below(3);
	config.settings.chunk = 4096;
	config.settings.eager = eager_limits[sim_below(5)];
	config.settings.batch = sim_below(2);
	config.settings.bulk = sim_chance(sim.notice_chance) ? RY_BULK_NOTICE : RY_AUTO;
	int error = ry_engine_open(&config, &sim_engines[engine_count]);
	engine_count += !error;
	return error;
}

void sim_add_flow(unsigned messages, size_t largest)
{
	struct ry_engine *from = sim_engines[sim_below(engine_count)];
	struct ry_engine *to = sim_engines[sim_below(engine_count)];
	sim_flow_start(&sim_flows[sim_flow_count++], from, to, messages, largest);
}

void sim_add_random_traffic(void)
{
	for (uint64_t count = 1 + sim_below(MAX_ENGINES); count; count--)
		SIM_REQUIRE(!sim_add_engine());
	for (uint64_t count = 1 + sim_below(MAX_FLOWS); count; count--) {
		if (sim_chance(50))
			sim_add_flow(1300, 600);
		else
			sim_add_flow(1 + sim_below(120), sim_chance(100) ? 66000 : 14000);
	}
}

static bool engine_needed(const struct ry_engine *engine)
{
	for (const struct sim_flow *flow = sim_flows; flow < sim_flows + sim_flow_count; flow++)
		if ((flow->sender.engine == engine && !flow->sender.over) ||
		    (flow->receiver.engine == engine && !flow->receiver.over))
			return true;
	return false;
}

void sim_close_engine(unsigned index)
{
	struct ry_engine *engine = sim_engines[index];
	struct ry_counters counters;
	sim_engines[index] = NULL;
	ry_engine_leave(engine, sim.now);
	ry_engine_counters(engine, &counters);
	sim_totals.fences += counters.fences;
	sim_totals.retries += counters.retries;
	sim_totals.resent_packets += counters.resent_packets;
	sim_totals.dropped_packets += counters.dropped_packets;
	ry_engine_close(engine);
}

/* Like a rank, an engine goes as soon as its own work is done, if `early_leavers` allows. */
void sim_run(bool early_leavers)
{
	for (bool busy = true; busy;) {
		SIM_REQUIRE(sim.now < GIVE_UP_AFTER);
		ry_sleep(sim_below(sim_chance(20) ? 20 * RY_MS : 500 * RY_US));
		for (struct sim_flow *flow = sim_flows; flow < sim_flows + sim_flow_count; flow++) {
			sim_flow_step(flow);
			/* Nothing tells a listener that its connector has failed. */
			if (flow->sender.error && flow->listener)
				sim_flow_abort(flow, &flow->receiver);
		}
		busy = false;
		for (unsigned i = 0; i < engine_count; i++) {
			if (sim_engines[i] && engine_needed(sim_engines[i]))
				busy = true;
			else if (sim_engines[i] && early_leavers)
				sim_close_engine(i);
		}
	}
}

void sim_require_intact(const struct sim_flow *flow)
{
	SIM_REQUIRE(flow->sender.error == 0 && flow->receiver.error == 0);
	SIM_REQUIRE(flow->sender.finished == flow->count && flow->receiver.finished == flow->count);
}

void sim_end_world(void)
{
	ry_sleep(RY_SECOND); /* for the latest of late writes */
	for (unsigned i = 0; i < engine_count; i++)
		if (sim_engines[i])
			sim_close_engine(i);
	SIM_REQUIRE(sim_open_endpoints() == 0);
	sim_network_clear();
	for (unsigned i = 0; i < sim_flow_count; i++)
		sim_flow_free(&sim_flows[i]);
}
