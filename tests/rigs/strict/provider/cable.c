/* What an outage does to packets. It happens where they arrive, so that those held up outlast their
 * sender's endpoint, as they would in a switch. */
#include "rigs/strict/provider/objects.h"
#include "rigs/strict/provider/outage.h"

#include <stdlib.h>

#define OUTAGE_ERROR FI_EIO

/* The rest of the operation goes the same way, even if the rail returns meanwhile. */
static void lose(struct strict_endpoint *endpoint, struct strict_packet *packet)
{
	struct strict_header *header = &packet->header;
	if (strict_is_answer(header)) {
		header->length = 0;
		header->last = true;
		header->error = OUTAGE_ERROR;
		strict_take_answer(endpoint, packet);
		return;
	}
	struct strict_link *link = packet->link;
	link->losing = !header->last;
	link->revoked = false;
	free(link->partial);
	link->partial = NULL;
	strict_reject(endpoint, packet, OUTAGE_ERROR);
	free(packet);
}

static void hold(struct strict_endpoint *endpoint, struct strict_packet *packet,
		 enum strict_fate fate)
{
	packet->held = true;
	packet->doomed |= fate == STRICT_DROP;
	if (fate == STRICT_LATE)
		strict_reject(endpoint, packet, OUTAGE_ERROR);
	TAILQ_INSERT_TAIL(&endpoint->held, packet, queue);
}

/* Takes the packet, unless it passes. */
static bool passes(struct strict_endpoint *endpoint, struct strict_packet *packet,
		   enum strict_fate fate)
{
	const struct strict_header *header = &packet->header;
	bool answer = strict_is_answer(header);
	if (header->error == OUTAGE_ERROR) /* It stands for the initiator's own timer. */
		return true;
	strict_count(endpoint->domain->rail, STRICT_cut_packets,
		     fate != STRICT_UP && !packet->held);
	if (fate == STRICT_HOLD || fate == STRICT_DROP || (fate == STRICT_LATE && !answer)) {
		hold(endpoint, packet, fate);
		return false;
	}
	if (fate != STRICT_UP || packet->doomed || (!answer && packet->link->losing)) {
		lose(endpoint, packet);
		return false;
	}
	strict_count(endpoint->domain->rail, STRICT_late_writes,
		     packet->held && header->kind == STRICT_PACKET_WRITE && header->last);
	return true;
}

void strict_cable_receive(struct strict_endpoint *endpoint, struct strict_packets *arrived)
{
	struct strict_packets pending = TAILQ_HEAD_INITIALIZER(pending);
	TAILQ_CONCAT(&pending, &endpoint->held, queue);
	strict_wire_progress(endpoint->wire, &pending);
	if (TAILQ_EMPTY(&pending))
		return;
	struct strict_outages outages;
	strict_outages_read(&outages);
	for (struct strict_packet *packet; (packet = strict_packets_pop(&pending));) {
		const struct strict_header *header = &packet->header;
		enum strict_fate fate =
			strict_fate_of(&outages, header->source, strict_port_of(endpoint->domain),
				       strict_same_address(header->from, endpoint->address));
		if (passes(endpoint, packet, fate))
			TAILQ_INSERT_TAIL(arrived, packet, queue);
	}
}
