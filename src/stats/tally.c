#include "stats/tally.h"

#include "base/system.h"

#include <stdio.h>

/* From here on the clock costs nothing by comparison, and latency no longer hides a link's speed.
 */
#define LARGE (128 * RY_KIB)
#define SMALL_PER_SAMPLE 61 /* a prime, so as not to keep step with a collective */
#define SPEED_MEMORY (500 * RY_MS)

static void note(const struct ry_tally *tally, struct ry_event event)
{
	event.peer = tally->index;
	ry_ledger_record(tally->ledger, event);
}

static void use_account(struct ry_tally *tally, uint32_t index)
{
	tally->index = index;
	tally->account = &tally->ledger->page->accounts[index];
	tally->sending = &tally->account->shares[tally->sending_rail].sent;
	tally->receiving = &tally->account->shares[tally->receiving_rail].received;
}

void ry_tally_init(struct ry_tally *tally, struct ry_ledger *ledger)
{
	*tally = (struct ry_tally){ .ledger = ledger };
	use_account(tally, RY_OTHER_PEERS);
}

/* Returns the eager messages since the last call, as an event. */
static struct ry_event take_eager_news(struct ry_tally *tally)
{
	uint64_t sent = 0, received = 0;
	for (unsigned rail = 0; rail < tally->ledger->page->rail_count; rail++) {
		sent += tally->account->shares[rail].sent.eager_messages;
		received += tally->account->shares[rail].received.eager_messages;
	}
	struct ry_event event = { .kind = RY_EVENT_EAGER,
				  .value = (uint32_t)(sent - tally->recorded_sent),
				  .detail = (int32_t)(received - tally->recorded_received) };
	tally->recorded_sent = sent;
	tally->recorded_received = received;
	return event;
}

void ry_tally_name(struct ry_tally *tally, const char *host, uint32_t pid, const char *address)
{
	tally->named = true;
	if (tally->index == RY_OTHER_PEERS) {
		use_account(tally, ry_ledger_admit(tally->ledger, host, pid));
		if (tally->index == RY_OTHER_PEERS)
			return;
		take_eager_news(tally);
		tally->account->presence = RY_PRESENCE_ANSWERING;
		note(tally, (struct ry_event){ .kind = RY_EVENT_PEER_MET });
	}
	struct ry_account *account = tally->account;
	account->pid = pid;
	(void)snprintf(account->host, sizeof(account->host), "%.*s", RY_PAGE_TEXT - 1, host);
	(void)snprintf(account->address, sizeof(account->address), "%s", address);
}

static uint64_t read_clock(const struct ry_tally *tally, uint64_t now)
{
	struct ry_page *page = tally->ledger->page;
	page->now = ry_max(page->now, now ? now : ry_now());
	return page->now;
}

static void add_sample(struct ry_histogram *histogram, uint64_t time, uint32_t message_size)
{
	uint64_t weight = message_size >= LARGE ? 1 : SMALL_PER_SAMPLE;
	uint64_t microseconds = ry_divide_up(time, RY_US);
	unsigned bucket = microseconds > 1 ? 64 - (unsigned)__builtin_clzll(microseconds - 1) : 0;
	histogram->buckets[ry_min(bucket, RY_BUCKETS - 1)] += weight;
	histogram->total_time += weight * time;
}

void ry_tally_send_began(struct ry_tally *tally, struct ry_send_tally *send, uint32_t size,
			 int32_t tag)
{
	*send = (struct ry_send_tally){ .size = size, .tag = tag };
	if (size < LARGE && tally->untimed_sends--)
		return;
	if (size < LARGE)
		tally->untimed_sends = SMALL_PER_SAMPLE - 1;
	send->began = read_clock(tally, 0);
}

static void count_part(struct ry_traffic *traffic, uint8_t *rails, unsigned rail, uint32_t length)
{
	traffic->bulk_bytes += length;
	traffic->bulk_messages += !(*rails & RY_BIT(rail));
	*rails |= RY_BIT(rail);
}

void ry_tally_send_ended(struct ry_tally *tally, struct ry_send_tally *send)
{
	struct ry_account *account = tally->account;
	account->bulk_sent++;
	/* A chunk in doubt that is not repeated has arrived after all. */
	if (send->counted < send->size)
		count_part(&account->shares[send->doubted_rail].sent, &send->rails,
			   send->doubted_rail, send->size - send->counted);
	if (!send->began)
		return;
	uint64_t duration = read_clock(tally, 0) - send->began;
	add_sample(&account->completion, duration, send->size);
	note(tally, (struct ry_event){ .kind = RY_EVENT_SEND,
				       .duration = duration,
				       .value = send->size,
				       .detail = send->tag });
}

static void speed_start(struct ry_speed *speed, uint64_t now)
{
	if (!speed->under_way++)
		speed->counted_until = now;
}

static void speed_stop(struct ry_speed *speed, uint64_t bytes, uint64_t now)
{
	speed->under_way--;
	speed->recent_bytes += bytes;
	speed->recent_time += now - speed->counted_until;
	speed->counted_until = now;
	while (speed->recent_time > SPEED_MEMORY) {
		speed->recent_bytes /= 2;
		speed->recent_time /= 2;
	}
}

