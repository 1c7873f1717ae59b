/* Finds the stats pages of processes through /proc, and makes checked copies. */
#include "cli/observe/source.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/system.h"
#include "cli/process.h"
#include "stats/waits.h"

#define PAGE_LINK "/memfd:" RY_PAGE_NAME " (deleted)"
#define PROGRESS_THREAD "railyard-poll"
#define TRIES_FOR_WHOLE_WAITS 5

_Static_assert(RY_JOB_NAME_MAX == RY_PAGE_TEXT, "all texts are cleaned alike");

static bool read_at(int fd, void *bytes, size_t size, size_t offset)
{
	return pread(fd, bytes, size, (off_t)offset) == (ssize_t)size;
}

static void clean(char text[RY_PAGE_TEXT])
{
	text[RY_PAGE_TEXT - 1] = '\0';
	ry_make_plain(text);
}

static void sanitize(struct ry_page *page)
{
	clean(page->host);
	clean(page->provider);
	clean(page->launch.job);
	for (unsigned i = 0; i < RY_PAGE_RAILS; i++)
		clean(page->rails[i].name);
	for (uint64_t i = 0; i < page->peer_count; i++) {
		clean(page->peers[i].host);
		clean(page->peers[i].address);
		clean(page->peers[i].launch.job);
		for (unsigned rail = 0; rail < RY_PAGE_RAILS; rail++)
			page->peers[i].nics[rail][RY_PAGE_NIC_NAME - 1] = '\0';
	}
	page->waits.count = ry_min(page->waits.count, RY_PAGE_WAITS);
	for (uint64_t i = 0; i < page->waits.count; i++)
		if (page->waits.list[i].peer >= page->peer_count)
			page->waits.list[i].peer = RY_OTHER_PEERS;
	ry_waits_sort(&page->waits);
	for (struct ry_event *event = page->events; event < page->events + RY_PAGE_EVENTS; event++)
		if (event->kind >= RY_EVENT_KINDS || event->peer >= page->peer_count ||
		    event->rail >= page->rail_count)
			*event = (struct ry_event){ .kind = RY_EVENT_NONE };
}

/* One copy is made in any order, so a word that vouches for others is read by itself. */
static bool read_in_order(int fd, uint64_t *word, size_t offset)
{
	atomic_thread_fence(memory_order_acquire);
	bool whole = read_at(fd, word, sizeof(*word), offset);
	atomic_thread_fence(memory_order_acquire);
	return whole;
}

/* A writer that was stopped in the middle leaves a part of the list, which is better than none. */
static bool read_head(int fd, struct ry_page *page)
{
	for (int tries = 1;; tries++) {
		uint64_t events, before, after;
		if (!read_in_order(fd, &events, offsetof(struct ry_page, event_count)) ||
		    !read_in_order(fd, &before, offsetof(struct ry_page, waits.edition)) ||
		    !read_at(fd, page, sizeof(*page), 0) ||
		    !read_in_order(fd, &after, offsetof(struct ry_page, waits.edition)))
			return false;
		page->event_count = events;
		if ((before == after && after % 2 == 0) || tries == TRIES_FOR_WHOLE_WAITS)
			return true;
		ry_sleep(RY_MS);
	}
}

/* Only the magic, the version and the pid keep their places in every version. */
static enum ry_read_error copy_page(int fd, uint32_t own_pid, struct ry_page **copy)
{
	struct ry_page *page = *copy = ry_resize(NULL, 1, sizeof(*page));
	uint64_t magic;
	if (!read_in_order(fd, &magic, offsetof(struct ry_page, magic)) || !magic ||
	    !read_at(fd, page, offsetof(struct ry_page, open), 0))
		return RY_READ_NO_PAGE; /* It is being made. */
	if (page->magic != RY_PAGE_MAGIC)
		return RY_READ_DAMAGED;
	if (page->pid != own_pid)
		return RY_READ_NO_PAGE; /* It was inherited. */
	if (page->version != RY_PAGE_VERSION)
		return RY_READ_VERSION;
	if (!read_head(fd, page) || !page->rail_count || page->rail_count > RY_PAGE_RAILS ||
	    !page->peer_count || page->peer_count > RY_PAGE_PEERS)
		return RY_READ_DAMAGED;
	size_t peers_size = page->peer_count * sizeof(struct ry_peer_counters);
	page = *copy = ry_resize(page, 1, sizeof(*page) + peers_size);
	if (!read_at(fd, page->peers, peers_size, sizeof(*page)))
		return RY_READ_DAMAGED;
	sanitize(page);
	return RY_READ_OK;
}

