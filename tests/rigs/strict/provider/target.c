/* The receiving side of the emulated NIC: messages, and remote access to registered memory. */
#include "rigs/strict/provider/objects.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void answer(struct strict_endpoint *endpoint, struct strict_packet *request, int error)
{
	struct strict_header ack = {
		.kind = STRICT_PACKET_ACK, .id = request->header.id, .last = true, .error = error
	};
	if (request->header.wants_ack)
		strict_wire_send(endpoint->wire, request->link, strict_packet_new(&ack));
	request->header.wants_ack = false;
}

/* Some providers just drop what they cannot serve. */
void strict_reject(struct strict_endpoint *endpoint, struct strict_packet *request, int error)
{
	if (error && request->header.last)
		answer(endpoint, request, error);
}

/* Returns the request's first byte, or NULL if its key has been revoked. */
static char *resolve(struct strict_endpoint *endpoint, const struct strict_header *header,
		     uint64_t access, const struct strict_mr **region)
{
	const char *name = access == FI_REMOTE_WRITE ? "FI_REMOTE_WRITE" : "FI_REMOTE_READ";
	if (endpoint->is->family == STRICT_EFA_DIRECT &&
	    !strict_av_holds(endpoint->av, header->from))
		strict_breach("initiator-in-av",
			      "the target of RMA has not inserted its initiator's address");
	if (!(endpoint->caps & access))
		strict_breach("capability", "the target did not ask for %s", name);
	const struct strict_mr *mr = strict_mr_with_key(endpoint->domain, header->key);
	if (!mr)
		strict_breach("key", "the target's domain never had key %#" PRIx64, header->key);
	if (mr->closed) {
		strict_count(endpoint->domain->rail, STRICT_revoked_packets, 1);
		return NULL;
	}
	if (!mr->enabled || (mr->endpoint && mr->endpoint != endpoint))
		strict_breach("mr-enable",
			      "the region is not bound to the target endpoint and enabled");
	if (!(mr->access & access))
		strict_breach("remote-access", "the region lacks %s", name);
	bool virtual = endpoint->domain->mr_mode & FI_MR_VIRT_ADDR;
	uint64_t offset = header->remote - (virtual ? (uintptr_t)mr->start : 0);
	if (offset > mr->length || header->total > mr->length - offset)
		strict_breach("remote-address",
			      "%" PRIu64 " bytes at %s %#" PRIx64 " miss the %zu bytes at %p",
			      header->total, virtual ? "address" : "offset", header->remote,
			      mr->length, (void *)mr->start);
	*region = mr;
	return mr->start + offset;
}

static void note_immediate(struct fi_cq_err_entry *result, const struct strict_header *header)
{
	result->flags =
		header->kind == STRICT_PACKET_SEND ? FI_MSG | FI_RECV : FI_RMA | FI_REMOTE_WRITE;
	if (header->has_immediate) {
		result->flags |= FI_REMOTE_CQ_DATA;
		result->data = header->immediate;
	}
}

static void report_write(struct strict_endpoint *endpoint, const struct strict_header *header)
{
	struct strict_cq *cq = endpoint->queues[STRICT_RX].cq;
	if (!cq)
		strict_breach("capability",
			      "an immediate arrived at an endpoint with no receive CQ");
	struct strict_op *op = strict_allocate(sizeof(*op));
	note_immediate(&op->result, header);
	op->result.len = header->total;
	strict_cq_add(cq, op);
}

static void serve_write(struct strict_endpoint *endpoint, struct strict_packet *packet)
{
	const struct strict_header *header = &packet->header;
	const struct strict_mr *mr;
	char *memory = resolve(endpoint, header, FI_REMOTE_WRITE, &mr);
	bool revoked = !memory || packet->link->revoked;
	packet->link->revoked = revoked && !header->last;
	if (!revoked)
		strict_dma_store(mr, memory + header->offset, packet->payload, header->length);

	if (revoked) {
		strict_reject(endpoint, packet, endpoint->is->revoked_key_error);
	} else if (header->last && header->has_immediate && (endpoint->mode & FI_RX_CQ_DATA)) {
		TAILQ_INSERT_TAIL(&endpoint->unexpected, packet, queue);
		return;
	} else if (header->last) {
		if (header->has_immediate)
			report_write(endpoint, header);
		answer(endpoint, packet, 0);
	}
	free(packet);
}

