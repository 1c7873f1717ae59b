/* payload.h: message contents that differ by message and by offset, so that a byte which is
 * stale, misplaced or meant for another comm does not pass for the right one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct ry_payload {
	uint64_t key;
	size_t bytes;
	/* If not, only the first and last 8 bytes and 8 more, whose place varies with the key. */
	bool covers_every_byte;
};

uint64_t ry_payload_key(uint64_t seed, uint64_t comm, uint64_t message);
uint8_t ry_payload_byte(const struct ry_payload *payload, size_t offset);

/* If it spoils, it makes every covered byte wrong, so that one which never arrives is noticed. */
void ry_payload_write(const struct ry_payload *payload, uint8_t *message, bool spoils);
/* The offset of a wrong byte (the first, if all are covered), or payload->bytes if none is. */
size_t ry_payload_find_wrong(const struct ry_payload *payload, const uint8_t *message);
