/* Keeps an engine's page: opens and closes it, runs its clock, and picks the messages to time.
 * A shared page is a memfd, which other processes of the same user find through /proc/PID/fd.
 * Having no name in any file system, it ends with the process. */
#include "stats/stats.h"

#include "base/log.h"
#include "base/numbers.h"
#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* Nobody else can read a private page, so its entries only serve to name peers in our own log. */
#define PRIVATE_PEERS 256
#define GONE_PEERS_KEPT 64

#define ALLOWANCE 128
#define ALLOWANCE_PERIOD (250 * RY_MS)
#define MESSAGES_PER_SAMPLE 61 /* a prime, so as not to keep step with a collective */
#define SPEED_MEMORY (500 * RY_MS)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ry_list shared_stats = { &shared_stats, &shared_stats };
static atomic_bool publishing;

static size_t page_size(size_t peers)
{
	return sizeof(struct ry_page) + peers * sizeof(struct ry_peer_counters);
}

static void before_fork(void)
{
	pthread_mutex_lock(&lock);
}

static void in_parent(void)
{
	pthread_mutex_unlock(&lock);
}

/* A data loader must neither count into its parent's pages nor keep them alive. */
static void in_child(void)
{
	static struct ry_list *volatile inherited;
	RY_LIST_EACH (stats, &shared_stats, struct ry_stats, link) {
		(void)mmap(stats->page, page_size(stats->capacity), PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
		close(stats->fd);
		stats->fd = -1;
	}
	ry_list_disown(&shared_stats, &inherited);
	pthread_mutex_unlock(&lock);
}

static void start_publishing(void)
{
	publishing = !pthread_atfork(before_fork, in_parent, in_child);
}

void ry_stats_publish(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, start_publishing);
}

static bool has_same_rails(const struct ry_page *page, const struct ry_stats_config *config)
{
	if (page->rail_count != config->rail_count)
		return false;
	for (unsigned i = 0; i < config->rail_count; i++)
		if (strncmp(page->rails[i].name, config->rails[i].name, RY_PAGE_TEXT - 1) != 0)
			return false;
	return true;
}

static struct ry_stats *find_closed(const struct ry_stats_config *config)
{
	RY_LIST_EACH (stats, &shared_stats, struct ry_stats, link)
		if (!stats->page->open && has_same_rails(stats->page, config))
			return stats;
	return NULL;
}

/* Gets memory for a range, whose first touch could otherwise raise SIGBUS. */
static bool commit(int fd, size_t offset, size_t length)
{
	return !TEMP_FAILURE_RETRY(fallocate(fd, 0, (off_t)offset, (off_t)length));
}

/* Returns 0 or -errno. */
static int map_shared(struct ry_stats *stats)
{
	size_t size = page_size(RY_PAGE_PEERS);
	/* Going past this limit would not just fail, but raise SIGXFSZ. */
	struct rlimit limit;
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < size)
		return -EFBIG;
	int fd = memfd_create(RY_PAGE_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0)
		return -errno;
	void *page = MAP_FAILED;
	/* If another process could shrink it, the job would get SIGBUS. */
	if (!fchmod(fd, S_IRUSR) && !ftruncate(fd, (off_t)size) &&
	    !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) &&
	    commit(fd, 0, page_size(1)))
		page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (page == MAP_FAILED) {
		int error = -errno;
		close(fd);
		return error;
	}
	madvise(page, size, MADV_DONTDUMP); /* A core dump would fill in every hole. */
	*stats = (struct ry_stats){ .page = page, .fd = fd, .capacity = RY_PAGE_PEERS };
	ry_list_append(&shared_stats, &stats->link);
	return 0;
}

static void fill_header(struct ry_page *page, const struct ry_stats_config *config)
{
	page->version = RY_PAGE_VERSION;
	page->pid = (uint32_t)getpid();
	page->network = config->network;
	page->launch = config->launch;
	page->rail_count = config->rail_count;
	page->peer_count = RY_OTHER_PEERS + 1;
	(void)snprintf(page->host, sizeof(page->host), "%s", config->host);
	(void)snprintf(page->provider, sizeof(page->provider), "%s", config->provider);
	for (unsigned i = 0; i < config->rail_count; i++) {
		struct ry_page_rail *rail = &page->rails[i];
		(void)snprintf(rail->name, sizeof(rail->name), "%s", config->rails[i].name);
		rail->speed_mbps = config->rails[i].speed_mbps;
		rail->standby = config->rails[i].standby;
	}
	__atomic_store_n(&page->magic, RY_PAGE_MAGIC, __ATOMIC_RELEASE);
}

