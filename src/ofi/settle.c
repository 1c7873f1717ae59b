/* Finds out whether an efa lane can close at once, on releases whose close drives the provider
 * until nothing is left to send. That can last for ever, and uses our buffers meanwhile.
 *
 * No call tells what is left, but each such operation holds an entry of the transmit queue. So the
 * lane is idle if reads from itself can fill the whole queue. */
#include "base/numbers.h"
#include "base/system.h"
#include "ofi/internal.h"

#include <rdma/fi_rma.h>
#include <stdlib.h>

/* While nobody waits, the NIC gets time to give up, since a lane that is left open is lost. */
#define PATIENCE (10 * RY_SECOND)
#define PATIENCE_WHEN_AWAITED (40 * RY_MS)

/* So that a thread that is short of CPU does not blame the provider. */
#define LEAST_TRIES 3
#define LEAST_QUIET_ROUNDS 20

#define NAP (500 * RY_US)
#define EMPTY_POLLS 200

struct ry_gauge {
	uint64_t from, to;
	struct ry_mr mr;
	uint64_t self;
	size_t reads; /* in flight */
	bool has_read;
	unsigned quiet_rounds; /* since one last ended */
};

static struct ry_gauge *open_gauge(struct ry_endpoint *endpoint)
{
	struct ry_gauge *gauge = endpoint->gauge = ry_map_pages(sizeof(*gauge));
	struct ry_memory memory = { .start = gauge, .length = sizeof(*gauge) };
	endpoint->quiet = true;
	if (!gauge || ry_endpoint_resolve(endpoint, &endpoint->address, &gauge->self) ||
	    ry_register_for(endpoint, FI_READ | FI_REMOTE_READ | FI_RECV, &memory, 0, &gauge->mr))
		return NULL;
	return gauge;
}

void ry_gauge_free(struct ry_gauge *gauge)
{
	ry_unmap_pages(gauge, sizeof(*gauge));
}

static size_t queue_length(const struct ry_endpoint *endpoint)
{
	const char *text = getenv("FI_EFA_TX_QUEUE_SIZE");
	long limit = text ? strtol(text, NULL, 0) : 0;
	size_t length = endpoint->info->tx_attr->size;
	return limit > 0 ? ry_min(length, (size_t)limit) : length;
}

static bool post_reads(struct ry_endpoint *endpoint, struct ry_gauge *gauge, size_t count)
{
	for (; gauge->reads < count; gauge->reads++)
		if (fi_read(endpoint->ep, &gauge->to, sizeof(gauge->to), gauge->mr.descriptor,
			    gauge->self, (uintptr_t)&gauge->from, gauge->mr.key, gauge))
			return false;
	return true;
}

/* Drops all completions but the gauge's. A poll that finds none may still have made progress. */
static void drain(struct ry_endpoint *endpoint, struct ry_gauge *gauge)
{
	for (unsigned in_vain = 0; in_vain < (gauge->reads ? EMPTY_POLLS : 1);) {
		struct fi_cq_data_entry entry;
		struct ry_padded_cq_error error = { 0 };
		ssize_t found = fi_cq_read(endpoint->cq, &entry, 1);
		if (found == -FI_EAVAIL) {
			found = fi_cq_readerr(endpoint->cq, &error.known, 0);
			entry.op_context = error.known.op_context;
		}
		in_vain += found <= 0;
		if (found > 0 && entry.op_context == gauge && gauge->reads) {
			gauge->reads--;
			gauge->has_read = true;
			gauge->quiet_rounds = 0;
		}
	}
}

bool ry_endpoint_settle(struct ry_endpoint *endpoint)
{
	struct ry_gauge *gauge = open_gauge(endpoint);
	uint64_t began = ry_now(), deadline = began + PATIENCE, next_try = 0;
	bool idle = false;
	for (unsigned tries = 0; gauge; gauge->quiet_rounds++) {
		drain(endpoint, gauge);
		uint64_t now = ry_now();
		if (idle && !gauge->reads)
			return true;
		if (!endpoint->awaited || *endpoint->awaited)
			deadline = ry_min(deadline, now + PATIENCE_WHEN_AWAITED);
		bool busy = !idle && tries >= LEAST_TRIES;
		if (now > deadline && (busy || gauge->quiet_rounds > LEAST_QUIET_ROUNDS))
			return false;
		/* p4d emulates reads from itself until it has made one. */
		if (!gauge->has_read) {
			(void)post_reads(endpoint, gauge, 1);
		} else if (!gauge->reads && now >= next_try) {
			idle = post_reads(endpoint, gauge, queue_length(endpoint));
			tries++;
			next_try = now + ry_min(now - began, PATIENCE_WHEN_AWAITED) / 4;
		}
		ry_sleep(NAP);
	}
	return true; /* Without a gauge, the close takes as long as it does. */
}
