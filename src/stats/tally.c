#include "stats/tally.h"

#include <stdio.h>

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
		ry_tally_note(tally, (struct ry_event){ .kind = RY_EVENT_PEER_MET });
	}
	struct ry_account *account = tally->account;
	account->pid = pid;
	(void)snprintf(account->host, sizeof(account->host), "%.*s", RY_PAGE_TEXT - 1, host);
	(void)snprintf(account->address, sizeof(account->address), "%s", address);
}

void ry_tally_retry(struct ry_tally *tally, unsigned rail)
{
	/* Before that, it is the connection that is still being made. */
	if (!tally->named)
		return;
	tally->account->shares[rail].retries++;
	ry_tally_note(tally, (struct ry_event){ .kind = RY_EVENT_RETRY, .rail = (uint8_t)rail });
}

void ry_tally_failover(struct ry_tally *tally, unsigned rail)
{
	tally->account->shares[rail].failovers++;
}

void ry_tally_error(struct ry_tally *tally, uint32_t comm)
{
	tally->account->shares[tally->sending_rail].errors++;
	ry_ledger_clock(tally->ledger);
	ry_tally_note(tally, (struct ry_event){ .kind = RY_EVENT_ERROR, .value = comm });
}

void ry_tally_comm(struct ry_tally *tally, uint32_t comm, bool sends, bool opened)
{
	ry_ledger_clock(tally->ledger);
	ry_tally_note(tally, (struct ry_event){ .kind = opened ? RY_EVENT_COMM_OPENED
							       : RY_EVENT_COMM_CLOSED,
						.value = comm,
						.detail = sends });
}

void ry_tally_path(struct ry_tally *tally, unsigned rail, unsigned peer_rail, enum ry_health health)
{
	struct ry_share *share = &tally->account->shares[rail];
	if (tally->index == RY_OTHER_PEERS || share->health[peer_rail] == health)
		return;
	share->health[peer_rail] = health;
	ry_tally_note(tally, (struct ry_event){ .kind = RY_EVENT_PATH,
						.rail = (uint8_t)rail,
						.value = health,
						.detail = (int32_t)peer_rail });
}

void ry_tally_tick(struct ry_tally *tally, enum ry_presence presence, unsigned pending,
		   uint64_t waited)
{
	struct ry_account *account = tally->account;
	ry_speed_age(&account->speed, tally->ledger->page->now);
	if (tally->index == RY_OTHER_PEERS)
		return;
	struct ry_event eager = take_eager_news(tally);
	if (eager.value || eager.detail)
		ry_tally_note(tally, eager);
	if (!eager.detail && account->bulk_received == tally->bulk_received_at_tick)
		account->shares[tally->receiving_rail].waiting_time += waited;
	tally->bulk_received_at_tick = account->bulk_received;
	if (presence == RY_PRESENCE_GONE && account->presence != RY_PRESENCE_GONE)
		ry_tally_note(tally, (struct ry_event){ .kind = RY_EVENT_PEER_LEFT });
	account->presence = presence;
	account->pending = pending;
}
