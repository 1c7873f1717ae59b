/* An endpoint's life, and one turn of its emulated NIC. */
#include "rigs/strict/provider/objects.h"

#include <rdma/fi_tagged.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static atomic_uint open_on_rail[STRICT_MAX_RAILS];

uint64_t strict_random(struct strict_endpoint *endpoint, uint64_t limit)
{
	endpoint->random = endpoint->random * 6364136223846793005U + 1442695040888963407U;
	return (endpoint->random >> 32) % limit;
}

static bool client_sleeps(const struct strict_endpoint *endpoint)
{
	const struct strict_cq *tx = endpoint->queues[STRICT_TX].cq;
	const struct strict_cq *rx = endpoint->queues[STRICT_RX].cq;
	return (tx && tx->armed) || (rx && rx->armed);
}

void strict_progress(struct strict_endpoint *endpoint, bool client_polls)
{
	if (!endpoint->enabled)
		return;
	endpoint->turn++;
	strict_transmit_due(endpoint);

	struct strict_packets arrived = TAILQ_HEAD_INITIALIZER(arrived);
	bool serves_rma = client_polls || endpoint->is->hardware_rma || client_sleeps(endpoint);
	if (serves_rma)
		TAILQ_CONCAT(&arrived, &endpoint->waiting_for_poll, queue);
	strict_cable_receive(endpoint, &arrived);
	for (struct strict_packet *packet; (packet = strict_packets_pop(&arrived));) {
		if (strict_is_answer(&packet->header))
			strict_take_answer(endpoint, packet);
		else if (packet->header.kind == STRICT_PACKET_SEND || serves_rma)
			strict_serve(endpoint, packet);
		else
			TAILQ_INSERT_TAIL(&endpoint->waiting_for_poll, packet, queue);
	}
	strict_match_receives(endpoint);
	strict_fail_unreachable(endpoint);
}

/* The real providers wait for their transmits, and the NIC works on meanwhile. */
static void drain(struct strict_endpoint *endpoint)
{
	for (unsigned waited = 0; waited < strict_switches()->close_ms; waited++) {
		strict_enter(endpoint->domain);
		bool busy = !TAILQ_EMPTY(&endpoint->unanswered) ||
			    !TAILQ_EMPTY(&endpoint->queues[STRICT_TX].posted);
		strict_leave(endpoint->domain);
		if (!busy)
			return;
		usleep(1000);
	}
}

static int endpoint_close(struct fid *fid)
{
	struct strict_endpoint *endpoint = (struct strict_endpoint *)fid;
	struct strict_domain *domain = endpoint->domain;
	int err = strict_disown(domain, &endpoint->bound_regions);
	if (err)
		return err;
	drain(endpoint);
	strict_ticker_remove(endpoint);
	strict_enter(domain);
	LIST_REMOVE(endpoint, siblings);
	strict_ops_abandon(endpoint);
	for (int i = STRICT_TX; i <= STRICT_RX; i++)
		if (endpoint->queues[i].cq)
			endpoint->queues[i].cq->users--;
	if (endpoint->av)
		endpoint->av->users--;
	strict_wire_close(endpoint->wire);
	strict_packets_free(&endpoint->held);
	strict_packets_free(&endpoint->unexpected);
	strict_packets_free(&endpoint->waiting_for_poll);
	strict_count(domain->rail, STRICT_closed_endpoints, 1);
	atomic_fetch_sub_explicit(&open_on_rail[domain->rail], 1, memory_order_relaxed);
	strict_leave(domain);
	free(endpoint);
	return 0;
}

static int bind_cq(struct strict_endpoint *endpoint, struct strict_cq *cq, uint64_t flags)
{
	static const uint64_t sides[] = { [STRICT_TX] = FI_TRANSMIT, [STRICT_RX] = FI_RECV };
	if (!(flags & (FI_TRANSMIT | FI_RECV)))
		return -FI_EBADFLAGS;
	for (int i = STRICT_TX; i <= STRICT_RX; i++) {
		struct strict_queue *queue = &endpoint->queues[i];
		if (!(flags & sides[i]))
			continue;
		if (queue->cq || cq->domain != endpoint->domain)
			return -FI_EINVAL;
		queue->cq = cq;
		queue->selective = flags & FI_SELECTIVE_COMPLETION;
		cq->users++;
	}
	return 0;
}

static int bind_av(struct strict_endpoint *endpoint, struct strict_av *av)
{
	if (endpoint->av || av->domain != endpoint->domain)
		return -FI_EINVAL;
	endpoint->av = av;
	av->users++;
	return 0;
}

static int endpoint_bind(struct fid *fid, struct fid *to, uint64_t flags)
{
	struct strict_endpoint *endpoint = (struct strict_endpoint *)fid;
	int err = -FI_EINVAL;
	strict_enter(endpoint->domain);
	if (endpoint->enabled)
		err = -FI_EOPBADSTATE;
	else if (to->fclass == FI_CLASS_CQ)
		err = bind_cq(endpoint, (struct strict_cq *)to, flags);
	else if (to->fclass == FI_CLASS_AV)
		err = bind_av(endpoint, (struct strict_av *)to);
	else if (to->fclass == FI_CLASS_EQ)
		err = 0;
	strict_leave(endpoint->domain);
	return err;
}