static void serve_read(struct strict_endpoint *endpoint, struct strict_packet *request)
{
	const struct strict_mr *mr;
	const char *memory = resolve(endpoint, &request->header, FI_REMOTE_READ, &mr);
	if (!memory) {
		strict_reject(endpoint, request, endpoint->is->revoked_key_error);
		return;
	}
	if (mr->on_gpu && endpoint->uses_shm &&
	    strict_same_address(request->header.from, endpoint->address))
		strict_breach("gpu-shm",
			      "efa would do this read from itself in shm, which flushes nothing");
	strict_count(endpoint->domain->rail, STRICT_reads_of_gpu, mr->on_gpu);
	struct strict_header header = { .kind = STRICT_PACKET_READ_DATA, .id = request->header.id };
	for (; !header.last; header.offset += header.length) {
		uint64_t left = request->header.total - header.offset;
		header.last = left <= STRICT_MAX_PAYLOAD;
		header.length = header.last ? left : STRICT_MAX_PAYLOAD;
		struct strict_packet *packet = strict_packet_new(&header);
		strict_dma_load(mr, packet->payload, memory + header.offset, header.length);
		strict_wire_send(endpoint->wire, request->link, packet);
	}
}

static void serve_send(struct strict_endpoint *endpoint, const struct strict_packet *packet)
{
	struct strict_link *link = packet->link;
	if (!link->partial) {
		struct strict_header whole = packet->header;
		whole.length = whole.total;
		link->partial = strict_packet_new(&whole);
		link->partial->link = link;
	}
	memcpy(link->partial->payload + packet->header.offset, packet->payload,
	       packet->header.length);
	if (!packet->header.last)
		return;
	/* efa-direct has no buffers of its own: its sender retries until a receive is posted. */
	if (endpoint->is->family != STRICT_EFA_DIRECT)
		answer(endpoint, link->partial, 0);
	TAILQ_INSERT_TAIL(&endpoint->unexpected, link->partial, queue);
	link->partial = NULL;
}

void strict_serve(struct strict_endpoint *endpoint, struct strict_packet *packet)
{
	if (!strict_same_address(packet->header.to, endpoint->address)) {
		strict_reject(endpoint, packet, endpoint->is->unreachable_error);
	} else if (packet->header.kind == STRICT_PACKET_SEND) {
		serve_send(endpoint, packet);
	} else if (packet->header.kind == STRICT_PACKET_READ) {
		serve_read(endpoint, packet);
	} else {
		serve_write(endpoint, packet);
		return;
	}
	free(packet);
}

static int fill_receive(struct strict_op *op, struct strict_packet *packet)
{
	size_t length = packet->header.total;
	note_immediate(&op->result, &packet->header);
	op->result.len = length;
	if (packet->header.kind != STRICT_PACKET_SEND)
		return 0;
	if (length > op->length) {
		op->result.len = op->length;
		op->result.olen = length - op->length;
	}
	if (!strict_op_copy(op, 0, packet->payload, op->result.len))
		return FI_EINVAL;
	return op->result.olen ? FI_ETRUNC : 0;
}

void strict_match_receives(struct strict_endpoint *endpoint)
{
	struct strict_ops *receives = &endpoint->queues[STRICT_RX].posted;
	while (!TAILQ_EMPTY(receives) && !TAILQ_EMPTY(&endpoint->unexpected)) {
		struct strict_op *op = TAILQ_FIRST(receives);
		struct strict_packet *packet = strict_packets_pop(&endpoint->unexpected);
		TAILQ_REMOVE(receives, op, queue);
		int error = fill_receive(op, packet);
		strict_op_complete(op, error);
		answer(endpoint, packet, error ? FI_EINVAL : 0);
		free(packet);
	}
}
