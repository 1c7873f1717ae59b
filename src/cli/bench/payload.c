/* Writes and checks the contents of messages. */
#include "cli/bench/payload.h"

#include <string.h>

#define WORD sizeof(uint64_t)
#define SPOT_CHECKS 3

/* The finaliser of SplitMix64: each bit of the result depends on every bit given. */
static uint64_t mix(uint64_t value)
{
	value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
	return value ^ value >> 31;
}

uint64_t ry_payload_key(uint64_t seed, uint64_t comm, uint64_t message)
{
	return mix(seed + (comm << 48) + message);
}

static uint64_t word_at(const struct ry_payload *payload, size_t offset)
{
	return mix(payload->key + offset / WORD);
}

uint8_t ry_payload_byte(const struct ry_payload *payload, size_t offset)
{
	return (uint8_t)(word_at(payload, offset) >> offset % WORD * 8);
}

struct byte_range {
	size_t start, end;
};

/* Returns how many ranges the payload covers. Each starts on a word. */
static size_t covered(const struct ry_payload *payload, struct byte_range ranges[SPOT_CHECKS])
{
	size_t words = payload->bytes / WORD;
	if (payload->covers_every_byte || words <= SPOT_CHECKS) {
		ranges[0] = (struct byte_range){ 0, payload->bytes };
		return 1;
	}
	size_t spot = payload->key % words * WORD;
	ranges[0] = (struct byte_range){ 0, WORD };
	ranges[1] = (struct byte_range){ spot, spot + WORD };
	ranges[2] = (struct byte_range){ (words - 1) * WORD, payload->bytes };
	return SPOT_CHECKS;
}

static void write_flipped(const struct ry_payload *payload, uint8_t *message, uint64_t flip)
{
	struct byte_range ranges[SPOT_CHECKS];
	size_t count = covered(payload, ranges);
	for (size_t i = 0; i < count; i++) {
		size_t at = ranges[i].start;
		for (; at + WORD <= ranges[i].end; at += WORD) {
			uint64_t word = word_at(payload, at) ^ flip;
			memcpy(message + at, &word, WORD);
		}
		for (; at < ranges[i].end; at++)
			message[at] = (uint8_t)(ry_payload_byte(payload, at) ^ flip);
	}
}

void ry_payload_write(const struct ry_payload *payload, uint8_t *message)
{
	write_flipped(payload, message, 0);
}

void ry_payload_spoil(const struct ry_payload *payload, uint8_t *message)
{
	write_flipped(payload, message, UINT64_MAX);
}

size_t ry_payload_find_wrong(const struct ry_payload *payload, const uint8_t *message)
{
	struct byte_range ranges[SPOT_CHECKS];
	size_t count = covered(payload, ranges);
	for (size_t i = 0; i < count; i++) {
		size_t at = ranges[i].start;
		for (; at + WORD <= ranges[i].end; at += WORD) {
			uint64_t word;
			memcpy(&word, message + at, WORD);
			if (word != word_at(payload, at))
				break;
		}
		for (; at < ranges[i].end; at++)
			if (message[at] != ry_payload_byte(payload, at))
				return at;
	}
	return payload->bytes;
}
