/* Puts events into words, and writes trace files. */
#include "stats/trace.h"

#include "base/numbers.h"
#include "base/system.h"
#include "stats/waits.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define LONGEST_TEXT 320
#define LARGEST_TRACE (8 * RY_MIB)

struct trace {
	FILE *out;
	const struct ry_page *page;
	size_t engine;
	uint64_t entries, slices;
};

static const char *const event_names[RY_EVENT_KINDS] = {
	[RY_EVENT_ENGINE_OPENED] = "engine opened",
	[RY_EVENT_ENGINE_CLOSED] = "engine closed",
	[RY_EVENT_PEER_MET] = "peer met",
	[RY_EVENT_PEER_LEFT] = "peer left",
	[RY_EVENT_COMM_OPENED] = "comm opened",
	[RY_EVENT_COMM_CLOSED] = "comm closed",
	[RY_EVENT_EAGER] = "eager messages",
	[RY_EVENT_SEND] = "send",
	[RY_EVENT_CHUNK] = "write",
	[RY_EVENT_RECEIVE] = "received",
	[RY_EVENT_RETRY] = "retry",
	[RY_EVENT_RESET] = "fence",
	[RY_EVENT_PATH] = "path changed",
	[RY_EVENT_ERROR] = "error",
};

const char *ry_health_name(uint32_t health)
{
	static const char *const names[RY_HEALTHS] = {
		[RY_HEALTH_UNTRIED] = "untried", [RY_HEALTH_UNREACHABLE] = "unreachable",
		[RY_HEALTH_DOWN] = "down",	 [RY_HEALTH_HELD_OFF] = "held off",
		[RY_HEALTH_UP] = "up",
	};
	return health < RY_HEALTHS ? names[health] : "unknown";
}

int ry_event_describe(const struct ry_page *page, const struct ry_event *event, char *text,
		      size_t size)
{
	char peer[2 * RY_PAGE_TEXT] = "a peer not named yet";
	if (event->peer != RY_OTHER_PEERS)
		ry_peer_counters_describe(&page->peers[event->peer], peer, sizeof(peer));
	const char *rail = page->rails[event->rail].name, *name = event_names[event->kind];
	unsigned value = event->value;
	int detail = event->detail;
	switch (event->kind) {
	case RY_EVENT_PEER_MET:
	case RY_EVENT_PEER_LEFT:
		return snprintf(text, size, "%s: %s", name, peer);
	case RY_EVENT_COMM_OPENED:
	case RY_EVENT_COMM_CLOSED:
		return snprintf(text, size, "%s: %u, %s %s", name, value, detail ? "to" : "from",
				peer);
	case RY_EVENT_EAGER:
		return snprintf(text, size, "%s: %u to and %d from %s", name, value, detail, peer);
	case RY_EVENT_SEND:
		return snprintf(text, size, "sent %u bytes with tag %d to %s", value, detail, peer);
	case RY_EVENT_CHUNK:
		return snprintf(text, size, "%s %u bytes on %s to %s",
				detail ? "wrote" : "failed to write", value, rail, peer);
	case RY_EVENT_RECEIVE:
		return snprintf(text, size, "received %u bytes with tag %d from %s", value, detail,
				peer);
	case RY_EVENT_RETRY:
		return snprintf(text, size, "retry on %s to %s", rail, peer);
	case RY_EVENT_RESET:
		return snprintf(text, size, "fenced lanes: %#x in, %#x out", value,
				(unsigned)detail);
	case RY_EVENT_PATH:
		return snprintf(text, size, "%s to rail %d of %s is %s", rail, detail, peer,
				ry_health_name(value));
	case RY_EVENT_ERROR:
		return snprintf(text, size, "error on comm %u with %s", value, peer);
	default:
		return snprintf(text, size, "%s", name ? name : "unknown event");
	}
}

/* Names come from other hosts, so nothing but printable ASCII gets through. */
void ry_put_json_string(FILE *out, const char *text)
{
	(void)fputc('"', out);
	for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
		if (*at == '"' || *at == '\\')
			(void)fputc('\\', out);
		(void)fputc(*at >= ' ' && *at <= '~' ? *at : '?', out);
	}
	(void)fputc('"', out);
}

static void put_string(FILE *out, const char *key, const char *text)
{
	(void)fprintf(out, "\"%s\":", key);
	ry_put_json_string(out, text);
}

/* Leaves the entry open for more fields. The time has no floating point, whatever the locale. */
static void begin_entry(struct trace *trace, char phase, const char *name, uint64_t time)
{
	(void)fprintf(trace->out,
		      "%s\n{\"ph\":\"%c\",\"pid\":%" PRIu32 ",\"tid\":%zu,\"ts\":%" PRIu64
		      ".%03" PRIu64 ",",
		      trace->entries++ ? "," : "", phase, trace->page->pid, trace->engine + 1,
		      time / RY_US, time % RY_US);
	put_string(trace->out, "name", name);
}

static void end_entry(const struct trace *trace, const char *key, const char *text)
{
	(void)fputs(",\"args\":{", trace->out);
	put_string(trace->out, key, text);
	(void)fputs("}}", trace->out);
}