static int endpoint_control(struct fid *fid, int command, void *argument)
{
	(void)argument;
	struct strict_endpoint *endpoint = (struct strict_endpoint *)fid;
	if (command != FI_ENABLE)
		return -FI_ENOSYS;
	if (!endpoint->av)
		return -FI_ENOAV;
	if (((endpoint->caps & STRICT_TX_CAPS) && !endpoint->queues[STRICT_TX].cq) ||
	    ((endpoint->caps & FI_RECV) && !endpoint->queues[STRICT_RX].cq))
		return -FI_ENOCQ;
	strict_enter(endpoint->domain);
	endpoint->enabled = true;
	strict_leave(endpoint->domain);
	return 0;
}

static int endpoint_getname(fid_t fid, void *bytes, size_t *size)
{
	const struct strict_endpoint *endpoint = (struct strict_endpoint *)fid;
	if (!endpoint->enabled)
		strict_breach("enable", "an endpoint has no address before fi_enable");
	return strict_address_export(endpoint->is, endpoint->address, bytes, size);
}

static ssize_t endpoint_cancel(fid_t fid, void *context)
{
	struct strict_endpoint *endpoint = (struct strict_endpoint *)fid;
	struct strict_ops *receives = &endpoint->queues[STRICT_RX].posted;
	if (endpoint->is->family == STRICT_EFA_DIRECT)
		return -FI_ENOSYS;
	strict_enter(endpoint->domain);
	struct strict_op *op = TAILQ_FIRST(receives);
	while (op && op->call.message.context != context)
		op = TAILQ_NEXT(op, queue);
	if (op) {
		TAILQ_REMOVE(receives, op, queue);
		strict_op_complete(op, FI_ECANCELED);
	}
	strict_leave(endpoint->domain);
	return 0;
}

static struct fi_ops fid_ops = { .close = endpoint_close,
				 .bind = endpoint_bind,
				 .control = endpoint_control };
static struct fi_ops_ep ep_ops = { .cancel = endpoint_cancel,
				   .getopt = strict_getopt,
				   .setopt = strict_setopt };
static struct fi_ops_cm cm_ops = { .getname = endpoint_getname };
static struct fi_ops_tagged tagged_ops;
STRICT_FILL_GAPS(fid_ops)
STRICT_FILL_GAPS(ep_ops)
STRICT_FILL_GAPS(cm_ops)
STRICT_FILL_GAPS(tagged_ops)

static void set_up_queue(struct strict_queue *queue, size_t size, uint64_t flags)
{
	queue->capacity = size;
	queue->default_flags = flags;
	TAILQ_INIT(&queue->unrung);
	TAILQ_INIT(&queue->posted);
}

static void set_up(struct strict_endpoint *endpoint, const struct fi_info *info)
{
	static atomic_uint serial;
	const struct strict_personality *is = endpoint->is;
	const char *shm = getenv("FI_EFA_ENABLE_SHM_TRANSFER");
	endpoint->fid = (struct fid_ep){ .ops = &ep_ops,
					 .cm = &cm_ops,
					 .msg = &strict_msg_ops,
					 .rma = &strict_rma_ops,
					 .tagged = &tagged_ops };
	endpoint->caps = info->caps;
	endpoint->mode = info->mode | is->mode | strict_switches()->variant->extra_mode;
	endpoint->traffic_class = info->tx_attr->tclass;
	endpoint->ordered = info->tx_attr->msg_order;
	endpoint->random = (uint64_t)strict_switches()->seed << 32 |
			   atomic_fetch_add_explicit(&serial, 1, memory_order_relaxed);
	endpoint->uses_shm = is->family == STRICT_EFA && !(shm && strcmp(shm, "0") == 0);
	set_up_queue(&endpoint->queues[STRICT_TX], info->tx_attr->size, info->tx_attr->op_flags);
	set_up_queue(&endpoint->queues[STRICT_RX], info->rx_attr->size, info->rx_attr->op_flags);
	TAILQ_INIT(&endpoint->unanswered);
	TAILQ_INIT(&endpoint->held);
	TAILQ_INIT(&endpoint->unexpected);
	TAILQ_INIT(&endpoint->waiting_for_poll);
}

int strict_endpoint_open(struct fid_domain *fid, struct fi_info *info, struct fid_ep **out,
			 void *context)
{
	struct strict_domain *domain = (struct strict_domain *)fid;
	const struct strict_personality *is = domain->is;
	if (info->tx_attr->size > is->max_queue || info->rx_attr->size > is->max_queue ||
	    strict_rail_named(is, info->domain_attr->name) != (int)domain->rail)
		return -FI_EINVAL;
	struct strict_endpoint *endpoint = strict_allocate(sizeof(*endpoint));
	int err = strict_wire_open(strict_port_of(domain), &endpoint->wire, &endpoint->address);
	if (err) {
		free(endpoint);
		return err;
	}
	unsigned others =
		atomic_fetch_add_explicit(&open_on_rail[domain->rail], 1, memory_order_relaxed);
	if (is->max_endpoints && others >= is->max_endpoints)
		strict_breach("endpoint-limit", "the NIC has contexts for %u endpoints",
			      is->max_endpoints);
	endpoint->domain = domain;
	endpoint->is = is;
	set_up(endpoint, info);
	strict_adopt(domain, &endpoint->fid.fid, (struct fid){ FI_CLASS_EP, context, &fid_ops });
	strict_enter(domain);
	LIST_INSERT_HEAD(&domain->endpoints, endpoint, siblings);
	strict_leave(domain);
	strict_count(domain->rail, STRICT_endpoints, 1);
	strict_count(domain->rail, STRICT_receiving_endpoints, !!(info->rx_attr->caps & FI_RECV));
	strict_count(domain->rail, STRICT_low_latency_endpoints,
		     info->tx_attr->tclass == FI_TC_LOW_LATENCY);
	strict_ticker_add(endpoint);
	*out = &endpoint->fid;
	return 0;
}