static struct ry_stats *make(const struct ry_stats_config *config)
{
	struct ry_stats *stats = ry_allocate(sizeof(*stats));
	if (!stats)
		return NULL;
	int error = publishing ? map_shared(stats) : 0;
	if (error)
		RY_INFO("cannot share counters: %s%s. The job is not affected, but railyard top "
			"will not see this engine.",
			strerror(-error), error == -EFBIG ? " (ulimit -f)" : "");
	if (!stats->page)
		*stats = (struct ry_stats){ ry_map_pages(page_size(PRIVATE_PEERS)), .fd = -1,
					    .capacity = PRIVATE_PEERS };
	if (!stats->page) {
		free(stats);
		return NULL;
	}
	fill_header(stats->page, config);
	return stats;
}

int ry_stats_open(const struct ry_stats_config *config, struct ry_stats **out)
{
	pthread_mutex_lock(&lock);
	struct ry_stats *stats = find_closed(config);
	if (!stats)
		stats = make(config);
	if (stats) {
		stats->page->now = stats->page->sampled_at = stats->ticked_at = ry_now();
		stats->page->moved_at = stats->page->sent_at = stats->ticked_at;
		memset(stats->page->moments, RY_STANCE_UNKNOWN, RY_MOMENTS);
		stats->page->open = true;
		stats->traced = false;
		stats->allowed_at = 0;
		stats->sends = stats->receives = (struct ry_sampler){ .countdown = 1, .weight = 1 };
		ry_stats_tick(stats, stats->ticked_at);
		ry_stats_record(stats, (struct ry_event){ .kind = RY_EVENT_ENGINE_OPENED });
		*out = stats;
	}
	pthread_mutex_unlock(&lock);
	return stats ? 0 : -ENOMEM;
}

static bool is_owned(const struct ry_stats *stats, uint32_t index)
{
	return stats->owned[index / 64] & RY_BIT(index % 64);
}

/* Clears all that tells of the present, and keeps the counters. */
void ry_stats_remove_peer(struct ry_stats *stats, uint32_t index)
{
	struct ry_peer_counters *counters = &stats->page->peers[index];
	if (!is_owned(stats, index))
		return;
	stats->owned[index / 64] &= ~RY_BIT(index % 64);
	stats->vacant++;
	counters->presence = RY_PRESENCE_GONE;
	counters->pending = 0;
	counters->speed = (struct ry_speed){ 0 };
	for (unsigned rail = 0; rail < stats->page->rail_count; rail++)
		memset(counters->rails[rail].health, RY_HEALTH_UNTRIED, RY_PAGE_RAILS);
}

static void mark_closed(struct ry_stats *stats)
{
	struct ry_page *page = stats->page;
	ry_stats_record(stats, (struct ry_event){ .kind = RY_EVENT_ENGINE_CLOSED });
	page->open = false;
	page->waits.count = page->waits.total = 0;
	for (unsigned i = 0; i < page->rail_count; i++)
		page->rails[i].speed = (struct ry_speed){ 0 };
	page->peers[RY_OTHER_PEERS].speed = (struct ry_speed){ 0 };
	for (uint32_t i = 0; i < page->peer_count; i++)
		ry_stats_remove_peer(stats, i);
}

static void free_shared_if_all_closed(void)
{
	RY_LIST_EACH (stats, &shared_stats, struct ry_stats, link)
		if (stats->page->open)
			return;
	RY_LIST_EACH (stats, &shared_stats, struct ry_stats, link) {
		munmap(stats->page, page_size(stats->capacity));
		close(stats->fd);
		free(stats);
	}
	ry_list_init(&shared_stats);
}

void ry_stats_close(struct ry_stats *stats)
{
	if (!stats)
		return;
	if (stats->fd < 0) {
		ry_unmap_pages(stats->page, page_size(stats->capacity));
		free(stats);
		return;
	}
	pthread_mutex_lock(&lock);
	mark_closed(stats);
	free_shared_if_all_closed();
	pthread_mutex_unlock(&lock);
}

/* Another engine's page changes meanwhile, so it is read as the commands read it. */
static struct ry_page *copy_of_other(const struct ry_stats *stats)
{
	uint64_t count;
	if (pread(stats->fd, &count, sizeof(count), offsetof(struct ry_page, peer_count)) < 0)
		return NULL;
	struct ry_page *copy = malloc(page_size(count));
	if (copy && pread(stats->fd, copy, page_size(count), 0) == (ssize_t)page_size(count)) {
		copy->peer_count = count;
		return copy;
	}
	free(copy);
	return NULL;
}

