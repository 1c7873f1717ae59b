/* Which pairs of rails to try. As in the plugin, the first guess is by subnet, or else by place. */
#include <string.h>

#include "cli/doctor/paths.h"

#define TRIES_PER_RAIL 6
/* Where the CPUs set the pace, one measurement of a healthy rail may fall below this share of the
 * fastest. So a suspect is measured again, and more often unless it is far below. */
#define SLOW_SHARE 0.6F
#define HOPELESS_SHARE 0.3F
#define MOST_REPEATS 3

static float slower_direction(const struct ry_path *path)
{
	const float *mbps = path->mbps_from;
	return mbps[RY_HERE] < mbps[RY_THERE] ? mbps[RY_HERE] : mbps[RY_THERE];
}

const struct ry_path *ry_fastest_path(const struct ry_paths *paths)
{
	const struct ry_path *fastest = NULL;
	for (const struct ry_path *path = paths->list; path < paths->list + paths->count; path++)
		if (ry_path_works(path) &&
		    (!fastest || slower_direction(path) > slower_direction(fastest)))
			fastest = path;
	return fastest;
}

static bool is_paired(const struct ry_paths *paths, enum ry_end end, unsigned rail)
{
	for (unsigned i = 0; i < paths->count; i++)
		if (paths->list[i].rails[end] == rail && ry_path_works(&paths->list[i]))
			return true;
	return false;
}

/* A rail that has neighbours on its subnet is tried with those alone. */
static bool may_reach(const struct ry_path_survey *survey, enum ry_end end, unsigned rail,
		      unsigned other)
{
	const struct ry_rail_entry *own = &survey->hosts[end]->rails[rail];
	const struct ry_inventory *far = survey->hosts[!end];
	if (own->link == RY_LINK_DOWN || far->rails[other].link == RY_LINK_DOWN)
		return false;
	for (unsigned i = 0; i < far->count; i++)
		if (strcmp(own->subnet, far->rails[i].subnet) == 0)
			return strcmp(own->subnet, far->rails[other].subnet) == 0;
	return true;
}

/* 1 if it made a trial, 0 if there was no need or no room, -1 if no more are possible. */
static int try_once(const struct ry_path_survey *survey, enum ry_end end, unsigned rail,
		    unsigned other)
{
	struct ry_paths *paths = survey->paths;
	if (paths->count == RY_PATHS_MAX || !may_reach(survey, end, rail, other))
		return 0;
	for (unsigned i = 0; i < paths->count; i++)
		if (paths->list[i].rails[end] == rail && paths->list[i].rails[!end] == other)
			return 0;
	struct ry_path *path = &paths->list[paths->count];
	*path = (struct ry_path){ 0 };
	path->rails[end] = rail;
	path->rails[!end] = other;
	if (!survey->try_path(survey->context, path))
		return -1;
	paths->count++;
	return 1;
}

/* Rails without a partner come first; but some tries are kept for those known to work. */
static bool find_partner(const struct ry_path_survey *survey, enum ry_end end, unsigned rail)
{
	unsigned others = survey->hosts[!end]->count;
	if (!others)
		return true;
	int tries = 0;
	for (unsigned step = 0; step < 2 * others && !is_paired(survey->paths, end, rail); step++) {
		unsigned other = (rail + step) % others;
		bool wants_paired = step >= others;
		if (is_paired(survey->paths, !end, other) != wants_paired ||
		    tries >= TRIES_PER_RAIL + 2 * wants_paired)
			continue;
		int tried = try_once(survey, end, rail, other);
		if (tried < 0)
			return false;
		tries += tried;
	}
	return true;
}

static bool falls_below(const struct ry_paths *paths, const struct ry_path *path, float share)
{
	for (unsigned i = 0; ry_path_works(path) && i < paths->count; i++)
		for (int end = 0; ry_path_works(&paths->list[i]) && end < RY_ENDS; end++)
			if (path->mbps_from[end] < share * paths->list[i].mbps_from[end])
				return true;
	return false;
}

static bool measure_again(const struct ry_path_survey *survey, struct ry_path *path)
{
	struct ry_path again = *path;
	if (!survey->try_path(survey->context, &again))
		return false;
	for (int end = 0; end < RY_ENDS; end++)
		if (path->mbps_from[end] > again.mbps_from[end])
			again.mbps_from[end] = path->mbps_from[end];
	*path = again;
	return true;
}

static bool confirm(const struct ry_path_survey *survey, struct ry_path *path)
{
	for (int i = 0; i < MOST_REPEATS && falls_below(survey->paths, path, SLOW_SHARE); i++) {
		if (!measure_again(survey, path))
			return false;
		if (falls_below(survey->paths, path, HOPELESS_SHARE))
			break;
	}
	return true;
}

/* Tries each end with a fast rail of the other host, to learn which of the two is at fault. */
static bool cross_check(const struct ry_path_survey *survey, const struct ry_path *slow)
{
	const struct ry_path *fast = ry_fastest_path(survey->paths);
	for (enum ry_end end = 0; fast && end < RY_ENDS; end++)
		if (try_once(survey, end, slow->rails[end], fast->rails[!end]) < 0)
			return false;
	return true;
}

bool ry_paths_explore(const struct ry_path_survey *survey)
{
	struct ry_paths *paths = survey->paths;
	for (enum ry_end end = 0; end < RY_ENDS; end++)
		for (unsigned rail = 0; rail < survey->hosts[end]->count; rail++)
			if (!find_partner(survey, end, rail))
				return false;

	const struct ry_path *last = paths->list + paths->count;
	for (struct ry_path *path = paths->list; path < last; path++) {
		if (!confirm(survey, path))
			return false;
		if (falls_below(paths, path, SLOW_SHARE) && !cross_check(survey, path))
			return false;
	}
	for (unsigned i = 0; i < paths->count; i++)
		if (falls_below(paths, &paths->list[i], SLOW_SHARE))
			paths->list[i].state = RY_PATH_SLOW;
	return true;
}
