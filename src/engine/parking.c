#include "engine/parking.h"

#include <string.h>

struct ry_parked *ry_park(struct ry_receive_comm *receiver, const struct ry_message *message,
			  const uint8_t *payload)
{
	struct ry_engine *engine = receiver->comm.engine;
	unsigned credit = payload ? ry_credit_cost(message->size) : 0, asks = !payload;
	if (receiver->parked_credit + credit > RY_CREDIT_PER_COMM ||
	    receiver->parked_asks + asks > RY_MAX_SENDS)
		return NULL;
	receiver->parked_credit += credit;
	receiver->parked_asks += asks;

	struct ry_parked *parked = ry_pool_take(&engine->parked);
	parked->match.tag = message->tag;
	parked->message = *message;
	struct ry_block **last = &parked->blocks;
	for (size_t at = 0; payload && at < message->size; at += RY_CREDIT_UNIT) {
		*last = ry_pool_take(&engine->blocks);
		memcpy((*last)->bytes, payload + at, ry_min(message->size - at, RY_CREDIT_UNIT));
		last = &(*last)->next;
	}
	*last = NULL;
	return parked;
}

void ry_parked_copy(const struct ry_parked *parked, char *destination)
{
	size_t at = 0;
	for (const struct ry_block *block = parked->blocks; block; block = block->next) {
		memcpy(destination + at, block->bytes,
		       ry_min(parked->message.size - at, RY_CREDIT_UNIT));
		at += RY_CREDIT_UNIT;
	}
}

void ry_parked_free(struct ry_receive_comm *receiver, struct ry_parked *parked)
{
	struct ry_engine *engine = receiver->comm.engine;
	if (parked->message.chunk_size)
		receiver->parked_asks--;
	else
		receiver->parked_credit -= ry_credit_cost(parked->message.size);
	for (struct ry_block *block = parked->blocks, *next; block; block = next) {
		next = block->next;
		ry_pool_give(&engine->blocks, block);
	}
	ry_pool_give(&engine->parked, parked);
}