uint64_t ry_tally_time_chunk(struct ry_tally *tally, const struct ry_send_tally *send,
			     unsigned rail, uint64_t now)
{
	now = read_clock(tally, now);
	if (send->size >= LARGE) {
		speed_start(&tally->ledger->page->rails[rail].speed, now);
		speed_start(&tally->account->speed, now);
	}
	return now;
}

void ry_tally_chunk_ended(struct ry_tally *tally, struct ry_send_tally *send, unsigned rail,
			  uint32_t length, bool delivered, uint64_t began, uint64_t now)
{
	if (delivered) {
		count_part(&tally->account->shares[rail].sent, &send->rails, rail, length);
		send->counted += length;
	} else {
		send->doubted_rail = (uint8_t)rail;
	}
	if (!send->began)
		return;
	now = read_clock(tally, now);
	struct ry_page_rail *page_rail = &tally->ledger->page->rails[rail];
	if (send->size >= LARGE) {
		speed_stop(&page_rail->speed, delivered ? length : 0, now);
		speed_stop(&tally->account->speed, delivered ? length : 0, now);
	}
	if (delivered)
		add_sample(&page_rail->completion, now - began, send->size);
	note(tally, (struct ry_event){ .kind = RY_EVENT_CHUNK,
				       .rail = (uint8_t)rail,
				       .duration = now - began,
				       .value = length,
				       .detail = delivered });
}

static bool uses_one_rail_at_a_time(const struct ry_page *page)
{
	return page->rail_count == 1 || (page->rail_count == 2 && page->rails[1].standby);
}

void ry_tally_bulk_received(struct ry_tally *tally, const struct ry_receive_tally *receive,
			    uint64_t arrived, uint32_t size, int32_t tag)
{
	struct ry_share *shares = tally->account->shares;
	tally->account->bulk_received++;
	uint8_t rails = 0;
	uint32_t untold = size;
	RY_EACH_BIT (chunk, arrived) {
		uint64_t offset = chunk * receive->chunk_size;
		if (offset >= size)
			break;
		uint32_t length = (uint32_t)ry_min(receive->chunk_size, size - offset);
		unsigned rail = receive->rail_of_chunk[chunk] % RY_PAGE_RAILS;
		count_part(&shares[rail].received, &rails, rail, length);
		untold -= length;
	}
	if (untold && uses_one_rail_at_a_time(tally->ledger->page)) {
		count_part(tally->receiving, &rails, tally->receiving_rail, untold);
	} else if (untold) {
		shares[RY_UNKNOWN_RAIL].received.bulk_messages++;
		shares[RY_UNKNOWN_RAIL].received.bulk_bytes += untold;
	}
	if (size < LARGE && tally->account->bulk_received % SMALL_PER_SAMPLE != 1)
		return;
	read_clock(tally, 0);
	note(tally, (struct ry_event){ .kind = RY_EVENT_RECEIVE, .value = size, .detail = tag });
}

void ry_tally_retry(struct ry_tally *tally, unsigned rail)
{
	/* Before that, it is the connection that is still being made. */
	if (!tally->named)
		return;
	tally->account->shares[rail].retries++;
	note(tally, (struct ry_event){ .kind = RY_EVENT_RETRY, .rail = (uint8_t)rail });
}

void ry_tally_failover(struct ry_tally *tally, unsigned rail)
{
	tally->account->shares[rail].failovers++;
}

void ry_tally_error(struct ry_tally *tally, uint32_t comm)
{
	tally->account->shares[tally->sending_rail].errors++;
	read_clock(tally, 0);
	note(tally, (struct ry_event){ .kind = RY_EVENT_ERROR, .value = comm });
}

void ry_tally_comm(struct ry_tally *tally, uint32_t comm, bool sends, bool opened)
{
	read_clock(tally, 0);
	note(tally, (struct ry_event){ .kind = opened ? RY_EVENT_COMM_OPENED : RY_EVENT_COMM_CLOSED,
				       .value = comm,
				       .detail = sends });
}

void ry_tally_path(struct ry_tally *tally, unsigned rail, unsigned peer_rail, enum ry_health health)
{
	struct ry_share *share = &tally->account->shares[rail];
	if (tally->index == RY_OTHER_PEERS || share->health[peer_rail] == health)
		return;
	share->health[peer_rail] = health;
	note(tally, (struct ry_event){ .kind = RY_EVENT_PATH,
				       .rail = (uint8_t)rail,
				       .value = health,
				       .detail = (int32_t)peer_rail });
}

void ry_tally_tick(struct ry_tally *tally, enum ry_presence presence, unsigned pending,
		   uint64_t waited)
{
	struct ry_account *account = tally->account;
	if (tally->index == RY_OTHER_PEERS)
		return;
	struct ry_event eager = take_eager_news(tally);
	if (eager.value || eager.detail)
		note(tally, eager);
	if (!eager.detail && account->bulk_received == tally->bulk_received_at_tick)
		account->shares[tally->receiving_rail].waiting_time += waited;
	tally->bulk_received_at_tick = account->bulk_received;
	if (presence == RY_PRESENCE_GONE && account->presence != RY_PRESENCE_GONE)
		note(tally, (struct ry_event){ .kind = RY_EVENT_PEER_LEFT });
	account->presence = presence;
	account->pending = pending;
}