/* Slices overlap, so they are asynchronous events: those of one name share a track. */
static void put_slice(struct trace *trace, const char *name, const char *what, uint64_t ended,
		      uint64_t duration)
{
	trace->slices++;
	for (int end = 0; end <= 1; end++) {
		begin_entry(trace, end ? 'e' : 'b', name,
			    end ? ended : ended - ry_min(duration, ended));
		(void)fprintf(trace->out,
			      ",\"cat\":\"railyard\",\"id2\":{\"local\":\"%#" PRIx64 "\"}",
			      trace->slices);
		if (end)
			(void)fputc('}', trace->out);
		else
			end_entry(trace, "what", what);
	}
}

static void put_event(struct trace *trace, const struct ry_event *event)
{
	char what[LONGEST_TEXT], peer[2 * RY_PAGE_TEXT], name[LONGEST_TEXT];
	ry_event_describe(trace->page, event, what, sizeof(what));
	if (event->kind == RY_EVENT_SEND) {
		ry_peer_counters_describe(&trace->page->peers[event->peer], peer, sizeof(peer));
		(void)snprintf(name, sizeof(name), "send to %s", peer);
		put_slice(trace, name, what, event->ended, event->duration);
	} else if (event->kind == RY_EVENT_CHUNK) {
		(void)snprintf(name, sizeof(name), "write on %s",
			       trace->page->rails[event->rail].name);
		put_slice(trace, name, what, event->ended, event->duration);
	} else if (event->kind != RY_EVENT_NONE) {
		begin_entry(trace, 'i', event_names[event->kind], event->ended);
		(void)fputs(",\"s\":\"t\"", trace->out);
		end_entry(trace, "what", what);
	}
}

static void put_wait(struct trace *trace, const struct ry_wait *wait)
{
	char what[LONGEST_TEXT], peer[2 * RY_PAGE_TEXT], name[LONGEST_TEXT];
	ry_wait_describe(trace->page, wait, what, sizeof(what));
	ry_peer_counters_describe(&trace->page->peers[wait->peer], peer, sizeof(peer));
	(void)snprintf(name, sizeof(name), "waiting: %s with %s",
		       ry_wait_words(wait->reason).request, peer);
	put_slice(trace, name, what, trace->page->waits.taken_at, wait->age);
}

static void put_engine(struct trace *trace)
{
	const struct ry_page *page = trace->page;
	char name[LONGEST_TEXT];
	if (!trace->engine) {
		(void)snprintf(name, sizeof(name), "Railyard on %s", page->host);
		begin_entry(trace, 'M', "process_name", 0);
		end_entry(trace, "name", name);
	}
	(void)snprintf(name, sizeof(name), "engine on %s", page->rails[0].name);
	begin_entry(trace, 'M', "thread_name", 0);
	end_entry(trace, "name", name);
	uint64_t oldest = page->event_count - ry_min(page->event_count, RY_PAGE_EVENTS);
	for (uint64_t i = oldest; i < page->event_count; i++)
		put_event(trace, &page->events[i % RY_PAGE_EVENTS]);
	for (uint64_t i = 0; i < page->waits.count; i++)
		put_wait(trace, &page->waits.list[i]);
}

void ry_trace_write(FILE *out, const struct ry_page *const *pages, size_t count)
{
	struct trace trace = { .out = out };
	(void)fputs("{\"displayTimeUnit\":\"ms\",\"traceEvents\":[", out);
	for (; trace.engine < count; trace.engine++) {
		trace.page = pages[trace.engine];
		put_engine(&trace);
	}
	(void)fputs("\n]}\n", out);
}

int ry_save_new_file(const char *folder, const char *stem, const struct ry_page *page,
		     int (*write)(FILE *out, const void *what), const void *what,
		     char path[PATH_MAX])
{
	struct rlimit limit;
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < LARGEST_TRACE)
		return -EFBIG; /* rather than SIGXFSZ */
	(void)mkdir(folder, S_IRWXU);
	(void)snprintf(path, PATH_MAX, "%s/%s-%.*s-%" PRIu32 "-XXXXXX.json", folder, stem,
		       (int)strcspn(page->host, "/."), page->host, page->pid);
	int fd = mkostemps(path, strlen(".json"), O_CLOEXEC);
	if (fd < 0)
		return -errno;
	FILE *out = fdopen(fd, "w");
	int error = out ? write(out, what) : -errno;
	if (!error && (fflush(out) || ferror(out)))
		error = -errno;
	if ((out ? fclose(out) : close(fd)) && !error)
		error = -errno;
	if (error)
		unlink(path);
	return error;
}

static int write_trace(FILE *out, const void *what)
{
	const struct ry_page *page = what;
	ry_trace_write(out, &page, 1);
	return 0;
}

void ry_trace_save(struct ry_stats *stats, const char *folder, char *text, size_t size)
{
	text[0] = '\0';
	if (stats->traced)
		return;
	stats->traced = true;
	char path[PATH_MAX];
	int error =
		ry_save_new_file(folder, "railyard", stats->page, write_trace, stats->page, path);
	if (error)
		(void)snprintf(text, size, " Cannot write a trace in %s (RAILYARD_TRACE_DIR): %s.",
			       folder, strerror(-error));
	else
		(void)snprintf(text, size, " A trace is in %s.", path);
}
