/* Takes receives, and builds batches of requests, with the checks that libefa makes. */
#include "rigs/efa/device.h"

#include <stdlib.h>

static int post_receive(struct efa_qp *qp, const struct ibv_recv_wr *posted)
{
	struct efa_ring *ring = &qp->shared->receives;
	if (qp->verbs.qp_base.state == IBV_QPS_RESET ||
	    (unsigned)posted->num_sge > qp->limits.max_recv_sge)
		return EINVAL;
	if (qp->receives == ring->size)
		return ENOMEM;
	struct efa_receive *receive = &qp->ring[ring->tail % ring->size];
	*receive = (struct efa_receive){ .id = posted->wr_id, .count = posted->num_sge };
	for (int i = 0; i < posted->num_sge; i++) {
		receive->segments[i] = posted->sg_list[i];
		if (receive->segments[i].length > UINT16_MAX)
			receive->segments[i].length = UINT16_MAX;
	}
	qp->receives++;
	ring->tail++;
	return 0;
}

int efa_post_receives(struct ibv_qp *qp, struct ibv_recv_wr *list, struct ibv_recv_wr **bad)
{
	for (; list; list = list->next) {
		int error = post_receive((struct efa_qp *)qp, list);
		if (error) {
			*bad = list;
			return error;
		}
	}
	return 0;
}

static void start(struct ibv_qp_ex *verbs)
{
	struct efa_qp *qp = (struct efa_qp *)verbs;
	ry_list_init(&qp->batch);
	qp->batch_error = 0;
}

/* The first error fails the whole batch. */
static bool require(struct ibv_qp_ex *verbs, bool condition, int error)
{
	struct efa_qp *qp = (struct efa_qp *)verbs;
	if (!condition && !qp->batch_error)
		qp->batch_error = error;
	return condition;
}

static void add(struct ibv_qp_ex *verbs, uint64_t operation, struct efa_request wanted)
{
	struct efa_qp *qp = (struct efa_qp *)verbs;
	require(verbs, verbs->qp_base.state == IBV_QPS_RTS && qp->operations & operation, EINVAL);
	require(verbs, ++qp->sends <= qp->limits.max_send_wr, ENOMEM);
	struct efa_request *request = strict_allocate(sizeof(*request));
	*request = wanted;
	request->qp = qp;
	request->id = verbs->wr_id;
	ry_list_append(&qp->batch, &request->link);
}

static struct efa_request *latest(struct ibv_qp_ex *verbs)
{
	return RY_OWNER(((struct efa_qp *)verbs)->batch.prev, struct efa_request, link);
}

static void add_send(struct ibv_qp_ex *qp)
{
	add(qp, IBV_QP_EX_WITH_SEND, (struct efa_request){ .opcode = IBV_WC_SEND });
}

static void add_send_with_immediate(struct ibv_qp_ex *qp, __be32 immediate)
{
	add(qp, IBV_QP_EX_WITH_SEND_WITH_IMM,
	    (struct efa_request){
		    .opcode = IBV_WC_SEND, .with_immediate = true, .immediate = immediate });
}

static void add_read(struct ibv_qp_ex *qp, uint32_t key, uint64_t address)
{
	add(qp, IBV_QP_EX_WITH_RDMA_READ,
	    (struct efa_request){
		    .opcode = IBV_WC_RDMA_READ, .remote_key = key, .remote_address = address });
}

static void add_write(struct ibv_qp_ex *qp, uint32_t key, uint64_t address)
{
	add(qp, IBV_QP_EX_WITH_RDMA_WRITE,
	    (struct efa_request){
		    .opcode = IBV_WC_RDMA_WRITE, .remote_key = key, .remote_address = address });
}

static void add_write_with_immediate(struct ibv_qp_ex *qp, uint32_t key, uint64_t address,
				     __be32 immediate)
{
	add_write(qp, key, address);
	latest(qp)->with_immediate = true;
	latest(qp)->immediate = immediate;
}

static void set_target(struct ibv_qp_ex *qp, struct ibv_ah *ah, uint32_t pair, uint32_t qkey)
{
	struct efa_request *request = latest(qp);
	request->target = ((struct efa_ah *)ah)->port;
	request->target_pair = pair;
	request->qkey = qkey;
}

static void set_segments(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *segments)
{
	struct efa_request *request = latest(qp);
	size_t most = ((struct efa_qp *)qp)->limits.max_send_sge;
	if (!require(qp, request->opcode == IBV_WC_SEND ? count <= most : count == 1, EINVAL))
		return;
	for (; request->count < (int)count; request->count++) {
		request->segments[request->count] = segments[request->count];
		request->length += segments[request->count].length;
	}
}

static void set_segment(struct ibv_qp_ex *qp, uint32_t key, uint64_t address, uint32_t length)
{
	set_segments(qp, 1, &(struct ibv_sge){ address, length, key });
}

static void set_inline(struct ibv_qp_ex *qp, size_t count, const struct ibv_data_buf *pieces)
{
	struct efa_request *request = latest(qp);
	size_t most = ((struct efa_qp *)qp)->limits.max_inline_data;
	request->is_inline = require(qp, request->opcode == IBV_WC_SEND, EINVAL);
	for (size_t i = 0; i < count; i++) {
		if (!require(qp, request->length + pieces[i].length <= most, EINVAL))
			return;
		if (pieces[i].length)
			memcpy(request->inline_bytes + request->length, pieces[i].addr,
			       pieces[i].length);
		request->length += (uint32_t)pieces[i].length;
	}
}

static void abandon(struct ibv_qp_ex *verbs)
{
	struct efa_qp *qp = (struct efa_qp *)verbs;
	RY_LIST_EACH (request, &qp->batch, struct efa_request, link) {
		qp->sends--;
		free(request);
	}
}

static int finish(struct ibv_qp_ex *verbs)
{
	struct efa_qp *qp = (struct efa_qp *)verbs;
	if (qp->batch_error) {
		abandon(verbs);
		return qp->batch_error;
	}
	efa_lock();
	efa_launch(&qp->batch);
	efa_unlock();
	return 0;
}

void efa_set_post_calls(struct ibv_qp_ex *qp)
{
	qp->wr_start = start;
	qp->wr_send = add_send;
	qp->wr_send_imm = add_send_with_immediate;
	qp->wr_rdma_read = add_read;
	qp->wr_rdma_write = add_write;
	qp->wr_rdma_write_imm = add_write_with_immediate;
	qp->wr_set_ud_addr = set_target;
	qp->wr_set_sge = set_segment;
	qp->wr_set_sge_list = set_segments;
	qp->wr_set_inline_data_list = set_inline;
	qp->wr_abort = abandon;
	qp->wr_complete = finish;
}
