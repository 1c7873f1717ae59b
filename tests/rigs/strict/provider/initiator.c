/* The posting side of the emulated NIC: when an operation leaves, and when it is done. */
#include "rigs/strict/provider/objects.h"

#include <stdlib.h>

#define HOLD_ONE_IN 4
#define LONGEST_HOLD 8 /* in turns */

static bool is_self_read(const struct strict_op *op)
{
	return op->call.kind == FI_READ &&
	       strict_same_address(op->link->address, op->endpoint->address);
}

static void count_op(const struct strict_op *op)
{
	unsigned rail = op->endpoint->domain->rail;
	uint64_t kind = op->call.kind;
	strict_count(rail, STRICT_sends, kind == FI_SEND);
	strict_count(rail, STRICT_writes, kind == FI_WRITE);
	strict_count(rail, STRICT_immediates,
		     kind == FI_WRITE && (op->call.flags & FI_REMOTE_CQ_DATA));
	strict_count(rail, STRICT_reads, kind == FI_READ);
	strict_count(rail, STRICT_self_reads, is_self_read(op));
	strict_count(rail, STRICT_reads_into_gpu,
		     kind == FI_READ && op->regions[0] && op->regions[0]->on_gpu);
	strict_count(rail, STRICT_bytes, op->length);
	if (kind == FI_WRITE && op->endpoint->writes_128_in_order)
		strict_count(rail, STRICT_ordered_bytes, op->length);
	strict_count_transmit(op->endpoint->traffic_class);
}

void strict_schedule(struct strict_endpoint *endpoint, struct strict_op *op)
{
	const struct strict_switches *switches = strict_switches();
	unsigned rail = endpoint->domain->rail;
	count_op(op);
	if (switches->chaos && !endpoint->ordered && strict_random(endpoint, HOLD_ONE_IN) == 0) {
		op->release_turn = endpoint->turn + 1 + strict_random(endpoint, LONGEST_HOLD);
		strict_count(rail, STRICT_held_back, 1);
	}
	if (switches->fault_one_in && strict_random(endpoint, switches->fault_one_in) == 0) {
		op->planted_error = FI_EIO;
		strict_count(rail, STRICT_faults, 1);
	}
	if (is_self_read(op) && !switches->self_reads)
		op->release_turn = UINT64_MAX;
}

/* Other writes complete as soon as their buffer is free, well before the bytes land. */
static bool needs_answer(const struct strict_op *op)
{
	return op->call.kind != FI_WRITE || (op->call.flags & FI_DELIVERY_COMPLETE) ||
	       op->endpoint->is->family == STRICT_EFA_DIRECT;
}

static struct strict_header header_of(const struct strict_op *op)
{
	struct strict_header header = {
		.kind = op->call.kind == FI_SEND ? STRICT_PACKET_SEND : STRICT_PACKET_WRITE,
		.id = op->id,
		.total = op->length,
		.remote = op->call.remote.addr,
		.key = op->call.remote.key,
		.immediate = op->call.message.data,
		.has_immediate = op->call.flags & FI_REMOTE_CQ_DATA,
		.wants_ack = needs_answer(op),
	};
	if (op->call.kind == FI_READ)
		header.kind = STRICT_PACKET_READ;
	return header;
}

/* Starts at any packet, so that a write's last byte says nothing about the others. */
static bool send_packets(struct strict_endpoint *endpoint, struct strict_op *op)
{
	size_t bytes = op->call.kind == FI_READ ? 0 : op->length;
	size_t count = bytes ? (bytes - 1) / STRICT_MAX_PAYLOAD + 1 : 1;
	size_t first = strict_switches()->chaos ? strict_random(endpoint, count) : 0;
	struct strict_packets packets = TAILQ_HEAD_INITIALIZER(packets);
	struct strict_header header = header_of(op);
	for (size_t i = 0; i < count; i++) {
		header.offset = (first + i) % count * STRICT_MAX_PAYLOAD;
		header.length = bytes - header.offset < STRICT_MAX_PAYLOAD ? bytes - header.offset
									   : STRICT_MAX_PAYLOAD;
		header.last = i == count - 1;
		struct strict_packet *packet = strict_packet_new(&header);
		TAILQ_INSERT_TAIL(&packets, packet, queue);
		if (!strict_op_copy(op, header.offset, packet->payload, header.length)) {
			strict_packets_free(&packets);
			return false;
		}
	}
	for (struct strict_packet *packet; (packet = strict_packets_pop(&packets));)
		strict_wire_send(endpoint->wire, op->link, packet);
	return true;
}

static void transmit(struct strict_endpoint *endpoint, struct strict_op *op)
{
	bool lost = op->planted_error && strict_random(endpoint, 2) == 0;
	if (!lost && !send_packets(endpoint, op))
		strict_op_complete(op, FI_EINVAL);
	else if (lost || !needs_answer(op))
		strict_op_complete(op, op->planted_error);
	else
		TAILQ_INSERT_TAIL(&endpoint->unanswered, op, queue);
}

void strict_transmit_due(struct strict_endpoint *endpoint)
{
	struct strict_ops *posted = &endpoint->queues[STRICT_TX].posted;
	for (struct strict_op *op = TAILQ_FIRST(posted), *next; op; op = next) {
		next = TAILQ_NEXT(op, queue);
		if (op->release_turn > endpoint->turn)
			continue;
		TAILQ_REMOVE(posted, op, queue);
		transmit(endpoint, op);
	}
}

static void finish(struct strict_endpoint *endpoint, struct strict_op *op, int error)
{
	TAILQ_REMOVE(&endpoint->unanswered, op, queue);
	strict_op_complete(op, error ? error : op->planted_error);
}

void strict_take_answer(struct strict_endpoint *endpoint, struct strict_packet *packet)
{
	const struct strict_header *header = &packet->header;
	struct strict_op *op = TAILQ_FIRST(&endpoint->unanswered);
	while (op && op->id != header->id)
		op = TAILQ_NEXT(op, queue);
	if (op && strict_same_address(header->to, endpoint->address)) {
		if (header->length && endpoint->uses_shm && is_self_read(op) && op->regions[0] &&
		    op->regions[0]->on_gpu)
			strict_breach("gpu-shm",
				      "efa would do this read from itself by a CUDA copy, in shm");
		if (!strict_op_copy(op, header->offset, packet->payload, header->length))
			finish(endpoint, op, FI_EINVAL);
		else if (header->last)
			finish(endpoint, op, header->error);
	}
	free(packet);
}

void strict_fail_unreachable(struct strict_endpoint *endpoint)
{
	if (!endpoint->is->unreachable_error)
		return;
	for (struct strict_op *op = TAILQ_FIRST(&endpoint->unanswered), *next; op; op = next) {
		next = TAILQ_NEXT(op, queue);
		if (op->link->gone)
			finish(endpoint, op, endpoint->is->unreachable_error);
	}
	/* Probing comes last, so that a peer's final answers get one more turn to arrive. */
	const struct strict_op *op;
	TAILQ_FOREACH(op, &endpoint->unanswered, queue)
	strict_link_probe(op->link);
}
