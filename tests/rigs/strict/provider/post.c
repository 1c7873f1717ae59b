/* The rules that a post must keep, and whether the NIC takes it just now. */
#include "rigs/strict/provider/objects.h"

#include <inttypes.h>
#include <stdlib.h>

#define BURST_ONE_IN 32
#define LONGEST_BURST 4 /* in polls */
#define MOST_REFUSALS_WITHOUT_POLL 100000
#define EFA_PACKET_PAYLOAD 8700

static const char *kind_name(uint64_t kind)
{
	if (kind & (FI_SEND | FI_RECV))
		return kind == FI_SEND ? "FI_SEND" : "FI_RECV";
	return kind == FI_WRITE ? "FI_WRITE" : "FI_READ";
}

static bool is_rma(const struct strict_call *call)
{
	return call->kind & (FI_WRITE | FI_READ);
}

static void check_sizes(const struct strict_endpoint *endpoint, const struct strict_op *op)
{
	const struct strict_call *call = &op->call;
	bool rma = is_rma(call);
	size_t most = rma ? endpoint->is->max_rma : endpoint->is->max_send;
	size_t most_injected = rma ? endpoint->is->max_rma_inject : endpoint->is->max_inject;
	if (call->kind != FI_RECV && op->length > most)
		strict_breach("message-size", "%s of %zu bytes; the limit is %zu",
			      kind_name(call->kind), op->length, most);
	if ((call->flags & FI_INJECT) && op->length > most_injected)
		strict_breach("inject-size", "injected %s of %zu bytes; the limit is %zu",
			      kind_name(call->kind), op->length, most_injected);
	if ((call->flags & FI_REMOTE_CQ_DATA) && endpoint->is->immediate_bytes == 4 &&
	    call->message.data > UINT32_MAX)
		strict_breach("immediate-size", "%#" PRIx64 " has more than 32 bits",
			      call->message.data);
	if (rma && call->remote.len != op->length)
		strict_breach("message-size", "%zu local bytes, but %zu remote", op->length,
			      call->remote.len);
	if (rma && call->remote.key == FI_KEY_NOTAVAIL)
		strict_breach("mr-enable", "the key was read before its region was enabled");
}

static struct strict_mr *region_of(const struct strict_endpoint *endpoint, void *descriptor)
{
	struct strict_mr *mr = LIST_FIRST(&endpoint->domain->regions);
	while (mr && mr != descriptor)
		mr = LIST_NEXT(mr, list);
	if (!mr)
		strict_breach("descriptor", "%p is no open region of this domain", descriptor);
	if (!mr->enabled || (mr->endpoint && mr->endpoint != endpoint))
		strict_breach("mr-enable", "the region is not bound to this endpoint and enabled");
	return mr;
}

static struct strict_mr *check_buffer(const struct strict_endpoint *endpoint,
				      const struct strict_call *call, struct iovec buffer,
				      void *descriptor)
{
	if (!buffer.iov_len)
		return NULL;
	struct strict_mr *mr = descriptor ? region_of(endpoint, descriptor) : NULL;
	bool injected = call->flags & FI_INJECT;
	bool on_gpu = mr ? mr->on_gpu : strict_gpu_only(buffer.iov_base);
	if (on_gpu && (injected || !is_rma(call)))
		strict_breach("gpu-copy",
			      "only plain RMA may use GPU memory; the provider would call CUDA");
	/* Whatever its mode says, efa takes a short message through a packet of its own. */
	bool copied = injected || (endpoint->is->family == STRICT_EFA && !is_rma(call) &&
				   buffer.iov_len <= EFA_PACKET_PAYLOAD);
	if (!mr && (on_gpu || (!copied && (endpoint->domain->mr_mode & FI_MR_LOCAL))))
		strict_breach("descriptor", "%s of this buffer needs one", kind_name(call->kind));
	if (!mr)
		return NULL;
	size_t offset = (uintptr_t)buffer.iov_base - (uintptr_t)mr->start;
	if (offset > mr->length || buffer.iov_len > mr->length - offset)
		strict_breach("descriptor", "%zu bytes at %p lie outside their region",
			      buffer.iov_len, buffer.iov_base);
	if (!(mr->access & call->kind))
		strict_breach("local-access", "the region lacks %s", kind_name(call->kind));
	return mr;
}

