/* Chooses the pairs of rails to test, by subnet or else by position as the plugin does, and names
 * the rails at fault. */
#include "cli/doctor/paths.h"

#include <string.h>
#include <sys/param.h>

#include "cli/output.h"
#include "proto/wire.h"

/* Its rails and standbys are those that ry_devices_rails gives. */
bool ry_device_survives(const struct ry_inventory *inventory, unsigned rail, const bool *works)
{
	const struct ry_rail_entry *rails = inventory->rails;
	unsigned used[RY_INVENTORY_RAILS_MAX], count = 0;
	for (unsigned i = 0; i < inventory->count; i++)
		if ((int)i == rails[rail].standby ||
		    strcmp(rails[i].device, rails[rail].device) == 0)
			used[count++] = i;
	for (unsigned i = 0; i < inventory->count && count <= RY_MAX_STANDBYS; i++) {
		bool adds = inventory->uses_sockets;
		for (unsigned k = 0; k < count; k++)
			adds &= strcmp(rails[used[k]].subnet, rails[i].subnet) != 0;
		if (adds)
			used[count++] = i;
	}
	while (count && !works[used[count - 1]])
		count--;
	return count;
}

bool ry_inventory_is_valid(const struct ry_inventory *inventory)
{
	if (!RY_TEXT_ENDS(inventory->host) || !RY_TEXT_ENDS(inventory->provider) ||
	    inventory->count > RY_INVENTORY_RAILS_MAX)
		return false;
	for (unsigned i = 0; i < inventory->count; i++) {
		const struct ry_rail_entry *rail = &inventory->rails[i];
		if (!RY_TEXT_ENDS(rail->name) || !RY_TEXT_ENDS(rail->device) ||
		    !RY_TEXT_ENDS(rail->address) || !RY_TEXT_ENDS(rail->subnet) ||
		    !RY_TEXT_ENDS(rail->gpu) || rail->link >= RY_LINK_STATES ||
		    rail->standby < RY_NO_NIC || rail->standby >= (int32_t)inventory->count)
			return false;
	}
	return true;
}

bool ry_path_is_valid(const struct ry_tested_path *path, const struct ry_inventory *here,
		      const struct ry_inventory *there)
{
	return path->rails[RY_HERE] < here->count && path->rails[RY_THERE] < there->count &&
	       path->state < RY_PATH_STATES && path->stage < RY_TEST_STAGES &&
	       RY_TEXT_ENDS(path->error);
}

/* Where the CPU copies, one connection may rightly get little of a fast link. So it must also be
 * far below what each host manages with no wire in between. */
#define LEAST_SHARE_OF_LINK 0.5F
#define LEAST_SOFTWARE_SHARE_OF_LINK 0.25F
#define LEAST_SHARE_OF_CPUS 0.33F

unsigned ry_link_speed_missed(const struct ry_inventory *hosts[RY_ENDS],
			      const uint32_t rails[RY_ENDS], float mbps)
{
	unsigned link = UINT32_MAX;
	float share =
		hosts[RY_HERE]->is_software ? LEAST_SOFTWARE_SHARE_OF_LINK : LEAST_SHARE_OF_LINK;
	for (int end = 0; end < RY_ENDS; end++) {
		const struct ry_inventory *host = hosts[end];
		if (host->least_mbps || !host->rails[rails[end]].speed_is_known ||
		    (host->is_software && mbps >= LEAST_SHARE_OF_CPUS * (float)host->own_mbps))
			return 0;
		link = MIN(link, host->rails[rails[end]].speed_mbps);
	}
	return mbps < share * (float)link ? link : 0;
}

#define TRIES_PER_RAIL 6
/* A slow path is measured again: once if it is hopeless, or else more often. */
#define MOST_REPEATS 3

float ry_slower_direction(const struct ry_tested_path *path)
{
	return MIN(path->mbps_from[RY_HERE], path->mbps_from[RY_THERE]);
}

static bool path_works(const struct ry_tested_path *path)
{
	return path->state <= RY_PATH_SLOW;
}

/* The working path whose slower direction is fastest, or NULL. */
static const struct ry_tested_path *fastest_path(const struct ry_tested_paths *paths)
{
	const struct ry_tested_path *fastest = NULL;
	for (unsigned i = 0; i < paths->count; i++)
		if (path_works(&paths->list[i]) &&
		    (!fastest ||
		     ry_slower_direction(&paths->list[i]) > ry_slower_direction(fastest)))
			fastest = &paths->list[i];
	return fastest;
}

