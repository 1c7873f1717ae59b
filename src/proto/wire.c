#include "proto/wire.h"

#include "base/speed.h"

#include <string.h>

_Static_assert(sizeof(struct ry_header) == 32, "wire layout");
_Static_assert(sizeof(struct ry_record) == 12, "wire layout");
_Static_assert(sizeof(struct ry_hello) == 104, "wire layout");
_Static_assert(sizeof(struct ry_endpoint_record) == 20, "wire layout");
_Static_assert(sizeof(struct ry_path_record) == 16, "wire layout");
_Static_assert(sizeof(struct ry_connect) == 24, "wire layout");
_Static_assert(sizeof(struct ry_accept) == 16, "wire layout");
_Static_assert(sizeof(struct ry_eager) == 16, "wire layout");
_Static_assert(sizeof(struct ry_ask) == 24, "wire layout");
_Static_assert(sizeof(struct ry_grant_record) == 48, "wire layout");
_Static_assert(sizeof(struct ry_credit_record) == 32, "wire layout");
_Static_assert(sizeof(struct ry_delivered) == 16, "wire layout");
_Static_assert(sizeof(struct ry_retry) == 24, "wire layout");

static const uint32_t shortest[RY_RECORD_TYPES] = {
	[RY_RECORD_HELLO] = sizeof(struct ry_hello),
	[RY_RECORD_ENDPOINT] = sizeof(struct ry_endpoint_record),
	[RY_RECORD_GOODBYE] = sizeof(struct ry_record),
	[RY_RECORD_PATH] = sizeof(struct ry_path_record),
	[RY_RECORD_CONNECT] = sizeof(struct ry_connect),
	[RY_RECORD_ACCEPT] = sizeof(struct ry_accept),
	[RY_RECORD_CLOSE] = sizeof(struct ry_record),
	[RY_RECORD_EAGER] = sizeof(struct ry_eager),
	[RY_RECORD_ASK] = sizeof(struct ry_ask),
	[RY_RECORD_GRANT] = sizeof(struct ry_grant_record) + sizeof(uint64_t),
	[RY_RECORD_CREDIT] = sizeof(struct ry_credit_record),
	[RY_RECORD_DELIVERED] = sizeof(struct ry_delivered),
	[RY_RECORD_RETRY] = sizeof(struct ry_retry),
};

RY_RARE static bool hello_in_range(const struct ry_hello *hello)
{
	return hello->rails >= 1 && hello->rails <= RY_MAX_RAILS && hello->lanes_per_rail >= 1 &&
	       hello->rails * hello->lanes_per_rail <= RY_MAX_LANES &&
	       hello->max_packet >= RY_MIN_PACKET && memchr(hello->host, 0, sizeof(hello->host));
}

static bool endpoint_in_range(const struct ry_endpoint_record *endpoint)
{
	unsigned kind = endpoint->record.kind;
	return kind <= RY_ENDPOINT_OUT &&
	       endpoint->index < (kind == RY_ENDPOINT_CONTROL ? RY_MAX_RAILS : RY_MAX_LANES) &&
	       endpoint->record.length - sizeof(*endpoint) <= RY_ADDRESS_MAX;
}

static bool path_in_range(const struct ry_path_record *path)
{
	return path->record.kind <= RY_PATH_WAKE_STANDBY && path->rail < RY_MAX_RAILS &&
	       path->peer_rail < RY_MAX_RAILS;
}

static bool ask_in_range(const struct ry_ask *ask)
{
	return ask->size <= RY_MAX_MESSAGE && ask->chunk_size &&
	       ask->chunk_size % RY_CHUNK_ALIGNMENT == 0 &&
	       ask->size <= (uint64_t)ask->chunk_size * RY_MAX_CHUNKS;
}

static bool grant_in_range(const struct ry_grant_record *grant)
{
	return grant->record.kind <= RY_GRANT_RETRY && grant->slot &&
	       grant->record.length % sizeof(grant->keys[0]) == 0 &&
	       ry_grant_key_count(grant) <= RY_MAX_LANES;
}

static bool record_in_range(const struct ry_record *record)
{
	const void *body = record;
	if (record->type == RY_RECORD_EAGER)
		return record->length >= shortest[RY_RECORD_EAGER];
	if (!record->type || record->type >= RY_RECORD_TYPES ||
	    record->length < shortest[record->type])
		return false;
	switch (record->type) {
	case RY_RECORD_HELLO:
		return hello_in_range(body);
	case RY_RECORD_ENDPOINT:
		return endpoint_in_range(body);
	case RY_RECORD_PATH:
		return path_in_range(body);
	case RY_RECORD_ASK:
		return ask_in_range(body);
	case RY_RECORD_GRANT:
		return grant_in_range(body);
	default:
		return true;
	}
}

bool ry_packet_well_formed(const void *packet, size_t length)
{
	const struct ry_header *header = packet;
	if (length < sizeof(*header) || header->version != RY_WIRE_VERSION ||
	    header->length != length || length != ry_padded(length) ||
	    header->from_rail >= ry_shape_rails(header->shape))
		return false;
	for (size_t left = length - sizeof(*header); left;) {
		const struct ry_record *record =
			(const void *)((const char *)packet + length - left);
		if (left < sizeof(*record) || record->length > left || !record_in_range(record))
			return false;
		left -= ry_padded(record->length);
	}
	return true;
}
