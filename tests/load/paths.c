/* Counts the paths that the ranks' stats show as given up, the broken apart from the healthy. */
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "load/job.h"
#include "stats/page.h"

struct given_up {
	int broken, healthy;
	bool unknown; /* The library is of a release with other stats. */
};

/* A path is broken if either end is on the cut rail. Hosts number their rails alike. Failovers also
 * tell of paths that have come back, but not of their far ends. */
static void read_rail(const struct ry_rail_counters *counters, int rail, int cut,
		      struct given_up *paths)
{
	int broken = 0, healthy = 0;
	for (int far = 0; far < RY_PAGE_RAILS; far++)
		if (counters->health[far] == RY_HEALTH_DOWN ||
		    counters->health[far] == RY_HEALTH_HELD_OFF)
			++*(rail == cut || far == cut ? &broken : &healthy);
	paths->broken += broken;
	paths->healthy += healthy ? healthy : counters->failovers && !broken && rail != cut;
}

static void read_page(const struct ry_page *page, int host, struct given_up *paths)
{
	paths->unknown |= page->version != RY_PAGE_VERSION;
	for (uint64_t i = 0; !paths->unknown && i < page->peer_count; i++) {
		const struct ry_peer_counters *peer = &page->peers[i];
		bool crosses_cut = (host == 0) != (strcmp(peer->host, "host0") == 0);
		for (int rail = 0; rail < (int)page->rail_count; rail++)
			read_rail(&peer->rails[rail], rail,
				  crosses_cut ? ry_load_job->cut_rail : -1, paths);
	}
}

static bool read_if_page(const char *path, int host, struct given_up *paths)
{
	char target[PATH_MAX] = "";
	if (readlink(path, target, sizeof(target) - 1) < 0 || !strstr(target, RY_PAGE_NAME))
		return false;
	struct stat status;
	int file = open(path, O_RDONLY | O_CLOEXEC);
	RY_EXPECT(file >= 0 && !fstat(file, &status), "cannot open the stats: %m");
	struct ry_page *page = mmap(NULL, status.st_size, PROT_READ, MAP_SHARED, file, 0);
	RY_EXPECT(page != MAP_FAILED, "cannot map the stats: %m");
	read_page(page, host, paths);
	(void)munmap(page, status.st_size);
	(void)close(file);
	return true;
}

static void read_rank(int rank, struct given_up *paths)
{
	char pattern[32];
	glob_t descriptors;
	int pages = 0;
	(void)snprintf(pattern, sizeof(pattern), "/proc/%d/fd/*",
		       ry_load_job->ranks[rank].process.pid);
	RY_EXPECT(!glob(pattern, GLOB_NOSORT, NULL, &descriptors), "cannot list %s", pattern);
	for (size_t i = 0; i < descriptors.gl_pathc; i++)
		pages += read_if_page(descriptors.gl_pathv[i], ry_host_of(rank), paths);
	globfree(&descriptors);
	RY_EXPECT(pages, "rank %d shows no stats", rank);
}

void ry_report_given_up_paths(void)
{
	struct given_up paths = { 0 };
	for (int rank = 0; rank < ry_load_job->rank_count; rank++)
		read_rank(rank, &paths);
	if (!paths.unknown)
		(void)printf("broken-paths-given-up: %d\nhealthy-paths-given-up: %d\n",
			     paths.broken, paths.healthy);
}