size_t ry_stats_copy_pages(const struct ry_stats *stats, struct ry_page ***copies)
{
	size_t room = 1, count = 0, size = page_size(stats->page->peer_count);
	pthread_mutex_lock(&lock);
	RY_LIST_EACH (other, &shared_stats, struct ry_stats, link)
		room++;
	struct ry_page **pages = *copies = calloc(room, sizeof(struct ry_page *));
	if (pages && (*pages = malloc(size))) {
		memcpy(pages[count++], stats->page, size);
		RY_LIST_EACH (other, &shared_stats, struct ry_stats, link)
			if (other != stats && (pages[count] = copy_of_other(other)))
				count++;
	}
	pthread_mutex_unlock(&lock);
	return count;
}

static uint32_t find_old_peer(const struct ry_stats *stats, const char *host, uint32_t pid)
{
	for (uint32_t i = RY_OTHER_PEERS + 1; stats->vacant && i < stats->page->peer_count; i++) {
		const struct ry_peer_counters *counters = &stats->page->peers[i];
		if (!is_owned(stats, i) && counters->pid == pid &&
		    strncmp(counters->host, host, RY_PAGE_TEXT - 1) == 0)
			return i;
	}
	return RY_OTHER_PEERS;
}

/* The counters and events of a vacant entry go to the "others", so that totals never fall. */
static uint32_t reuse_entry(struct ry_stats *stats)
{
	struct ry_page *page = stats->page;
	do
		stats->hand = stats->hand % (page->peer_count - 1) + 1;
	while (is_owned(stats, stats->hand));
	/* From `bulk_sent` on, an entry is all 64-bit sums, or 0 once it is vacant. */
	uint64_t *sums = (void *)&page->peers[RY_OTHER_PEERS],
		 *old = (void *)&page->peers[stats->hand];
	for (size_t i = offsetof(struct ry_peer_counters, bulk_sent) / sizeof(*sums);
	     i < sizeof(*page->peers) / sizeof(*sums); i++)
		sums[i] += old[i];
	memset(old, 0, sizeof(*page->peers));
	for (unsigned i = 0; i < RY_PAGE_EVENTS; i++)
		if (page->events[i].peer == stats->hand)
			page->events[i].peer = RY_OTHER_PEERS;
	return stats->hand;
}

uint32_t ry_stats_add_peer(struct ry_stats *stats, const char *host, uint32_t pid)
{
	uint32_t index = find_old_peer(stats, host, pid), count = stats->page->peer_count;
	if (index == RY_OTHER_PEERS && stats->vacant > GONE_PEERS_KEPT)
		index = reuse_entry(stats);
	if (index != RY_OTHER_PEERS)
		stats->vacant--;
	else if (count < stats->capacity &&
		 (stats->fd < 0 ||
		  commit(stats->fd, page_size(count), sizeof(struct ry_peer_counters))))
		index = stats->page->peer_count++;
	stats->owned[index / 64] |= index == RY_OTHER_PEERS ? 0 : RY_BIT(index % 64);
	return index;
}

uint64_t ry_stats_clock(struct ry_stats *stats)
{
	return stats->page->now = ry_max(stats->page->now, ry_now());
}

unsigned ry_sampler_take(struct ry_sampler *sampler)
{
	unsigned weight = sampler->weight;
	sampler->countdown = sampler->weight = sampler->allowance ? 1 : MESSAGES_PER_SAMPLE;
	sampler->allowance -= sampler->allowance > 0;
	return weight;
}

/* The very next message is timed, and stands for those skipped so far. */
static void renew_allowance(struct ry_sampler *sampler)
{
	sampler->weight -= sampler->countdown - 1;
	sampler->countdown = 1;
	sampler->allowance = ALLOWANCE;
}

void ry_speed_age(struct ry_speed *speed, uint64_t now)
{
	if (speed->under_way && now > speed->counted_until) {
		speed->recent_time += now - speed->counted_until;
		speed->counted_until = now;
	}
	while (speed->recent_time > SPEED_MEMORY) {
		speed->recent_bytes /= 2;
		speed->recent_time /= 2;
	}
}

uint64_t ry_stats_tick(struct ry_stats *stats, uint64_t now)
{
	struct ry_page *page = stats->page;
	uint64_t elapsed = now - stats->ticked_at;
	stats->ticked_at = now;
	page->now = ry_max(page->now, now);
	for (unsigned i = 0; i < page->rail_count; i++)
		ry_speed_age(&page->rails[i].speed, now);
	if (now - stats->allowed_at >= ALLOWANCE_PERIOD) {
		stats->allowed_at = now;
		renew_allowance(&stats->sends);
		renew_allowance(&stats->receives);
	}
	return elapsed;
}