/* Returns the pid by which the process knows itself. */
static uint32_t read_status(struct ry_source *source)
{
	ry_read_line(source->command, sizeof(source->command), "/proc/%d/comm", source->pid);
	clean(source->command);
	char line[256];
	FILE *status = fopen(ry_say("/proc/%d/status", source->pid).text, "re");
	uint32_t own_pid = (uint32_t)source->pid;
	while (status && fgets(line, sizeof(line), status)) {
		if (strncmp(line, "State:\t", strlen("State:\t")) == 0)
			source->stopped = (line[strlen("State:\t")] | ('a' - 'A')) == 't';
		else if (strncmp(line, "NSpid:\t", strlen("NSpid:\t")) == 0)
			own_pid = (uint32_t)strtoul(strrchr(line, '\t'), NULL, 10);
	}
	if (status)
		(void)fclose(status);
	return own_pid;
}

static enum ry_read_error take_if_page(struct ry_source *source, int folder, const char *name)
{
	char link[sizeof(PAGE_LINK) + 1] = "";
	if (readlinkat(folder, name, link, sizeof(link) - 1) < 0 && errno == EACCES)
		return RY_READ_DENIED;
	if (strcmp(link, PAGE_LINK) != 0)
		return RY_READ_NO_PAGE;
	int fd = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	if (fd < 0)
		return errno == EACCES ? RY_READ_DENIED : RY_READ_NO_PAGE;
	struct ry_page *page;
	enum ry_read_error error = copy_page(fd, read_status(source), &page);
	close(fd);
	if (error) {
		free(page);
		return error;
	}
	*RY_APPEND(source->pages, source->page_count) = page;
	return RY_READ_OK;
}

void ry_source_read(pid_t pid, struct ry_source *source)
{
	*source = (struct ry_source){ .pid = pid, .error = RY_READ_NO_PAGE };
	DIR *descriptors = opendir(ry_say("/proc/%d/fd", pid).text);
	if (!descriptors) {
		source->error = errno == EACCES ? RY_READ_DENIED : RY_READ_ABSENT;
		return;
	}
	for (const struct dirent *entry; (entry = readdir(descriptors));) {
		enum ry_read_error error = take_if_page(source, dirfd(descriptors), entry->d_name);
		if (error > source->error)
			source->error = error;
	}
	closedir(descriptors);
	if (source->page_count)
		source->error = RY_READ_OK;
}

void ry_source_free(struct ry_source *source)
{
	for (size_t i = 0; i < source->page_count; i++)
		free(source->pages[i]);
	free(source->pages);
	*source = (struct ry_source){ 0 };
}

/* Even if it cannot be read. */
static bool runs_railyard(const struct ry_source *source)
{
	if (source->error == RY_READ_DENIED)
		return ry_count_threads(source->pid, PROGRESS_THREAD) > 0;
	return source->page_count || source->error > RY_READ_DENIED;
}

/* The job of an unreadable process is unknown, so it may be the one. */
static bool is_selected(const struct ry_source *source, const struct ry_pid_list *selection)
{
	if (selection->job && source->page_count)
		return strcmp(source->pages[0]->launch.job, selection->job) == 0;
	return selection->count || runs_railyard(source);
}

static struct ry_pid_list list_every_process(void)
{
	struct ry_pid_list all = { 0 };
	DIR *processes = opendir("/proc");
	if (!processes)
		RY_DIE("cannot list the processes in /proc: %m");
	for (const struct dirent *entry; (entry = readdir(processes));)
		if (isdigit((unsigned char)*entry->d_name))
			*RY_APPEND(all.pids, all.count) = (pid_t)strtol(entry->d_name, NULL, 10);
	closedir(processes);
	return all;
}

void ry_sources_read(const struct ry_pid_list *selection,
		     void (*take)(void *context, struct ry_source *source), void *context)
{
	struct ry_pid_list list = selection->count ? *selection : list_every_process();
	for (size_t i = 0; i < list.count; i++) {
		struct ry_source source;
		ry_source_read(list.pids[i], &source);
		if (is_selected(&source, selection))
			take(context, &source);
		else
			ry_source_free(&source);
	}
	if (!selection->count)
		free(list.pids);
}

struct ry_words ry_say_read_error(const struct ry_source *source)
{
	static const char *const causes[] = {
		[RY_READ_OK] = "can be read.",
		[RY_READ_ABSENT] = "does not exist. 'railyard stats' lists those that run "
				   "Railyard.",
		[RY_READ_NO_PAGE] = "shows no counters: it has no Railyard connection, or its "
				    "log says why with NCCL_DEBUG=INFO.",
		[RY_READ_DENIED] = "cannot be read: it is another user's, or not dumpable. "
				   "Try as that user, or as root.",
		[RY_READ_VERSION] = "runs another release of Railyard. Use the railyard "
				    "command that came with it.",
		[RY_READ_DAMAGED] = "has damaged counters.",
	};
	return ry_say("process %d %s", source->pid, causes[source->error]);
}
