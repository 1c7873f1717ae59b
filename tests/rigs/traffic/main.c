/* Seeded random traffic through the built library, with every byte checked.
 *
 *   traffic [SCENARIO...]
 *
 * TEST_SEED replays a run's messages, though not its timing. TEST_SCALE multiplies their number
 * (0.1, 20). TEST_PEER_SETTING=NAME=VALUE sets a variable in the second process alone, and TEST_GPU
 * puts buffers on a GPU (rig/gpu.h). The rest of the environment, such as FI_PROVIDER, reaches the
 * plugin untouched. */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "rigs/plugin/log.h"
#include "rigs/plugin/payload.h"
#include "rigs/plugin/peer.h"
#include "rigs/traffic/scenario.h"

#define EVERY_THRESHOLD 0
#define NO_MORE_RUNS 0

static const struct ry_scenario scenarios[] = {
	{ "sizes_at_every_threshold", RY_STYLE_THRESHOLDS, RY_TWO_PROCESSES, 1, 1,
	  EVERY_THRESHOLD },
	{ "mixed_in_one_thread", RY_STYLE_MIXED, RY_ONE_THREAD, 1, 1, 1000 },
	{ "mixed_in_one_process", RY_STYLE_MIXED, RY_ONE_PROCESS, 1, 1, 1000 },
	{ "mixed_in_two_processes", RY_STYLE_MIXED, RY_TWO_PROCESSES, 1, 1, 1000 },
	{ "every_request_in_flight", RY_STYLE_FULL, RY_TWO_PROCESSES, 1, 1, 2000 },
	{ "one_tag_far_ahead", RY_STYLE_RUNAWAY, RY_TWO_PROCESSES, 1, 1, 4000 },
	{ "communicators_in_one_process", RY_STYLE_MIXED, RY_ONE_PROCESS, 2, 2, 300 },
	{ "communicators_in_two_processes", RY_STYLE_MIXED, RY_TWO_PROCESSES, 3, 4, 150 },
	{ "long_run_on_one_comm", RY_STYLE_TINY, RY_TWO_PROCESSES, 1, 1, 70000 },
};

static struct ry_run *shared_run;

static void follow(int line, int variant)
{
	(void)variant;
	char *setting = getenv("TEST_PEER_SETTING");
	RY_EXPECT(!setting || (strchr(setting, '=') && !putenv(setting)),
		  "TEST_PEER_SETTING must be NAME=VALUE");
	ry_load(RY_NET_ABI_NEWEST);
	for (ry_meet(line); shared_run->scenario.communicators != NO_MORE_RUNS; ry_meet(line)) {
		ry_play(shared_run, 1);
		/* A run may take long without us. The other process notices its own stalls. */
		(void)poll(&(struct pollfd){ .fd = line, .events = POLLIN }, 1, -1);
		ry_meet(line);
	}
}

static double read_scale(void)
{
	const char *text = getenv("TEST_SCALE");
	if (!text || !*text)
		return 1;
	char *end = NULL;
	double scale = strtod(text, &end);
	RY_EXPECT(!*end && scale > 0 && scale <= 1e6, "TEST_SCALE must be above 0, up to 1000000");
	return scale;
}

static const struct ry_scenario *scenario_named(const char *name)
{
	for (int i = 0; i < RY_COUNT(scenarios); i++)
		if (strcmp(name, scenarios[i].name) == 0)
			return &scenarios[i];
	for (int i = 0; i < RY_COUNT(scenarios); i++)
		(void)fprintf(stderr, "%s\n", scenarios[i].name);
	RY_FAIL("no such scenario; the ones above exist");
}

int main(int argc, char **argv)
{
	uint64_t seed = ry_test_seed();
	double scale = read_scale();
	int thresholds = ry_list_thresholds();
	(void)printf("# TEST_SEED=%" PRIu64 " TEST_SCALE=%g\n", seed, scale);

	shared_run = mmap(NULL, sizeof(*shared_run), PROT_READ | PROT_WRITE,
			  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	RY_EXPECT(shared_run != MAP_FAILED, "cannot map shared memory");
	struct ry_process peer = ry_process_start(follow, 0);
	ry_load(RY_NET_ABI_NEWEST);

	for (int i = 0; i < (argc > 1 ? argc - 1 : RY_COUNT(scenarios)); i++) {
		struct ry_scenario scenario =
			argc > 1 ? *scenario_named(argv[i + 1]) : scenarios[i];
		/* However short the run, it leaves out no threshold. */
		scenario.messages = scenario.messages == EVERY_THRESHOLD
					    ? thresholds * (1 + (long)scale)
					    : 1 + (long)((double)scenario.messages * scale);
		*shared_run = (struct ry_run){ .scenario = scenario, .seed = seed };
		double start = ry_seconds();
		ry_meet(peer.line);
		ry_play(shared_run, 0);
		ry_meet(peer.line);
		(void)printf("ok - %s (%.2f s)\n", scenario.name, ry_seconds() - start);
		(void)fflush(stdout);
		ry_logged_clear();
	}
	shared_run->scenario.communicators = NO_MORE_RUNS;
	ry_meet(peer.line);
	ry_process_join(peer);
	return EXIT_SUCCESS;
}
