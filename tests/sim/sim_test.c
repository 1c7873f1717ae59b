/* The real engine, on a simulated network. TEST_SEED replays one run; TEST_SEEDS sets how many. */
#include "base/log.h"
#include "base/system.h"
#include "sim/flow.h"
#include "sim/world.h"
#include "support/suite.h"

#include <errno.h>
#include <stdlib.h>

#define MAX_ENGINES 3
#define MAX_FLOWS 5
#define GIVE_UP_AFTER (600 * RY_SECOND)

static struct ry_nic nic;
static struct ry_engine *engines[MAX_ENGINES];
static struct sim_flow flows[MAX_FLOWS];
static unsigned engine_count, flow_count;
static uint64_t next_visit;
static struct ry_counters totals;

static void stay_quiet(int level, unsigned long subsystems, const char *file, int line,
		       const char *format, ...)
{
	(void)level, (void)subsystems, (void)file, (void)line, (void)format;
}

static void check_access(const void *start, size_t length, bool receiving)
{
	for (unsigned i = 0; i < flow_count; i++)
		if (sim_flow_check_access(&flows[i], start, length, receiving))
			return;
	sim_fail("an access outside every buffer");
}

static void keep_house(void)
{
	if (sim.now < next_visit)
		return;
	next_visit = sim.now + 2 * RY_MS;
	for (unsigned i = 0; i < engine_count; i++)
		if (engines[i])
			ry_engine_attend(engines[i]);
}

static unsigned sometimes(unsigned per_thousand)
{
	return sim_chance(500) ? sim_below(per_thousand) : 0;
}

static void make_world(uint64_t seed, bool stormy)
{
	sim_reset(seed);
	ry_log_use(getenv("TEST_SEED") ? NULL : stay_quiet);
	sim.check_access = check_access;
	sim.while_sleeping = keep_house;
	next_visit = engine_count = flow_count = 0;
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
	nic = (struct ry_nic){ .name = "sim", .provider = "sim", .speed_mbps = 1000 };
	sim.has_gpu = sim_chance(400);
	sim.may_flush = sim.has_gpu && sim_chance(800);
	nic.traits = (struct ry_traits){
		.gpu_memory = sim.has_gpu,
		.self_read = sim.may_flush,
		.resolves_writers = sim_chance(300),
		.software = sim_chance(500),
		.immediate = sim_chance(800),
		.local_mr = sim_chance(500),
		.virtual_addresses = sim_chance(500),
		.max_inject = sim_chance(500) ? 128 : 16,
		.max_send = sim_chance(500) ? 8192 : SIZE_MAX,
		.max_write = SIZE_MAX,
		.max_receives = 2 + sim_below(16),
		.max_endpoints = 100,
	};
}

/* The ends of a connection need not agree on any of this. */
static int add_engine(void)
{
	static const uint64_t eager_limits[] = { 0, 100, 1024, 4096, RY_AUTO };
	struct ry_engine_config config = { .rail_count = 1 + sim_below(2) * sim_below(RY_MAX_RAILS),
					   .process_ranks = 1 };
	for (unsigned i = 0; i < config.rail_count; i++)
		config.nics[i] = &nic;
	ry_settings_default(&config.settings);
	config.settings.workers = 0;
	config.settings.lanes = 1 + sim_below(3);
	config.settings.chunk = 4096;
	config.settings.eager = eager_limits[sim_below(5)];
	config.settings.batch = sim_below(2);
	config.settings.bulk = sim_chance(100) ? RY_BULK_NOTICE : RY_AUTO;
	int error = ry_engine_open(&config, &engines[engine_count]);
	engine_count += !error;
	return error;
}

static void add_flow(unsigned messages, size_t largest)
{
	struct ry_engine *from = engines[sim_below(engine_count)];
	struct ry_engine *to = engines[sim_below(engine_count)];
	sim_flow_start(&flows[flow_count++], from, to, messages, largest);
}

static void add_random_traffic(void)
{
	for (uint64_t count = 1 + sim_below(MAX_ENGINES); count; count--)
		SIM_REQUIRE(!add_engine());
	for (uint64_t count = 1 + sim_below(MAX_FLOWS); count; count--) {
		if (sim_chance(50))
			add_flow(1300, 600);
		else
			add_flow(1 + sim_below(120), sim_chance(100) ? 66000 : 14000);
	}
}

static bool engine_needed(const struct ry_engine *engine)
{
	for (const struct sim_flow *flow = flows; flow < flows + flow_count; flow++)
		if ((flow->sender.engine == engine && !flow->sender.over) ||
		    (flow->receiver.engine == engine && !flow->receiver.over))
			return true;
	return false;
}

static void close_engine(unsigned index)
{
	struct ry_engine *engine = engines[index];
	struct ry_counters counters;
	engines[index] = NULL;
	ry_engine_leave(engine, sim.now);
	ry_engine_counters(engine, &counters);
	totals.fences += counters.fences;
	totals.retries += counters.retries;
	totals.resent_packets += counters.resent_packets;
	totals.dropped_packets += counters.dropped_packets;
	ry_engine_close(engine);
}

