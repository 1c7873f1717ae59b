/* Keeps messages that came before their receives. Eager data is copied out of its packet, so that
 * it never keeps a receive buffer from the endpoint. */
#include "engine/message/private.h"

#include <string.h>

struct ry_unexpected *ry_unexpected_keep(struct ry_receive_comm *receiver,
					 const struct ry_envelope *envelope, const uint8_t *payload)
{
	struct ry_messages *messages = receiver->comm.messages;
	unsigned credit = payload ? ry_credit_cost(envelope->size) : 0, rts = !payload;
	if (receiver->unexpected_credit + credit > RY_CREDIT_PER_COMM ||
	    receiver->unexpected_rts + rts > RY_MAX_SENDS)
		return NULL;
	receiver->unexpected_credit += credit;
	receiver->unexpected_rts += rts;

	struct ry_unexpected *message = ry_pool_take(&messages->unexpected);
	message->match.tag = envelope->tag;
	message->match.cts = RY_NO_CTS;
	message->envelope = *envelope;
	struct ry_block **last = &message->blocks;
	for (size_t at = 0; payload && at < envelope->size; at += RY_CREDIT_UNIT) {
		*last = ry_pool_take(&messages->blocks);
		memcpy((*last)->bytes, payload + at, ry_min(envelope->size - at, RY_CREDIT_UNIT));
		last = &(*last)->next;
	}
	*last = NULL;
	return message;
}

void ry_unexpected_copy(const struct ry_unexpected *message, char *destination)
{
	size_t at = 0;
	for (const struct ry_block *block = message->blocks; block; block = block->next) {
		memcpy(destination + at, block->bytes,
		       ry_min(message->envelope.size - at, RY_CREDIT_UNIT));
		at += RY_CREDIT_UNIT;
	}
}

void ry_unexpected_free(struct ry_receive_comm *receiver, struct ry_unexpected *message)
{
	struct ry_messages *messages = receiver->comm.messages;
	if (message->envelope.chunk_size)
		receiver->unexpected_rts--;
	else
		receiver->unexpected_credit -= ry_credit_cost(message->envelope.size);
	for (struct ry_block *block = message->blocks, *next; block; block = next) {
		next = block->next;
		ry_pool_give(&messages->blocks, block);
	}
	ry_pool_give(&messages->unexpected, message);
}
