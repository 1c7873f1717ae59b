/* The real engine, on a simulated network. TEST_SEED replays one run; TEST_SEEDS sets how many. */
#include "rigs/sim/stories.h"
#include "rigs/sim/world.h"
#include "rigs/support/suite.h"

#include <stdlib.h>

static uint64_t first_seed = 1, seed_count = 2000;

START_TEST(the_story_keeps_its_promise)
{
	unsigned told = 0;
	uint64_t first = first_seed + (seed_count > 1 ? sim_stories[_i].first_seed : 0);
	/* The one-sided stories are few, and share all their seeds. */
	uint64_t count = first == first_seed ? seed_count : seed_count / 4 + 1;
	for (uint64_t seed = first; seed < first + count; seed++) {
		if (sim_story_of(seed) == &sim_stories[_i]) {
			sim_tell(seed);
			told++;
		}
	}
	RY_SKIP_UNLESS(told, "none of the seeds tells this story");
	ck_assert(told < 10 || sim_totals.messages);
}
END_TEST

int main(void)
{
	const char *seed = getenv("TEST_SEED"), *seeds = getenv("TEST_SEEDS");
	if (seed) {
		first_seed = strtoull(seed, NULL, 0);
		seed_count = 1;
	}
	if (seeds)
		seed_count = strtoull(seeds, NULL, 0);
	Suite *suite = suite_create("simulation");
	for (int i = 0; i < sim_story_count; i++) {
		TCase *story = tcase_create(sim_stories[i].name);
		tcase_set_timeout(story, 0);
		tcase_add_loop_test(story, the_story_keeps_its_promise, i, i + 1);
		suite_add_tcase(suite, story);
	}
	return ry_run_suite(suite);
}
