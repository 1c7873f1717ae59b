/* Picks the story of a seed, and runs it. */
#include "rigs/sim/stories.h"

#include "rigs/sim/job.h"

#define ROW(name, share, promise) { #name, promise, share, sim_tell_##name },

const struct sim_story sim_stories[] = { SIM_STORIES(ROW) };
const int sim_story_count = sizeof(sim_stories) / sizeof(*sim_stories);

const struct sim_story *sim_story_of(uint64_t seed)
{
	unsigned shares = 0;
	for (int i = 0; i < sim_story_count; i++)
		shares += sim_stories[i].share;
	const struct sim_story *story = sim_stories;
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
