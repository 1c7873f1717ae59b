/* What the two NICs check of a request, and what it does at its target. */
#include "rigs/efa/device.h"

#include "base/numbers.h"

/* The segments of one end, in order. */
struct span {
	int count;
	struct efa_place places[EFA_RECEIVE_SEGMENTS];
	uint32_t lengths[EFA_RECEIVE_SEGMENTS], total;
	bool on_gpu;
};

static bool find_span(struct efa_host *host, unsigned domain, const struct ibv_sge *segments,
		      int count, unsigned access, struct span *span)
{
	*span = (struct span){ .count = count };
	for (int i = 0; i < count; i++) {
		if (!efa_translate(host, domain, &segments[i], access, &span->places[i]))
			return false;
		span->total += span->lengths[i] = segments[i].length;
		span->on_gpu |= span->places[i].region->on_gpu;
	}
	return true;
}

static bool find_local(const struct efa_request *request, struct span *span)
{
	if (!request->is_inline)
		return find_span(
			efa_self, request->qp->shared->domain, request->segments, request->count,
			request->opcode == IBV_WC_RDMA_READ ? IBV_ACCESS_LOCAL_WRITE : 0, span);
	*span = (struct span){ .count = 1,
			       .places = { efa_own(request->inline_bytes) },
			       .lengths = { request->length },
			       .total = request->length };
	return true;
}

static bool copy_span(const struct efa_request *request, struct span to, struct span from)
{
	for (int i = 0, j = 0; i < from.count && j < to.count;) {
		uint32_t size = (uint32_t)ry_min(from.lengths[i], to.lengths[j]);
		if (size && !efa_copy(to.places[j], from.places[i], size))
			return false;
		from.places[i].address += size;
		to.places[j].address += size;
		i += !(from.lengths[i] -= size);
		j += !(to.lengths[j] -= size);
	}
	unsigned nic = request->qp->nic;
	bool reads = request->opcode == IBV_WC_RDMA_READ;
	efa_count(EFA_bytes, nic, request->length);
	efa_count(EFA_bytes_to_gpu, nic, to.on_gpu ? request->length : 0);
	efa_count(EFA_bytes_from_gpu, nic, from.on_gpu ? request->length : 0);
	efa_count(EFA_reads_into_gpu, nic, reads && to.on_gpu);
	efa_count(EFA_reads_of_gpu, nic, reads && from.on_gpu);
	return true;
}

enum efa_status efa_check(const struct efa_request *request)
{
	struct span local;
	if (!efa_self->handles[request->qp->shared->domain][request->target])
		return EFA_BAD_HANDLE;
	if (request->length >
	    (request->opcode == IBV_WC_SEND ? EFA_MAX_MESSAGE : efa_settings.longest_rdma))
		return EFA_TOO_LONG;
	return find_local(request, &local) ? EFA_OK : EFA_BAD_LOCAL_KEY;
}

static bool take_receive(struct efa_host *host, struct efa_pair *pair, struct efa_receive *receive)
{
	struct efa_ring *ring = &pair->receives;
	uint64_t entry = ring->address + ring->head % ring->size * sizeof(*receive);
	bool taken = efa_copy(efa_own(receive), (struct efa_place){ host, NULL, entry },
			      sizeof(*receive));
	ring->head++;
	return taken;
}

static bool is_known(const struct efa_request *request, const struct efa_pair *pair)
{
	return efa_host_at(request->target)->handles[pair->domain][efa_port_of(request->qp->nic)];
}

static void announce(const struct efa_request *request, const struct efa_pair *pair, uint64_t id,
		     enum efa_status status)
{
	bool sent = request->opcode == IBV_WC_SEND;
	efa_count(EFA_immediates, request->qp->nic, !sent);
	efa_complete(efa_host_at(request->target), pair->receive_queue,
		     &(struct efa_completion){
			     .id = id,
			     .pair = request->target_pair,
			     .serial = pair->serial,
			     .length = request->length,
			     .immediate = request->immediate,
			     .source_pair = request->qp->verbs.qp_base.qp_num,
			     .source = efa_port_of(request->qp->nic),
			     .opcode = sent ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
			     .status = status,
			     .with_immediate = request->with_immediate,
			     .unsolicited = !sent && pair->unsolicited,
			     .source_known = is_known(request, pair),
		     });
}

