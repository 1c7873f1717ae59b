/* A rail is as good as its best path, so a healthy one is not blamed for its partner. */
#include <stdio.h>

#include "cli/doctor/paths.h"

#define NAME_BYTES (5 * RY_NIC_NAME_MAX)
/* An RDMA NIC that gets less of its link's speed is slow, even if all the others are too. */
#define LEAST_SHARE_OF_LINK 0.5F

struct judge {
	const struct ry_inventory **hosts;
	const struct ry_paths *paths;
	struct ry_findings *findings;
	const struct ry_path
		*best[RY_ENDS][RY_INVENTORY_RAILS_MAX]; /* NULL if it was never tried */
	bool works[RY_ENDS][RY_INVENTORY_RAILS_MAX], is_named[RY_ENDS][RY_INVENTORY_RAILS_MAX];
	unsigned working[RY_ENDS];
};

static void find_best_paths(struct judge *judge, enum ry_end end)
{
	const struct ry_paths *paths = judge->paths;
	for (const struct ry_path *path = paths->list; path < paths->list + paths->count; path++) {
		const struct ry_path **best = &judge->best[end][path->rails[end]];
		if (!*best || path->state < (*best)->state)
			*best = path;
	}
	for (unsigned rail = 0; rail < judge->hosts[end]->count; rail++) {
		const struct ry_path *best = judge->best[end][rail];
		judge->works[end][rail] = best && best->state <= RY_PATH_DIVERTED;
		judge->working[end] += judge->works[end][rail];
	}
}

static void name_path(const struct judge *judge, const struct ry_path *path, char name[NAME_BYTES])
{
	const struct ry_inventory *here = judge->hosts[RY_HERE], *there = judge->hosts[RY_THERE];
	(void)snprintf(name, NAME_BYTES, "the link from %s here to %s on %s",
		       here->rails[path->rails[RY_HERE]].name,
		       there->rails[path->rails[RY_THERE]].name, there->host);
}

static bool job_goes_on(const struct judge *judge, enum ry_end end, unsigned rail)
{
	return ry_device_survives(judge->hosts[end], rail, judge->works[end]) &&
	       judge->working[end] >= judge->hosts[end]->demanded_rails;
}

static void report_slow(const struct judge *judge, const char *name, const struct ry_path *path)
{
	const struct ry_path *fastest = ry_fastest_path(judge->paths);
	ry_find(judge->findings, RY_WARNING,
		"%s is slow: %.0f Mbit/s out and %.0f in, where the fastest has %.0f and %.0f",
		name, path->mbps_from[RY_HERE], path->mbps_from[RY_THERE],
		fastest->mbps_from[RY_HERE], fastest->mbps_from[RY_THERE]);
	ry_advise(
		judge->findings,
		"Check the link's speed and error counters (ethtool), shaping (tc qdisc), the PCIe width (railyard topo), and other traffic on it.");
}

static void report_dead(const struct judge *judge, const char *name, const struct ry_path *path,
			bool goes_on)
{
	ry_find(judge->findings, goes_on ? RY_WARNING : RY_FAILURE, "%s is dead; %s", name,
		path ? path->error : "its link, or that of the only rail it could reach, is down");
	ry_advise(
		judge->findings,
		"Check its cable and switch port, its address and routes, and any firewall or security group.%s",
		goes_on ? " Until then, jobs use the other rails." : "");
}

static void report_rail(struct judge *judge, enum ry_end end, unsigned rail)
{
	const struct ry_path *path = judge->best[end][rail];
	unsigned partner = path ? path->rails[!end] : 0;
	bool goes_on = job_goes_on(judge, end, rail);
	char name[NAME_BYTES];
	(void)snprintf(name, sizeof(name), "%s on %s", judge->hosts[end]->rails[rail].name,
		       judge->hosts[end]->host);
	/* Where the partner does no better with any other, either end or the cable may be at fault.
	 */
	if (path && judge->best[!end][partner]->state == path->state) {
		name_path(judge, path, name);
		judge->is_named[!end][partner] = true;
		goes_on &= job_goes_on(judge, !end, partner);
	}
	if (!path || path->state == RY_PATH_DEAD) {
		report_dead(judge, name, path, goes_on);
	} else if (path->state == RY_PATH_SLOW) {
		report_slow(judge, name, path);
	} else if (path->state == RY_PATH_DIVERTED) {
		ry_find(judge->findings, RY_WARNING, "%s was not measured: %s", name, path->error);
		ry_advise(
			judge->findings,
			"Give each interface a subnet of its own; or a routing table of its own (ip rule add from ADDRESS), with the sysctls arp_ignore=1 and arp_announce=2.");
	}
}

static void report_corruption(const struct judge *judge, const struct ry_path *path)
{
	char name[NAME_BYTES];
	name_path(judge, path, name);
	ry_find(judge->findings, RY_FAILURE, "%s corrupts data; %s", name, path->error);
	ry_advise(
		judge->findings,
		"Run no job on it: leave both NICs out with RAILYARD_RAILS, and have them and the hosts' memory checked.");
}

static void report_fastest(const struct judge *judge, const struct ry_path *path)
{
	const struct ry_inventory *here = judge->hosts[RY_HERE], *there = judge->hosts[RY_THERE];
	ry_find(judge->findings, RY_FINE,
		"%u of %u rails here and %u of %u on %s carry data intact", judge->working[RY_HERE],
		here->count, judge->working[RY_THERE], there->count, there->host);
	if (here->count != there->count) {
		ry_find(judge->findings, RY_WARNING, "the hosts differ in their number of rails");
		ry_advise(judge->findings,
			  "If they are built alike, see what the one with fewer left out.");
	}
	unsigned own = here->rails[path->rails[RY_HERE]].speed_mbps;
	unsigned other = there->rails[path->rails[RY_THERE]].speed_mbps;
	unsigned link = own < other ? own : other;
	float least = LEAST_SHARE_OF_LINK * (float)link;
	if (here->is_software ||
	    (path->mbps_from[RY_HERE] >= least && path->mbps_from[RY_THERE] >= least))
		return;
	ry_find(judge->findings, RY_WARNING,
		"even the fastest rail has only %.0f Mbit/s out and %.0f in, on a link of %u",
		path->mbps_from[RY_HERE], path->mbps_from[RY_THERE], link);
	ry_advise(
		judge->findings,
		"Check the PCIe width (railyard topo), the switches between the hosts, and other traffic.");
}

void ry_paths_judge(const struct ry_inventory *hosts[RY_ENDS], const struct ry_paths *paths,
		    struct ry_findings *findings)
{
	struct judge judge = { .hosts = hosts, .paths = paths, .findings = findings };
	find_best_paths(&judge, RY_HERE);
	find_best_paths(&judge, RY_THERE);
	const struct ry_path *fastest = ry_fastest_path(paths);
	if (fastest)
		report_fastest(&judge, fastest);
	for (unsigned i = 0; i < paths->count; i++)
		if (paths->list[i].state == RY_PATH_CORRUPT)
			report_corruption(&judge, &paths->list[i]);
	for (enum ry_end end = 0; end < RY_ENDS; end++)
		for (unsigned rail = 0; rail < hosts[end]->count; rail++)
			if (!judge.is_named[end][rail])
				report_rail(&judge, end, rail);
}
