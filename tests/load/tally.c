/* Counts what the plugin does in one rank, from outside it: its warnings, the probes that it gives
 * to libfabric, its calls of connect, and the paths that its stats show as given up. */
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "load/job.h"
#include "proto/wire.h"
#include "rigs/plugin/gate.h"
#include "rigs/plugin/log.h"
#include "stats/page.h"

static struct ry_load_rank *self;
static int own_number;

static double job_time(void)
{
	double started_at = ry_load_job->started_at;
	return started_at > 0 ? ry_seconds() - started_at : -1;
}

void ry_tally(enum ry_count what, long amount)
{
	double now = job_time();
	int slot = now < 0 ? 0 : 1 + (int)(now * RY_SLOTS_A_SECOND);
	if (self && slot < RY_COUNT(self->counts[what]))
		self->counts[what][slot] += amount;
}

void ry_tally_log(int level, unsigned long subsystems, const char *file, int line,
		  const char *format, ...)
{
	(void)subsystems, (void)file, (void)line;
	char text[sizeof(*self->warnings)];
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	bool warns = level == RY_LOGGED_WARN;
	if (ry_load_job->verbose && (warns || job_time() >= 0))
		(void)fprintf(stderr, "%7.3f rank %d %s %s\n", job_time(), own_number,
			      warns ? "WARN" : "INFO", text);
	if (!warns || ry_load_job->phase == RY_PHASE_STOPPED)
		return;
	ry_tally(RY_COUNT_WARNINGS, 1);
	ry_tally(RY_COUNT_DOWNS, strstr(text, "is down") != NULL);
	int index = self->warning_count++;
	if (index < RY_KEPT_WARNINGS)
		memcpy(self->warnings[index], text, sizeof(text));
}

static void count_probe(const void *packet, size_t length)
{
	const struct ry_header *header = packet;
	if (length >= sizeof(*header) && header->flags & RY_HEADER_PROBE)
		ry_tally(RY_COUNT_PROBES, 1);
}

void ry_tally_start(int number)
{
	own_number = number;
	self = &ry_load_job->ranks[number];
	ry_gate_watch_packets(count_probe);
}

__attribute__((visibility("default"))) int connect(int fd, __CONST_SOCKADDR_ARG addr, socklen_t len)
{
	__typeof__(connect) *real = dlsym(RTLD_NEXT, "connect");
	Dl_info caller;
	int type = 0;
	if (!getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) }) &&
	    type == SOCK_STREAM && dladdr(__builtin_return_address(0), &caller))
		ry_tally(strcmp(caller.dli_fname, ry_load_job->library) == 0
				 ? RY_COUNT_PLAIN_CONNECTS
				 : RY_COUNT_PROVIDER_CONNECTS,
			 1);
	return real(fd, addr, len);
}

static bool was_given_up(const struct ry_rail_counters *rail)
{
	return rail->failovers || memchr(rail->health, RY_HEALTH_DOWN, sizeof(rail->health)) ||
	       memchr(rail->health, RY_HEALTH_HELD_OFF, sizeof(rail->health));
}

static void read_page(const struct ry_page *page)
{
	self->paths_known = page->version == RY_PAGE_VERSION;
	for (uint64_t i = 0; self->paths_known && i < page->peer_count; i++) {
		const struct ry_peer_counters *peer = &page->peers[i];
		bool crosses_cut = (ry_host_of(own_number) == 0) != !strcmp(peer->host, "host0");
		for (unsigned rail = 0; rail < page->rail_count; rail++) {
			long number = strtol(page->rails[rail].name + strlen("rail"), NULL, 10);
			if (crosses_cut && number == ry_load_job->cut_rail)
				self->broken_given_up += was_given_up(&peer->rails[rail]);
			else
				self->healthy_given_up += was_given_up(&peer->rails[rail]);
		}
	}
}

static bool read_if_page(const char *path)
{
	char target[PATH_MAX] = "";
	if (readlink(path, target, sizeof(target) - 1) < 0 || !strstr(target, RY_PAGE_NAME))
		return false;
	struct stat status;
	int file = open(path, O_RDONLY | O_CLOEXEC);
	RY_EXPECT(file >= 0 && !fstat(file, &status), "cannot open the stats: %m");
	const struct ry_page *page = mmap(NULL, status.st_size, PROT_READ, MAP_SHARED, file, 0);
	RY_EXPECT(page != MAP_FAILED, "cannot map the stats: %m");
	(void)close(file);
	read_page(page);
	return true;
}

void ry_tally_paths(void)
{
	glob_t descriptors;
	int pages = 0;
	RY_EXPECT(!glob("/proc/self/fd/*", GLOB_NOSORT, NULL, &descriptors), "cannot read /proc");
	for (size_t i = 0; i < descriptors.gl_pathc; i++)
		pages += read_if_page(descriptors.gl_pathv[i]);
	globfree(&descriptors);
	RY_EXPECT(pages, "the plugin shows no stats");
}
