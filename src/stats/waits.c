/* Keeps the list of waiting requests, and puts it into words. */
#include "stats/waits.h"

#include "base/numbers.h"
#include "base/system.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define IN_A_SUMMARY 3

static const struct ry_wait_words words[RY_WAIT_REASONS + 1] = {
	[RY_WAIT_ACCEPT] = { "connect", "the peer to answer", false },
	[RY_WAIT_CTS] = { "send", "the peer to post its receive", true },
	[RY_WAIT_DELIVERY] = { "send", "the network to deliver its data", true },
	[RY_WAIT_RETRY] = { "send", "the peer to allow a retry", true },
	[RY_WAIT_MESSAGE] = { "receive", "the peer to send", true },
	[RY_WAIT_CHUNKS] = { "receive", "the rest of its data", true },
	[RY_WAIT_GPU_COPY] = { "receive", "the NIC to copy it to the GPU", true },
	[RY_WAIT_FLUSH] = { "flush", "the NIC to read from the GPU", false },
	[RY_WAIT_ROOM] = { "send", "the peer to make room", false },
	[RY_WAIT_CONNECT] = { "accept", "a peer to connect", false },
	[RY_WAIT_REASONS] = { "request", "something unknown", false },
};

struct ry_wait_words ry_wait_words(uint32_t reason)
{
	return words[reason < RY_WAIT_REASONS ? reason : RY_WAIT_REASONS];
}

void ry_waits_begin(struct ry_stats *stats)
{
	struct ry_waits *waits = &stats->page->waits;
	__atomic_add_fetch(&waits->edition, 1, __ATOMIC_RELAXED);
	atomic_thread_fence(memory_order_release); /* No later store may be seen before that one. */
	waits->taken_at = stats->page->now;
	waits->count = waits->total = 0;
}

static uint64_t find_youngest(const struct ry_waits *waits)
{
	uint64_t youngest = 0;
	for (uint64_t i = 1; i < waits->count; i++)
		if (waits->list[i].age < waits->list[youngest].age)
			youngest = i;
	return youngest;
}

void ry_waits_add(struct ry_stats *stats, const struct ry_wait *wait)
{
	struct ry_waits *waits = &stats->page->waits;
	waits->total += 1 + wait->behind;
	if (waits->count < RY_PAGE_WAITS)
		waits->list[waits->count++] = *wait;
	else if (wait->age > waits->list[stats->youngest_wait].age + RY_WAITS_PERIOD)
		waits->list[stats->youngest_wait] = *wait;
	else
		return;
	if (waits->count == RY_PAGE_WAITS)
		stats->youngest_wait = find_youngest(waits);
}

void ry_waits_end(struct ry_stats *stats)
{
	__atomic_add_fetch(&stats->page->waits.edition, 1, __ATOMIC_RELEASE);
}

static int oldest_first(const void *left, const void *right)
{
	const struct ry_wait *a = left, *b = right;
	if (a->age != b->age)
		return a->age > b->age ? -1 : 1;
	if (a->comm != b->comm)
		return a->comm < b->comm ? -1 : 1;
	return RY_COMPARE(a->behind, b->behind);
}

void ry_waits_sort(struct ry_waits *waits)
{
	qsort(waits->list, waits->count, sizeof(waits->list[0]), oldest_first);
}

void ry_peer_counters_describe(const struct ry_peer_counters *counters, char *text, size_t size)
{
	if (counters->host[0])
		(void)snprintf(text, size, "%.24s%s (process %" PRIu32 ")",
			       ry_say_rank_on(&counters->launch).text, counters->host,
			       counters->pid);
	else if (counters->address[0])
		(void)snprintf(text, size, "the peer at %s", counters->address);
	else
		(void)snprintf(text, size, RY_OTHER_PEERS_NAME);
}

void ry_wait_describe(const struct ry_page *page, const struct ry_wait *wait, char *text,
		      size_t size)
{
	char peer[2 * RY_PAGE_TEXT], message[RY_PAGE_TEXT] = "";
	ry_peer_counters_describe(&page->peers[wait->peer], peer, sizeof(peer));
	if (ry_wait_words(wait->reason).has_message)
		(void)snprintf(message, sizeof(message), " (%" PRIu32 " bytes, tag %" PRId32 ")",
			       wait->size, wait->tag);
	(void)snprintf(text, size, "a%s %s%s with %s, %" PRIu64 " ms for %s",
		       wait->reason == RY_WAIT_CONNECT ? "n" : "",
		       ry_wait_words(wait->reason).request, message, peer, wait->age / RY_MS,
		       ry_wait_words(wait->reason).object);
}

void ry_waits_summarize(const struct ry_page *page, uint32_t first, char *text, size_t size)
{
	const struct ry_waits *waits = &page->waits;
	text[0] = '\0';
	uint64_t told = 0;
	for (int others = 0; others <= 1; others++) {
		for (uint64_t i = 0; i < waits->count && told < IN_A_SUMMARY; i++) {
			if ((waits->list[i].peer != first) != others)
				continue;
			char wait[4 * RY_PAGE_TEXT];
			ry_wait_describe(page, &waits->list[i], wait, sizeof(wait));
			ry_text_add(text, size, "", "%s %s", told++ ? ";" : " Waiting:", wait);
		}
	}
	if (waits->total > told)
		ry_text_add(text, size, "", "; and %" PRIu64 " more", waits->total - told);
	if (told)
		ry_text_add(text, size, "", ".");
}
