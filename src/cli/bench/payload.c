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

/* The offset of the next word that the payload covers. */
static size_t next_word(const struct ry_payload *payload, size_t at)
{
	size_t words = payload->bytes / WORD, last = (words - 1) * WORD;
	if (payload->covers_every_byte || words <= SPOT_CHECKS || at >= last)
		return at + WORD;
	size_t spot = at ? 0 : payload->key % words * WORD;
	return spot ? spot : last;
}

void ry_payload_write(const struct ry_payload *payload, uint8_t *message, bool spoils)
{
	for (size_t at = 0; at < payload->bytes; at = next_word(payload, at)) {
		uint64_t word = spoils ? ~word_at(payload, at) : word_at(payload, at);
		if (at + WORD <= payload->bytes) /* A fixed length needs no call. */
			memcpy(message + at, &word, WORD);
		else
			memcpy(message + at, &word, payload->bytes - at);
	}
}

size_t ry_payload_find_wrong(const struct ry_payload *payload, const uint8_t *message)
{
	for (size_t at = 0; at < payload->bytes; at = next_word(payload, at)) {
		uint64_t word = word_at(payload, at);
		if (at + WORD <= payload->bytes && memcmp(message + at, &word, WORD) == 0)
			continue;
		for (size_t byte = at; byte < at + WORD && byte < payload->bytes; byte++)
			if (message[byte] != ry_payload_byte(payload, byte))
				return byte;
	}
	return payload->bytes;
}