static bool is_paired(const struct ry_tested_paths *paths, enum ry_path_end end, unsigned rail)
{
	for (unsigned i = 0; i < paths->count; i++)
		if (paths->list[i].rails[end] == rail && path_works(&paths->list[i]))
			return true;
	return false;
}

/* A rail that has neighbours on its subnet is tried with those alone. */
static bool may_reach(const struct ry_path_search *search, enum ry_path_end end, unsigned rail,
		      unsigned other)
{
	const struct ry_rail_entry *own = &search->hosts[end]->rails[rail];
	const struct ry_inventory *far = search->hosts[!end];
	if (own->link == RY_LINK_DOWN || far->rails[other].link == RY_LINK_DOWN)
		return false;
	for (unsigned i = 0; i < far->count; i++)
		if (strcmp(own->subnet, far->rails[i].subnet) == 0)
			return strcmp(own->subnet, far->rails[other].subnet) == 0;
	return true;
}

/* False if there was no need for the test, or no room. */
static bool try_once(const struct ry_path_search *search, enum ry_path_end end, unsigned rail,
		     unsigned other)
{
	struct ry_tested_paths *paths = search->paths;
	if (paths->count == RY_PATHS_MAX || !may_reach(search, end, rail, other))
		return false;
	for (unsigned i = 0; i < paths->count; i++)
		if (paths->list[i].rails[end] == rail && paths->list[i].rails[!end] == other)
			return false;
	struct ry_tested_path *path = &paths->list[paths->count++];
	*path = (struct ry_tested_path){ 0 };
	path->rails[end] = rail;
	path->rails[!end] = other;
	search->try_path(search->context, path);
	return true;
}

/* Tries the unpaired rails of the other host first, and keeps two tries for those known to work. */
static void find_partner(const struct ry_path_search *search, enum ry_path_end end, unsigned rail)
{
	unsigned others = search->hosts[!end]->count, tries = 0;
	for (unsigned step = 0; step < 2 * others && !is_paired(search->paths, end, rail); step++) {
		unsigned other = (rail + step) % others;
		bool wants_paired = step >= others;
		if (is_paired(search->paths, !end, other) == wants_paired &&
		    tries < TRIES_PER_RAIL + 2U * wants_paired)
			tries += try_once(search, end, rail, other);
	}
}

static bool falls_below(const struct ry_tested_paths *paths, const struct ry_tested_path *path,
			float share)
{
	for (unsigned i = 0; path_works(path) && i < paths->count; i++)
		for (int end = 0; path_works(&paths->list[i]) && end < RY_ENDS; end++)
			if (path->mbps_from[end] < share * paths->list[i].mbps_from[end])
				return true;
	return false;
}

static bool misses_least_rate(const struct ry_inventory *const hosts[RY_ENDS],
			      const struct ry_tested_path *path)
{
	return ry_slower_direction(path) <
	       (float)MAX(hosts[RY_HERE]->least_mbps, hosts[RY_THERE]->least_mbps);
}

static bool is_slow(const struct ry_path_search *search, const struct ry_tested_path *path)
{
	return falls_below(search->paths, path, RY_SLOW_SHARE) ||
	       (path_works(path) && misses_least_rate(search->hosts, path));
}

static void confirm(const struct ry_path_search *search, struct ry_tested_path *path)
{
	for (int i = 0; i < MOST_REPEATS && is_slow(search, path); i++) {
		const struct ry_tested_path before = *path;
		search->try_path(search->context, path);
		for (int end = 0; end < RY_ENDS; end++)
			if (before.mbps_from[end] > path->mbps_from[end])
				path->mbps_from[end] = before.mbps_from[end];
		if (falls_below(search->paths, path, RY_HOPELESS_SHARE))
			break;
	}
}

/* Tries each end with a fast rail of the other host, to learn which of the two is at fault. */
static void cross_check(const struct ry_path_search *search, const struct ry_tested_path *slow)
{
	const struct ry_tested_path *fast = fastest_path(search->paths);
	for (enum ry_path_end end = 0; fast && end < RY_ENDS; end++)
		try_once(search, end, slow->rails[end], fast->rails[!end]);
}

