/* Counts what the plugin does in one rank, from outside it: its warnings, the probes that it gives
 * to libfabric, and its calls of connect. */
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "load/job.h"
#include "proto/wire.h"
#include "rigs/plugin/gate.h"
#include "rigs/plugin/log.h"

static struct ry_load_rank *self;
static int own_number;

void ry_tally(enum ry_count what, long amount)
{
	double now = ry_job_time();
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
	if (ry_load_job->verbose && (warns || ry_job_time() >= 0))
		(void)fprintf(stderr, "%7.3f rank %d %s %s\n", ry_job_time(), own_number,
			      warns ? "WARN" : "INFO", text);
	if (!warns)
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
	/* With no address, it resets a connection. */
	if (addr.__sockaddr__->sa_family != AF_UNSPEC &&
	    !getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) }) &&
	    type == SOCK_STREAM && dladdr(__builtin_return_address(0), &caller))
		ry_tally(strcmp(caller.dli_fname, ry_load_job->library) == 0
				 ? RY_COUNT_PLAIN_CONNECTS
				 : RY_COUNT_PROVIDER_CONNECTS,
			 1);
	return real(fd, addr, len);
}
