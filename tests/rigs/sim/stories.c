/* Picks the story of a seed, and runs it. */
#include "rigs/sim/stories.h"

#include "rigs/sim/job.h"

#define ROW(name, share, promise) { #name, promise, share, 0, sim_tell_##name },
#define ONE_SIDED_ROW(name, share, promise) \
	{ #name, promise, share, SIM_FIRST_ONE_SIDED, sim_tell_##name },

const struct sim_story sim_stories[] = { SIM_STORIES(ROW) SIM_ONE_SIDED_STORIES(ONE_SIDED_ROW) };
const int sim_story_count = sizeof(sim_stories) / sizeof(*sim_stories);

const struct sim_story *sim_story_of(uint64_t seed)
{
	uint64_t first_seed = seed < SIM_FIRST_ONE_SIDED ? 0 : SIM_FIRST_ONE_SIDED;
	unsigned shares = 0;
	const struct sim_story *story = NULL;
	for (int i = sim_story_count; i--;) {
		if (sim_stories[i].first_seed != first_seed)
			continue;
		story = &sim_stories[i];
		shares += story->share;
	}
	SIM_REQUIRE(shares);
	for (uint64_t turn = seed % shares; turn >= story->share; story++)
		turn -= story->share;
	return story;
}

void sim_tell(uint64_t seed)
{
	sim_make_world(seed);
	SIM_TRACE("the story is %s", sim_story_of(seed)->name);
	sim_story_of(seed)->tell();
	if (sim_chance(100))
		sim_require_nothing_stays();
	sim_end_job();
}