void ry_paths_explore(const struct ry_path_search *search)
{
	struct ry_tested_paths *paths = search->paths;
	for (enum ry_path_end end = 0; end < RY_ENDS; end++)
		for (unsigned rail = 0; rail < search->hosts[end]->count; rail++)
			find_partner(search, end, rail);

	const struct ry_tested_path *last = paths->list + paths->count;
	for (struct ry_tested_path *path = paths->list; path < last; path++) {
		confirm(search, path);
		if (is_slow(search, path))
			cross_check(search, path);
	}
	for (unsigned i = 0; i < paths->count; i++)
		if (is_slow(search, &paths->list[i]))
			paths->list[i].state = RY_PATH_SLOW;
}

struct path_analysis {
	const struct ry_inventory **hosts;
	const struct ry_tested_paths *paths;
	const struct ry_tested_path *best[RY_ENDS][RY_INVENTORY_RAILS_MAX]; /* NULL if untried */
	bool works[RY_ENDS][RY_INVENTORY_RAILS_MAX], is_named[RY_ENDS][RY_INVENTORY_RAILS_MAX];
	unsigned working[RY_ENDS];
};

/* A rail is judged by its best path, so that a healthy one is not blamed for its partner. */
static void find_best_paths(struct path_analysis *analysis, enum ry_path_end end)
{
	const struct ry_tested_paths *paths = analysis->paths;
	for (unsigned i = 0; i < paths->count; i++) {
		const struct ry_tested_path *path = &paths->list[i];
		const struct ry_tested_path **best = &analysis->best[end][path->rails[end]];
		if (!*best || path->state < (*best)->state)
			*best = path;
	}
	for (unsigned rail = 0; rail < analysis->hosts[end]->count; rail++) {
		const struct ry_tested_path *best = analysis->best[end][rail];
		analysis->works[end][rail] = best && best->state <= RY_PATH_DIVERTED;
		analysis->working[end] += analysis->works[end][rail];
	}
}

static const struct ry_rail_entry *rail_at(const struct path_analysis *analysis,
					   const struct ry_tested_path *path, enum ry_path_end end)
{
	return &analysis->hosts[end]->rails[path->rails[end]];
}

static struct ry_words say_path(const struct path_analysis *analysis,
				const struct ry_tested_path *path)
{
	return ry_say("the link from %s here to %s on %s", rail_at(analysis, path, RY_HERE)->name,
		      rail_at(analysis, path, RY_THERE)->name, analysis->hosts[RY_THERE]->host);
}

static bool job_goes_on(const struct path_analysis *analysis, enum ry_path_end end, unsigned rail)
{
	return ry_device_survives(analysis->hosts[end], rail, analysis->works[end]) &&
	       analysis->working[end] >= analysis->hosts[end]->required_rails;
}

static void report_slow(const struct path_analysis *analysis, const char *name,
			const struct ry_tested_path *path)
{
	const struct ry_tested_path *fastest = fastest_path(analysis->paths);
	bool fails = misses_least_rate(analysis->hosts, path);
	struct ry_words measure = ry_say("where the fastest has %.0f and %.0f",
					 fastest->mbps_from[RY_HERE], fastest->mbps_from[RY_THERE]);
	ry_report(fails ? RY_FAILURE : RY_WARNING, "%s is slow: %.0f Mbit/s out and %.0f in, %s",
		  name, path->mbps_from[RY_HERE], path->mbps_from[RY_THERE],
		  fails ? "below --min-rate" : measure.text);
	ry_advise(RY_CHECK_THE_SPEED);
}

static void report_dead(const struct path_analysis *analysis, const char *name,
			const struct ry_tested_path *path, bool goes_on)
{
	unsigned here = path ? rail_at(analysis, path, RY_HERE)->mtu : 0,
		 there = path ? rail_at(analysis, path, RY_THERE)->mtu : 0;
	/* A job's keepalives are small and would pass, so a standby is no sure help. */
	if (path && path->mtu && path->mtu < here && path->mtu < there) {
		ry_report(
			RY_FAILURE,
			"%s has an MTU mismatch: the MTU is %u here and %u there, but the network drops packets above %u bytes",
			name, here, there, path->mtu);
		ry_advise(
			"Raise the MTU of the switches between the hosts, or on both hosts: ip link set %s mtu %u",
			rail_at(analysis, path, RY_HERE)->name, path->mtu);
		return;
	}
	const char *state = "dead";
	const char *fix = RY_CHECK_THE_WAY;
	if (path && path->small_messages_arrive && path->mtu) {
		state = "too slow or lossy to measure";
		fix = "Check its speed and error counters (ethtool), and shaping (tc qdisc).";
	} else if (path && path->small_messages_arrive) {
		state = "dead for large messages only";
		fix = "Check that no switch between the hosts has a lower MTU than they have.";
	}
	ry_report(goes_on ? RY_WARNING : RY_FAILURE, "%s is %s; %s", name, state,
		  path ? path->error
		       : "its link, or that of the only rail it could reach, is down");
	ry_advise("%s%s", fix, goes_on ? " Until then, jobs use the other rails." : "");
}

