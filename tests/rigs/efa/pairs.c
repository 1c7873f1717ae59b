/* Queue pairs: their numbers, limits and states. */
#include "rigs/efa/device.h"

#include <stdlib.h>

#define ORDERS_ALIGNED_128_BYTES (1 << 1)

/* efadv_qp_init_attr, as newer headers have it. */
struct newer_attributes {
	uint64_t comp_mask;
	uint32_t type;
	uint16_t flags;
	uint8_t service_level;
};
#define UNSOLICITED_IMMEDIATES (1 << 0)
#define LOW_LATENCY 8

struct efa_qp *_Atomic efa_qps[EFA_MAX_NICS][EFA_MAX_QUEUE_PAIRS];

static int check(const struct ibv_qp_init_attr_ex *wanted, const struct newer_attributes *efa)
{
	enum efa_generation generation = efa_settings.generation;
	uint64_t offered = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
	if (generation >= EFA_READS)
		offered |= IBV_QP_EX_WITH_RDMA_READ;
	if (generation >= EFA_WRITES)
		offered |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
	if (wanted->send_ops_flags & ~offered ||
	    (efa->flags & UNSOLICITED_IMMEDIATES && generation < EFA_UNSOLICITED))
		return EOPNOTSUPP;
	const struct ibv_qp_cap *cap = &wanted->cap;
	bool fits = cap->max_send_wr <= EFA_MAX_SENDS && cap->max_recv_wr <= EFA_MAX_RECEIVES &&
		    cap->max_send_sge <= EFA_SEND_SEGMENTS &&
		    cap->max_recv_sge <= EFA_RECEIVE_SEGMENTS &&
		    cap->max_inline_data <= EFA_INLINE_BYTES;
	return fits && wanted->qp_type == IBV_QPT_DRIVER ? 0 : EINVAL;
}

static void count_pair(const struct efa_qp *qp, int change)
{
	const struct ibv_qp *base = &qp->verbs.qp_base;
	((struct efa_pd *)base->pd)->users += change;
	((struct efa_cq *)base->send_cq)->users += change;
	((struct efa_cq *)base->recv_cq)->users += change;
	efa_count(EFA_queue_pairs, qp->nic, change);
}

/* The lowest free number, so that a new queue pair often has a closed one's. */
static int add(struct efa_qp *qp, bool unsolicited)
{
	static uint32_t last_serial;
	struct ibv_qp *base = &qp->verbs.qp_base;
	if (efa_counted(EFA_queue_pairs, qp->nic).now >= efa_settings.max_queue_pairs)
		return ENOMEM;
	while (efa_qps[qp->nic][base->qp_num])
		base->qp_num++;
	qp->ring = strict_allocate(qp->limits.max_recv_wr * sizeof(*qp->ring));
	qp->shared = &efa_self->pairs[qp->nic][base->qp_num];
	*qp->shared = (struct efa_pair){
		.serial = ++last_serial,
		.domain = base->pd->handle,
		.receive_queue = ((struct efa_cq *)base->recv_cq)->slot,
		.unsolicited = unsolicited,
		.receives = { .address = (uintptr_t)qp->ring, .size = qp->limits.max_recv_wr },
	};
	efa_qps[qp->nic][base->qp_num] = qp;
	count_pair(qp, 1);
	return 0;
}

static void ignore_hints(void *direct, uint32_t hints)
{
	(void)direct, (void)hints;
}

struct ibv_qp *efadv_create_qp_ex(struct ibv_context *ibvctx, struct ibv_qp_init_attr_ex *attr_ex,
				  struct efadv_qp_init_attr *efa_attr, uint32_t inlen)
{
	(void)inlen;
	const struct newer_attributes *newer = (struct newer_attributes *)efa_attr;
	struct efa_qp *qp = strict_allocate(sizeof(*qp));
	qp->verbs.qp_base = (struct ibv_qp){ .context = ibvctx,
					     .qp_context = attr_ex->qp_context,
					     .pd = attr_ex->pd,
					     .send_cq = attr_ex->send_cq,
					     .recv_cq = attr_ex->recv_cq,
					     .qp_type = attr_ex->qp_type };
	efa_set_post_calls(&qp->verbs);
	qp->direct.set_hints = ignore_hints;
	qp->nic = efa_nic_of(ibvctx);
	qp->rnr_retries = EFA_RETRY_FOR_EVER;
	qp->low_latency = newer->service_level == LOW_LATENCY;
	qp->operations = attr_ex->send_ops_flags;
	int error = check(attr_ex, newer);
	if (!error) {
		qp->limits = attr_ex->cap;
		qp->limits.max_send_wr = efa_ring_size(attr_ex->cap.max_send_wr);
		qp->limits.max_recv_wr = efa_ring_size(attr_ex->cap.max_recv_wr);
		efa_lock();
		error = add(qp, newer->flags & UNSOLICITED_IMMEDIATES);
		efa_unlock();
	}
	if (!error)
		return &qp->verbs.qp_base;
	free(qp);
	errno = error;
	return NULL;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return (struct ibv_qp_ex *)qp;
}

EFA_EXPORT void *efa_direct_calls(struct ibv_qp_ex *qp) __asm__("efadv_qp_from_ibv_qp_ex");
void *efa_direct_calls(struct ibv_qp_ex *qp)
{
	return &((struct efa_qp *)qp)->direct;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	struct efa_qp *ours = (struct efa_qp *)qp;
	if (!(attr_mask & IBV_QP_STATE) || attr->qp_state != qp->state + 1 ||
	    attr->qp_state > IBV_QPS_RTS)
		return EINVAL;
	efa_lock();
	qp->state = attr->qp_state;
	ours->shared->receiving = qp->state >= IBV_QPS_RTR;
	if (attr_mask & IBV_QP_QKEY)
		ours->shared->qkey = attr->qkey;
	if (attr_mask & IBV_QP_RNR_RETRY)
		ours->rnr_retries = attr->rnr_retry;
	efa_unlock();
	return 0;
}

/* The NIC of p5en keeps the order too, but may write the same bytes twice, and so denies it. */
int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
	(void)qp, (void)op;
	return flags && efa_settings.generation == EFA_WRITES ? ORDERS_ALIGNED_128_BYTES : 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	struct efa_qp *ours = (struct efa_qp *)qp;
	efa_lock();
	efa_recall(ours);
	ours->shared->receiving = false;
	efa_qps[ours->nic][qp->qp_num] = NULL;
	count_pair(ours, -1);
	efa_unlock();
	free(ours->ring);
	free(ours);
	return 0;
}
