#include "stats/ledger.h"

#include "base/log.h"
#include "base/system.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Nobody else can read a private page, so its accounts only name peers in our own messages. */
#define PRIVATE_PEERS 256

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ry_list shared_ledgers = { &shared_ledgers, &shared_ledgers };
static atomic_bool publishing;

static size_t page_size(size_t accounts)
{
	return sizeof(struct ry_page) + accounts * sizeof(struct ry_account);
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
	RY_LIST_EACH (ledger, &shared_ledgers, struct ry_ledger, link)
		ry_segment_disown(&ledger->segment);
	ry_list_disown(&shared_ledgers, &inherited);
	pthread_mutex_unlock(&lock);
}

static void start_publishing(void)
{
	publishing = !pthread_atfork(before_fork, in_parent, in_child);
}

void ry_ledgers_publish(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, start_publishing);
}

static bool has_same_rails(const struct ry_page *page, const struct ry_ledger_config *config)
{
	if (page->rail_count != config->rail_count)
		return false;
	for (unsigned i = 0; i < config->rail_count; i++)
		if (strncmp(page->rails[i].name, config->rails[i].name, RY_PAGE_TEXT - 1) != 0)
			return false;
	return true;
}

static struct ry_ledger *find_vacant(const struct ry_ledger_config *config)
{
	RY_LIST_EACH (ledger, &shared_ledgers, struct ry_ledger, link)
		if (!ledger->page->open && has_same_rails(ledger->page, config))
			return ledger;
	return NULL;
}

static bool share(struct ry_ledger *ledger)
{
	int error = ry_segment_open(&ledger->segment, RY_PAGE_NAME, page_size(RY_PAGE_PEERS));
	if (!error)
		error = ry_segment_commit(&ledger->segment, 0, page_size(1));
	if (error) {
		if (ledger->segment.start)
			ry_segment_close(&ledger->segment);
		RY_INFO("cannot share counters: %s%s. The job is not affected, but railyard top "
			"will not see this engine.",
			strerror(-error), error == -EFBIG ? " (ulimit -f)" : "");
		return false;
	}
	ledger->page = ledger->segment.start;
	ledger->capacity = RY_PAGE_PEERS;
	ry_list_append(&shared_ledgers, &ledger->link);
	return true;
}

static void title(struct ry_page *page, const struct ry_ledger_config *config)
{
	page->version = RY_PAGE_VERSION;
	page->pid = (uint32_t)getpid();
	page->rail_count = config->rail_count;
	page->account_count = RY_OTHER_PEERS + 1;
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

static struct ry_ledger *make(const struct ry_ledger_config *config)
{
	struct ry_ledger *ledger = ry_allocate(sizeof(*ledger));
	if (!ledger)
		return NULL;
	if (!publishing || !share(ledger)) {
		ledger->capacity = PRIVATE_PEERS;
		ledger->page = ry_map_pages(page_size(PRIVATE_PEERS));
	}
	if (!ledger->page) {
		free(ledger);
		return NULL;
	}
	title(ledger->page, config);
	return ledger;
}

int ry_ledger_open(const struct ry_ledger_config *config, struct ry_ledger **out)
{
	pthread_mutex_lock(&lock);
	struct ry_ledger *ledger = find_vacant(config);
	if (!ledger)
		ledger = make(config);
	if (ledger) {
		ledger->page->now = ledger->ticked_at = ry_now();
		ledger->page->open = true;
		ledger->traced = false;
		ledger->allowed_at = 0;
		ledger->sends = ledger->receives =
			(struct ry_sampler){ .countdown = 1, .weight = 1 };
		ry_ledger_tick(ledger, ledger->ticked_at);
		ry_ledger_record(ledger, (struct ry_event){ .kind = RY_EVENT_ENGINE_OPENED });
		*out = ledger;
	}
	pthread_mutex_unlock(&lock);
	return ledger ? 0 : -ENOMEM;
}

/* Clears all that tells of the present, and keeps the counters. */
static void vacate(struct ry_ledger *ledger)
{
	struct ry_page *page = ledger->page;
	ry_ledger_record(ledger, (struct ry_event){ .kind = RY_EVENT_ENGINE_CLOSED });
	page->open = false;
	page->waits.count = page->waits.total = 0;
	for (unsigned i = 0; i < page->rail_count; i++)
		page->rails[i].speed = (struct ry_speed){ 0 };
	for (uint64_t i = 0; i < page->account_count; i++) {
		struct ry_account *account = &page->accounts[i];
		account->presence = RY_PRESENCE_GONE;
		account->pending = 0;
		account->speed = (struct ry_speed){ 0 };
		for (unsigned rail = 0; rail < page->rail_count; rail++)
			memset(account->shares[rail].health, RY_HEALTH_UNTRIED, RY_PAGE_RAILS);
	}
	ledger->dormant_accounts = (unsigned)page->account_count;
}

static void free_shared_if_all_vacant(void)
{
	RY_LIST_EACH (ledger, &shared_ledgers, struct ry_ledger, link)
		if (ledger->page->open)
			return;
	RY_LIST_EACH (ledger, &shared_ledgers, struct ry_ledger, link) {
		ry_segment_close(&ledger->segment);
		free(ledger);
	}
	ry_list_init(&shared_ledgers);
}

void ry_ledger_close(struct ry_ledger *ledger)
{
	if (!ledger)
		return;
	if (!ledger->segment.start) {
		ry_unmap_pages(ledger->page, page_size(PRIVATE_PEERS));
		free(ledger);
		return;
	}
	pthread_mutex_lock(&lock);
	vacate(ledger);
	free_shared_if_all_vacant();
	pthread_mutex_unlock(&lock);
}

static uint32_t find_dormant(const struct ry_ledger *ledger, const char *host, uint32_t pid)
{
	for (uint32_t i = RY_OTHER_PEERS + 1; i < ledger->dormant_accounts; i++) {
		const struct ry_account *account = &ledger->page->accounts[i];
		if (account->pid == pid && strncmp(account->host, host, RY_PAGE_TEXT - 1) == 0 &&
		    account->presence == RY_PRESENCE_GONE)
			return i;
	}
	return RY_OTHER_PEERS;
}

uint32_t ry_ledger_admit(struct ry_ledger *ledger, const char *host, uint32_t pid)
{
	uint32_t dormant = find_dormant(ledger, host, pid);
	if (dormant != RY_OTHER_PEERS)
		return dormant;
	uint64_t count = ledger->page->account_count;
	if (count == ledger->capacity ||
	    (ledger->segment.start &&
	     ry_segment_commit(&ledger->segment, page_size(count), sizeof(struct ry_account))))
		return RY_OTHER_PEERS;
	ledger->page->account_count++;
	return (uint32_t)count;
}