/* Like a rank, an engine goes as soon as its own work is done, if `early_leavers` allows. */
static void run(bool early_leavers)
{
	for (bool busy = true; busy;) {
		SIM_REQUIRE(sim.now < GIVE_UP_AFTER);
		ry_sleep(sim_below(sim_chance(20) ? 20 * RY_MS : 500 * RY_US));
		for (struct sim_flow *flow = flows; flow < flows + flow_count; flow++) {
			sim_flow_step(flow);
			/* Nothing tells a listener that its connector has failed. */
			if (flow->sender.error && flow->listener)
				sim_flow_abort(flow, &flow->receiver);
		}
		busy = false;
		for (unsigned i = 0; i < engine_count; i++) {
			if (engines[i] && engine_needed(engines[i]))
				busy = true;
			else if (engines[i] && early_leavers)
				close_engine(i);
		}
	}
}

static void require_intact(const struct sim_flow *flow)
{
	SIM_REQUIRE(flow->sender.error == 0 && flow->receiver.error == 0);
	SIM_REQUIRE(flow->sender.finished == flow->count && flow->receiver.finished == flow->count);
}

static void end_world(void)
{
	ry_sleep(RY_SECOND); /* for the latest of late writes */
	for (unsigned i = 0; i < engine_count; i++)
		if (engines[i])
			close_engine(i);
	SIM_REQUIRE(sim_open_endpoints() == 0);
	sim_network_clear();
	for (unsigned i = 0; i < flow_count; i++)
		sim_flow_free(&flows[i]);
}

static uint64_t number_from(const char *variable, uint64_t fallback)
{
	const char *text = getenv(variable);
	return text ? strtoull(text, NULL, 0) : fallback;
}

static bool replaying(void)
{
	return getenv("TEST_SEED");
}

static void for_each_seed(void (*story)(uint64_t seed))
{
	uint64_t first = number_from("TEST_SEED", 1);
	uint64_t count = number_from("TEST_SEEDS", replaying() ? 1 : 200);
	totals = (struct ry_counters){ 0 };
	for (uint64_t seed = first; seed < first + count; seed++)
		story(seed);
}

static void tell_whole_traffic(uint64_t seed, bool stormy)
{
	make_world(seed, stormy);
	add_random_traffic();
	/* A linger is 2 s, which enough lost packets in a row can outlast. */
	run(!sim.weather.loss);
	for (unsigned i = 0; i < flow_count; i++)
		require_intact(&flows[i]);
	end_world();
}

static void calm_story(uint64_t seed)
{
	tell_whole_traffic(seed, false);
}

static void stormy_story(uint64_t seed)
{
	tell_whole_traffic(seed, true);
}

static void abort_story(uint64_t seed)
{
	make_world(seed, true);
	add_random_traffic();
	bool doomed[MAX_FLOWS] = { 0 };
	for (unsigned i = 0; i < flow_count; i++) {
		doomed[i] = sim_chance(500);
		if (doomed[i] && sim_chance(600))
			flows[i].sender.abort_after = 1 + sim_below(300);
		if (doomed[i] && sim_chance(600))
			flows[i].receiver.abort_after = 1 + sim_below(300);
	}
	run(false);
	for (unsigned i = 0; i < flow_count; i++) {
		if (!doomed[i])
			require_intact(&flows[i]);
		SIM_REQUIRE(!flows[i].sender.error || flows[i].sender.error == -EREMOTEIO);
		SIM_REQUIRE(!flows[i].receiver.error || flows[i].receiver.error == -EREMOTEIO);
	}
	end_world();
}

START_TEST(reordered_and_refused_traffic_arrives_without_any_repair)
{
	for_each_seed(calm_story);
	ck_assert_uint_eq(totals.retries, 0);
	ck_assert_uint_eq(totals.dropped_packets, 0);
}
END_TEST

START_TEST(lost_repeated_and_late_traffic_arrives_once_and_intact)
{
	for_each_seed(stormy_story);
	ck_assert(replaying() || (totals.fences && totals.retries && totals.resent_packets &&
				  totals.dropped_packets));
}
END_TEST

START_TEST(an_abort_frees_its_buffers_and_spares_the_other_comms)
{
	for_each_seed(abort_story);
	ck_assert(replaying() || totals.fences);
}
END_TEST

START_TEST(every_allocation_may_fail)
{
	long failures = 0;
	for (bool failed = true; failed; failures++) {
		make_world(_i, true);
		sim.allocations_until_failure = failures;
		int error = add_engine();
		if (!error)
			error = add_engine();
		for (int i = 0; i < 2 && !error; i++)
			add_flow(12, 14000);
		run(false);
		failed = sim.allocation_failed;
		for (unsigned i = 0; i < flow_count && !failed; i++)
			require_intact(&flows[i]);
		end_world();
	}
	ck_assert_int_gt(failures, 30);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("simulation");
	TCase *tests = tcase_create("stories");
	tcase_set_timeout(tests, getenv("TEST_SEEDS") ? 0 : 300);
	tcase_add_test(tests, reordered_and_refused_traffic_arrives_without_any_repair);
	tcase_add_test(tests, lost_repeated_and_late_traffic_arrives_once_and_intact);
	tcase_add_test(tests, an_abort_frees_its_buffers_and_spares_the_other_comms);
	tcase_add_loop_test(tests, every_allocation_may_fail, 1, 5);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