static void check_call(const struct strict_endpoint *endpoint, struct strict_op *op)
{
	const struct strict_call *call = &op->call;
	const struct fi_msg *message = &call->message;
	if (!endpoint->enabled)
		strict_breach("enable", "a post came before fi_enable");
	if (!(endpoint->caps & call->kind) || !(endpoint->caps & (is_rma(call) ? FI_RMA : FI_MSG)))
		strict_breach("capability", "the endpoint did not ask for %s",
			      kind_name(call->kind));
	if (message->iov_count > endpoint->is->max_iov)
		strict_breach("iov-limit", "%zu buffers; the limit is %zu", message->iov_count,
			      endpoint->is->max_iov);
	for (size_t i = 0; i < message->iov_count; i++) {
		op->iov[i] = message->msg_iov[i];
		op->length += op->iov[i].iov_len;
	}
	check_sizes(endpoint, op);
	for (size_t i = 0; i < message->iov_count; i++)
		op->regions[i] = check_buffer(endpoint, call, op->iov[i],
					      message->desc ? message->desc[i] : NULL);
	if (call->kind != FI_RECV)
		op->link = strict_wire_link(endpoint->wire,
					    strict_av_address(endpoint->av, message->addr));
}

/* A refusal is no breach: a client may try the call to learn whether it works. */
static int check_immediate(struct strict_call *call)
{
	const struct strict_variant *variant = strict_switches()->variant;
	if (call->kind != FI_WRITE || !(call->flags & FI_REMOTE_CQ_DATA))
		return 0;
	enum strict_immediate fate =
		call->by_writemsg ? variant->by_writemsg : variant->by_writedata;
	if (fate == STRICT_REFUSED)
		return call->by_writemsg ? -FI_EBADFLAGS : -FI_ENOSYS;
	if (fate == STRICT_LOST)
		call->flags &= ~FI_REMOTE_CQ_DATA;
	return 0;
}

static bool refuses(struct strict_endpoint *endpoint, const struct strict_queue *queue,
		    uint64_t kind)
{
	/* A receive on efa-direct goes straight into the NIC's ring, and fails only if that is
	 * full. */
	bool may_burst = strict_switches()->chaos &&
			 (kind != FI_RECV || endpoint->is->family != STRICT_EFA_DIRECT);
	if (may_burst && !endpoint->refusing_polls && strict_random(endpoint, BURST_ONE_IN) == 0)
		endpoint->refusing_polls = 1 + (unsigned)strict_random(endpoint, LONGEST_BURST);
	if (queue->used < queue->capacity && !(may_burst && endpoint->refusing_polls))
		return false;
	if (++endpoint->refusals_since_poll > MOST_REFUSALS_WITHOUT_POLL)
		strict_breach("retry",
			      "-FI_EAGAIN is retried without reading the completion queue");
	strict_count(endpoint->domain->rail, STRICT_refused_posts, 1);
	return true;
}

static void accept_op(struct strict_endpoint *endpoint, struct strict_queue *queue,
		      struct strict_op *op)
{
	op->silent =
		op->call.no_completion || (queue->selective && !(op->call.flags & FI_COMPLETION));
	strict_op_begin(endpoint, op);
	if (op->call.kind != FI_RECV)
		strict_schedule(endpoint, op);
	TAILQ_INSERT_TAIL(&queue->unrung, op, queue);
}

ssize_t strict_post(struct fid_ep *fid, const struct strict_call *call)
{
	struct strict_endpoint *endpoint = (struct strict_endpoint *)fid;
	struct strict_queue *queue =
		&endpoint->queues[call->kind == FI_RECV ? STRICT_RX : STRICT_TX];
	struct strict_op *op = strict_allocate(sizeof(*op));
	op->call = *call;
	strict_enter(endpoint->domain);
	check_call(endpoint, op);
	int err = check_immediate(&op->call);
	if (!err && refuses(endpoint, queue, call->kind))
		err = -FI_EAGAIN;
	if (err)
		free(op);
	else
		accept_op(endpoint, queue, op);
	if (err || !(call->flags & FI_MORE)) {
		TAILQ_CONCAT(&queue->posted, &queue->unrung, queue);
		strict_transmit_due(endpoint);
	}
	strict_leave(endpoint->domain);
	return err;
}
