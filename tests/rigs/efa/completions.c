/* Completion queues. Polling one takes no lock while nothing is in flight. */
#include "rigs/efa/device.h"

#include <stdlib.h>

void efa_complete(struct efa_host *host, unsigned queue, const struct efa_completion *completion)
{
	struct efa_ring *ring = &host->queues[queue];
	if (ring->tail - ring->head == ring->size && efa_is_alive(host))
		strict_breach("cq-overrun", "process %d has %u completions unread", host->pid,
			      ring->size);
	uint64_t entry = ring->address + ring->tail % ring->size * sizeof(*completion);
	if (efa_copy((struct efa_place){ host, NULL, entry }, efa_own(completion),
		     sizeof(*completion)))
		ring->tail++;
}

static enum ibv_wc_status verbs_status(enum efa_status status)
{
	static const enum ibv_wc_status statuses[] = {
		[EFA_OK] = IBV_WC_SUCCESS,
		[EFA_BAD_HANDLE] = IBV_WC_LOC_QP_OP_ERR,
		[EFA_BAD_LOCAL_KEY] = IBV_WC_LOC_PROT_ERR,
		[EFA_TOO_LONG] = IBV_WC_LOC_LEN_ERR,
		[EFA_BAD_REMOTE_KEY] = IBV_WC_REM_ACCESS_ERR,
		[EFA_BAD_PAIR] = IBV_WC_REM_INV_RD_REQ_ERR,
		[EFA_NOT_READY] = IBV_WC_RNR_RETRY_EXC_ERR,
		[EFA_RECEIVE_TOO_SHORT] = IBV_WC_REM_INV_REQ_ERR,
		[EFA_BAD_RECEIVE] = IBV_WC_BAD_RESP_ERR,
		[EFA_UNRESPONSIVE] = IBV_WC_RESP_TIMEOUT_ERR,
		[EFA_UNKNOWN_PEER] = IBV_WC_REM_OP_ERR,
		[EFA_FEATURE_MISMATCH] = IBV_WC_REM_INV_REQ_ERR,
	};
	return statuses[status];
}

static int next_poll(struct ibv_cq_ex *verbs)
{
	struct efa_cq *cq = (struct efa_cq *)verbs;
	struct efa_ring *ring = &efa_self->queues[cq->slot];
	if (ring->head == ring->tail)
		return ENOENT;
	cq->current = cq->entries[ring->head % ring->size];
	ring->head++;
	struct efa_qp *qp = efa_qps[efa_nic_of(verbs->context)][cq->current.pair];
	if (!qp || qp->shared->serial != cq->current.serial)
		return EINVAL; /* libefa's answer, once the queue pair is gone */
	if (!(cq->current.opcode & IBV_WC_RECV))
		qp->sends--;
	else if (!cq->current.unsolicited)
		qp->receives--;
	verbs->wr_id = cq->current.id;
	verbs->status = verbs_status(cq->current.status);
	return 0;
}

static int start_poll(struct ibv_cq_ex *verbs, struct ibv_poll_cq_attr *attributes)
{
	(void)attributes;
	efa_progress();
	return next_poll(verbs);
}

static void end_poll(struct ibv_cq_ex *verbs)
{
	(void)verbs;
}

#define READER(type, name, value) \
	static type read_##name(struct ibv_cq_ex *verbs) \
	{ \
		const struct efa_completion *it = &((struct efa_cq *)verbs)->current; \
		return value; \
	}
READER(enum ibv_wc_opcode, opcode, it->opcode)
READER(uint32_t, vendor_err, it->status)
READER(uint32_t, byte_len, it->length)
READER(__be32, imm_data, it->immediate)
READER(uint32_t, qp_num, it->pair)
READER(uint32_t, src_qp, it->source_pair)
READER(unsigned, wc_flags, it->with_immediate ? IBV_WC_WITH_IMM : 0)
READER(uint32_t, slid, it->source_known ? it->source : EFA_NO_HANDLE)

/* The NIC names a sender only if the domain has no handle for it. */
static int read_source(struct efadv_cq *direct, union ibv_gid *gid)
{
	const struct efa_completion *current = &RY_OWNER(direct, struct efa_cq, direct)->current;
	if (current->source_known)
		return -ENOENT;
	*gid = efa_gid_of(current->source);
	return 0;
}

static bool is_unsolicited(struct efadv_cq *direct)
{
	return RY_OWNER(direct, struct efa_cq, direct)->current.unsolicited;
}

static bool add(struct efa_cq *cq, unsigned nic)
{
	while (cq->slot < EFA_QUEUE_SLOTS && efa_self->queues[cq->slot].address)
		cq->slot++;
	if (cq->slot == EFA_QUEUE_SLOTS ||
	    efa_counted(EFA_completion_queues, nic).now == EFA_MAX_QUEUES)
		return false;
	cq->entries = strict_allocate((size_t)cq->verbs.cqe * sizeof(*cq->entries));
	efa_self->queues[cq->slot] =
		(struct efa_ring){ .address = (uintptr_t)cq->entries, .size = cq->verbs.cqe };
	efa_count(EFA_completion_queues, nic, 1);
	return true;
}

struct ibv_cq_ex *efadv_create_cq(struct ibv_context *ibvctx, struct ibv_cq_init_attr_ex *attr_ex,
				  struct efadv_cq_init_attr *efa_attr, uint32_t inlen)
{
	(void)efa_attr, (void)inlen;
	struct efa_cq *cq = strict_allocate(sizeof(*cq));
	cq->verbs = (struct ibv_cq_ex){ .context = ibvctx,
					.cq_context = attr_ex->cq_context,
					.cqe = (int)efa_ring_size(attr_ex->cqe),
					.start_poll = start_poll,
					.next_poll = next_poll,
					.end_poll = end_poll,
					.read_opcode = read_opcode,
					.read_vendor_err = read_vendor_err,
					.read_byte_len = read_byte_len,
					.read_imm_data = read_imm_data,
					.read_qp_num = read_qp_num,
					.read_src_qp = read_src_qp,
					.read_wc_flags = read_wc_flags,
					.read_slid = read_slid };
	cq->direct.read_source = read_source;
	cq->direct.is_unsolicited = is_unsolicited;
	efa_lock();
	bool added = add(cq, efa_nic_of(ibvctx));
	efa_unlock();
	if (added)
		return &cq->verbs;
	free(cq);
	errno = ENOMEM;
	return NULL;
}

struct efadv_cq *efadv_cq_from_ibv_cq_ex(struct ibv_cq_ex *ibvcqx)
{
	return (struct efadv_cq *)&((struct efa_cq *)ibvcqx)->direct;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
	struct efa_cq *queue = (struct efa_cq *)cq;
	efa_lock();
	bool busy = queue->users;
	if (!busy) {
		efa_self->queues[queue->slot].address = 0;
		efa_count(EFA_completion_queues, efa_nic_of(cq->context), -1);
		free(queue->entries);
		free(queue);
	}
	efa_unlock();
	return busy ? EBUSY : 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
	(void)cq, (void)nevents;
}
