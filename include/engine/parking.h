/* parking.h: messages that came before their receives. Eager data is copied out of its packet, so
 * that it never keeps a receive buffer from the endpoint. */
#pragma once

#include "engine/receive.h"

struct ry_block {
	struct ry_block *next;
	char bytes[RY_CREDIT_UNIT];
};

struct ry_parked {
	struct ry_tagged match;
	struct ry_message message;
	struct ry_block *blocks;
};

#define RY_MAX_PARKED (RY_CREDIT_PER_COMM + RY_MAX_SENDS)

/* NULL if the sender has gone past its limits. `payload` is NULL for an ask. */
struct ry_parked *ry_park(struct ry_receive_comm *receiver, const struct ry_message *message,
			  const uint8_t *payload);

void ry_parked_copy(const struct ry_parked *parked, char *destination);
void ry_parked_free(struct ry_receive_comm *receiver, struct ry_parked *parked);
