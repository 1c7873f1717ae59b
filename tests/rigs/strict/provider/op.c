/* What the provider borrows from the client while an operation is posted: its context, its vector
 * and its buffers. */
#include "rigs/strict/provider/objects.h"

#include <stdlib.h>
#include <string.h>

#define IN_USE 0xa5
#define HANDED_BACK 0xde

static struct strict_queue *queue_of(const struct strict_op *op)
{
	return &op->endpoint->queues[op->call.kind == FI_RECV ? STRICT_RX : STRICT_TX];
}

static struct fi_context2 scribble_of(const struct strict_op *op)
{
	struct fi_context2 scribble;
	memset(&scribble, IN_USE, sizeof(scribble));
	scribble.internal[1] = (void *)op;
	return scribble;
}

static void borrow_context(struct strict_op *op)
{
	void *context = op->call.message.context;
	if (!context)
		strict_breach("context", "FI_CONTEXT2 needs a context with every operation");
	const struct strict_op *other;
	LIST_FOREACH(other, &op->endpoint->live, live)
	if (other->scribbled && other->call.message.context == context)
		strict_breach("context-reuse", "%p belongs to an unfinished operation", context);
	struct fi_context2 scribble = scribble_of(op);
	memcpy(context, &scribble, sizeof(scribble));
	op->scribbled = true;
}

static void check_borrowed(const struct strict_op *op)
{
	const struct fi_msg *message = &op->call.message;
	struct fi_context2 scribble = scribble_of(op);
	if (op->scribbled && memcmp(message->context, &scribble, sizeof(scribble)) != 0)
		strict_breach("context", "%p changed before its completion was read",
			      message->context);
	bool borrows_iov =
		(op->endpoint->mode & FI_ASYNC_IOV) && !op->call.own_iov && !op->injected;
	if (borrows_iov && message->iov_count &&
	    memcmp(message->msg_iov, op->iov, message->iov_count * sizeof(op->iov[0])) != 0)
		strict_breach("async-iov", "the vector changed before its operation completed");
}

void strict_op_begin(struct strict_endpoint *endpoint, struct strict_op *op)
{
	op->endpoint = endpoint;
	op->id = ++endpoint->last_id;
	if ((endpoint->mode & FI_CONTEXT2) && !op->silent)
		borrow_context(op);
	LIST_INSERT_HEAD(&endpoint->live, op, live);
	queue_of(op)->used++;
	if (op->call.flags & FI_INJECT) {
		char *copy = strict_allocate(op->length + 1);
		strict_op_copy(op, 0, copy, op->length);
		op->injected = copy;
	}
}

bool strict_op_copy(struct strict_op *op, size_t offset, char *payload, size_t length)
{
	if (op->injected) {
		memcpy(payload, op->injected + offset, length);
		return true;
	}
	for (size_t i = 0; i < op->call.message.iov_count && length; i++) {
		if (offset >= op->iov[i].iov_len) {
			offset -= op->iov[i].iov_len;
			continue;
		}
		const struct strict_mr *mr = op->regions[i];
		if (mr && mr->closed)
			return false;
		char *memory = (char *)op->iov[i].iov_base + offset;
		size_t part =
			op->iov[i].iov_len - offset < length ? op->iov[i].iov_len - offset : length;
		if (op->call.kind & (FI_RECV | FI_READ))
			strict_dma_store(mr, memory, payload, part);
		else
			strict_dma_load(mr, payload, memory, part);
		payload += part;
		length -= part;
		offset = 0;
	}
	return true;
}

void strict_op_complete(struct strict_op *op, int error)
{
	if (op->call.no_completion || (op->silent && !error)) {
		strict_op_end(op);
		return;
	}
	if (!op->result.flags)
		op->result.flags =
			op->call.kind | (op->call.kind & (FI_SEND | FI_RECV) ? FI_MSG : FI_RMA);
	op->result.op_context = op->call.message.context;
	op->result.err = op->result.prov_errno = error;
	op->completed = true;
	strict_cq_add(queue_of(op)->cq, op);
}

void strict_op_end(struct strict_op *op)
{
	if (op->endpoint) {
		if (!op->silent)
			check_borrowed(op);
		if (op->scribbled)
			memset(op->call.message.context, HANDED_BACK, sizeof(struct fi_context2));
		LIST_REMOVE(op, live);
		queue_of(op)->used--;
	}
	free(op->injected);
	free(op);
}

void strict_ops_abandon(struct strict_endpoint *endpoint)
{
	for (struct strict_op *op = LIST_FIRST(&endpoint->live), *next; op; op = next) {
		next = LIST_NEXT(op, live);
		op->endpoint = NULL;
		if (!op->completed) /* The others stay in their completion queue. */
			strict_op_end(op);
	}
}