static bool has_receive(const struct efa_pair *pair)
{
	return pair->receives.head != pair->receives.tail;
}

static enum efa_status deliver_send(const struct efa_request *request, struct efa_pair *pair,
				    struct span local)
{
	struct efa_host *host = efa_host_at(request->target);
	struct efa_receive receive;
	struct span remote;
	if (!has_receive(pair))
		return EFA_NOT_READY;
	if (!take_receive(host, pair, &receive))
		return EFA_BAD_PAIR;
	bool valid = find_span(host, pair->domain, receive.segments, receive.count,
			       IBV_ACCESS_LOCAL_WRITE, &remote);
	if (valid && remote.total < request->length) {
		announce(request, pair, receive.id, EFA_TOO_LONG);
		return EFA_RECEIVE_TOO_SHORT;
	}
	valid = valid && copy_span(request, remote, local);
	announce(request, pair, receive.id, valid ? EFA_OK : EFA_BAD_LOCAL_KEY);
	return valid ? EFA_OK : EFA_BAD_RECEIVE;
}

static enum efa_status deliver_rdma(const struct efa_request *request, struct efa_pair *pair,
				    struct span local)
{
	struct efa_host *host = efa_host_at(request->target);
	bool reads = request->opcode == IBV_WC_RDMA_READ;
	bool uses_receive = request->with_immediate && !pair->unsolicited;
	struct ibv_sge range = { request->remote_address, request->length, request->remote_key };
	struct efa_receive receive = { 0 };
	struct span remote;
	if (!is_known(request, pair))
		return EFA_UNKNOWN_PEER;
	if (request->with_immediate && pair->unsolicited != request->qp->shared->unsolicited)
		return EFA_FEATURE_MISMATCH;
	if (!find_span(host, pair->domain, &range, 1,
		       reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE, &remote))
		return EFA_BAD_REMOTE_KEY;
	if (uses_receive && !has_receive(pair))
		return EFA_NOT_READY;
	if (!copy_span(request, reads ? local : remote, reads ? remote : local) ||
	    (uses_receive && !take_receive(host, pair, &receive)))
		return EFA_BAD_REMOTE_KEY;
	if (request->with_immediate)
		announce(request, pair, receive.id, EFA_OK);
	return EFA_OK;
}

static void count_delivery(const struct efa_request *request)
{
	const struct efa_qp *qp = request->qp;
	if (request->opcode == IBV_WC_RDMA_READ) {
		efa_count(efa_is_loopback(request) ? EFA_loopback_reads : EFA_reads, qp->nic, 1);
		return;
	}
	bool sent = request->opcode == IBV_WC_SEND;
	efa_count(sent ? EFA_sends : EFA_writes, qp->nic, 1);
	efa_count(sent ? EFA_low_latency_sends : EFA_low_latency_writes, qp->nic, qp->low_latency);
}

enum efa_status efa_deliver(const struct efa_request *request)
{
	struct efa_host *host = efa_host_at(request->target);
	struct efa_pair *pair = &host->pairs[request->target % EFA_MAX_NICS]
					    [request->target_pair % EFA_MAX_QUEUE_PAIRS];
	struct span local;
	if (!find_local(request, &local))
		return EFA_BAD_LOCAL_KEY;
	if (request->target_pair >= EFA_MAX_QUEUE_PAIRS || !pair->receiving ||
	    pair->qkey != request->qkey || !efa_is_alive(host))
		return EFA_BAD_PAIR;
	enum efa_status status = request->opcode == IBV_WC_SEND
					 ? deliver_send(request, pair, local)
					 : deliver_rdma(request, pair, local);
	if (!status)
		count_delivery(request);
	return status;
}