static void compare_mtus(const struct path_analysis *analysis, const struct ry_tested_path *path)
{
	unsigned here = rail_at(analysis, path, RY_HERE)->mtu,
		 there = rail_at(analysis, path, RY_THERE)->mtu;
	if (!here || !there || here == there)
		return;
	ry_report(RY_WARNING, "%s has an MTU mismatch: the MTU is %u here and %u there",
		  say_path(analysis, path).text, here, there);
	ry_advise(
		"Give both ends the same (ip link set NAME mtu BYTES): the smaller holds for both.");
}

static void report_rail(struct path_analysis *analysis, enum ry_path_end end, unsigned rail)
{
	const struct ry_tested_path *path = analysis->best[end][rail];
	unsigned partner = path ? path->rails[!end] : 0;
	bool goes_on = job_goes_on(analysis, end, rail);
	const struct ry_inventory *host = analysis->hosts[end];
	struct ry_words name = ry_say("%s on %s", host->rails[rail].name, host->host);
	/* If the partner has no better path either, the fault may be at either end or between. */
	if (path && analysis->best[!end][partner]->state == path->state) {
		name = say_path(analysis, path);
		analysis->is_named[!end][partner] = true;
		goes_on &= job_goes_on(analysis, !end, partner);
	}
	if (!path || path->state == RY_PATH_DEAD) {
		report_dead(analysis, name.text, path, goes_on);
	} else if (path->state == RY_PATH_SLOW) {
		report_slow(analysis, name.text, path);
	} else if (path->state == RY_PATH_DIVERTED) {
		ry_report(RY_WARNING, "%s was not measured: %s", name.text, path->error);
		ry_advise(RY_SEPARATE_THE_RAILS);
	}
}

static void report_fastest(const struct path_analysis *analysis, const struct ry_tested_path *path)
{
	const struct ry_inventory *here = analysis->hosts[RY_HERE],
				  *there = analysis->hosts[RY_THERE];
	ry_report(RY_FINE, "%u of %u rails here and %u of %u on %s carry data intact",
		  analysis->working[RY_HERE], here->count, analysis->working[RY_THERE],
		  there->count, there->host);
	if (here->count != there->count) {
		ry_report(RY_WARNING, "the hosts differ in their number of rails");
		ry_advise("If they are built alike, see what the one with fewer left out.");
	}
	unsigned link =
		ry_link_speed_missed(analysis->hosts, path->rails, ry_slower_direction(path));
	if (!link)
		return;
	ry_report(RY_WARNING,
		  "even the fastest rail has only %.0f Mbit/s out and %.0f in, on a link of %u",
		  path->mbps_from[RY_HERE], path->mbps_from[RY_THERE], link);
	ry_advise(RY_CHECK_THE_NETWORK);
}

void ry_paths_report(const struct ry_inventory *hosts[RY_ENDS], const struct ry_tested_paths *paths)
{
	struct path_analysis analysis = { .hosts = hosts, .paths = paths };
	find_best_paths(&analysis, RY_HERE);
	find_best_paths(&analysis, RY_THERE);
	const struct ry_tested_path *fastest = fastest_path(paths);
	if (fastest)
		report_fastest(&analysis, fastest);
	for (unsigned i = 0; i < paths->count; i++) {
		if (paths->list[i].state != RY_PATH_CORRUPT)
			continue;
		ry_report(RY_FAILURE, "%s corrupts data; %s",
			  say_path(&analysis, &paths->list[i]).text, paths->list[i].error);
		ry_advise(
			"Run no job on it: leave both NICs out with RAILYARD_RAILS, and have them and the hosts' memory checked.");
	}
	for (unsigned rail = 0; rail < hosts[RY_HERE]->count; rail++)
		if (analysis.works[RY_HERE][rail])
			compare_mtus(&analysis, analysis.best[RY_HERE][rail]);
	for (enum ry_path_end end = 0; end < RY_ENDS; end++)
		for (unsigned rail = 0; rail < hosts[end]->count; rail++)
			if (!analysis.is_named[end][rail])
				report_rail(&analysis, end, rail);
}
