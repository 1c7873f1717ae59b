/* Checks every packet from the wire before anything reads it. */
#include "proto/wire.h"

#include "base/numbers.h"
#include "base/speed.h"

#include <string.h>

_Static_assert(sizeof(struct ry_header) == 32, "wire layout");
_Static_assert(sizeof(struct ry_record) == 12, "wire layout");
_Static_assert(sizeof(struct ry_hello) == 320, "wire layout");
_Static_assert(sizeof(struct ry_endpoint_record) == 20, "wire layout");
_Static_assert(sizeof(struct ry_path_record) == 16, "wire layout");
_Static_assert(sizeof(struct ry_connect) == 24, "wire layout");
_Static_assert(sizeof(struct ry_accept) == 16, "wire layout");
_Static_assert(sizeof(struct ry_eager) == 24, "wire layout");
_Static_assert(sizeof(struct ry_rts) == 32, "wire layout");
_Static_assert(sizeof(struct ry_cts) == 48, "wire layout");
_Static_assert(sizeof(struct ry_credit_record) == 32, "wire layout");
_Static_assert(sizeof(struct ry_delivered) == 24, "wire layout");
_Static_assert(sizeof(struct ry_retry) == 24, "wire layout");
_Static_assert(sizeof(struct ry_header) + sizeof(struct ry_hello) +
			       RY_MAX_RAILS *
				       (sizeof(struct ry_endpoint_record) + RY_ADDRESS_MAX + 7) <=
		       RY_MIN_PACKET,
	       "the first packet has the hello and every control address");

static const uint32_t shortest[RY_RECORD_TYPES] = {
	[RY_RECORD_HELLO] = sizeof(struct ry_hello),
	[RY_RECORD_ENDPOINT] = sizeof(struct ry_endpoint_record),
	[RY_RECORD_GOODBYE] = sizeof(struct ry_record),
	[RY_RECORD_PATH] = sizeof(struct ry_path_record),
	[RY_RECORD_CONNECT] = sizeof(struct ry_connect),
	[RY_RECORD_ACCEPT] = sizeof(struct ry_accept),
	[RY_RECORD_CLOSE] = sizeof(struct ry_record),
	[RY_RECORD_EAGER] = sizeof(struct ry_eager),
	[RY_RECORD_RTS] = sizeof(struct ry_rts),
	[RY_RECORD_CTS] = sizeof(struct ry_cts) + sizeof(uint64_t),
	[RY_RECORD_CREDIT] = sizeof(struct ry_credit_record),
	[RY_RECORD_DELIVERED] = sizeof(struct ry_delivered),
	[RY_RECORD_RETRY] = sizeof(struct ry_retry),
};

unsigned ry_most_lanes_per_rail(uint8_t rail_config)
{
	unsigned standbys = ry_standby_count(rail_config);
	return RY_MAX_LANES / (ry_rail_count(rail_config) - standbys + !!standbys);
}

unsigned ry_first_lane(uint8_t rail_config, unsigned lanes_per_rail, unsigned rail)
{
	unsigned standbys = ry_standby_count(rail_config);
	unsigned regular = ry_rail_count(rail_config) - standbys, taken = regular * lanes_per_rail;
	if (rail <= regular || !standbys)
		return rail * lanes_per_rail;
	return taken + (rail - regular) * ry_min(lanes_per_rail, (RY_MAX_LANES - taken) / standbys);
}

RY_COLD static bool hello_in_range(const struct ry_hello *hello)
{
	for (unsigned i = 0; i < RY_MAX_RAILS; i++)
		if (hello->nics[i][sizeof(hello->nics[i]) - 1])
			return false;
	return ry_rail_config_valid(hello->rail_config) && hello->lanes_per_rail >= 1 &&
	       hello->lanes_per_rail <= ry_most_lanes_per_rail(hello->rail_config) &&
	       hello->max_packet >= RY_MIN_PACKET && memchr(hello->host, 0, sizeof(hello->host)) &&
	       memchr(hello->launch.job, 0, sizeof(hello->launch.job));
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

static bool rts_in_range(const struct ry_rts *rts)
{
	return rts->size <= RY_MAX_MESSAGE && rts->chunk_size &&
	       rts->chunk_size % RY_CHUNK_ALIGNMENT == 0 &&
	       rts->size <= (uint64_t)rts->chunk_size * RY_MAX_CHUNKS;
}

static bool cts_in_range(const struct ry_cts *cts)
{
	return cts->record.kind <= RY_CTS_RETRY && cts->slot &&
	       cts->record.length % sizeof(cts->keys[0]) == 0 &&
	       ry_cts_key_count(cts) <= RY_MAX_LANES;
}

static bool record_in_range(const struct ry_record *record)
{
	const void *body = record;
	if (RY_LIKELY(record->type == RY_RECORD_EAGER))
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
	case RY_RECORD_RTS:
		return rts_in_range(body);
	case RY_RECORD_CTS:
		return cts_in_range(body);
	default:
		return true;
	}
}

bool ry_packet_well_formed(const void *packet, size_t length)
{
	const struct ry_header *header = packet;
	if (length < sizeof(*header) || header->version != RY_WIRE_VERSION ||
	    header->length != length || length != ry_padded(length) ||
	    header->from_rail >= ry_rail_count(header->rail_config))
		return false;
	/* What is left is a multiple of 8 bytes, so a record's type and length can be read. */
	const char *next = (const char *)(header + 1);
	for (size_t left = length - sizeof(*header); left;) {
		const struct ry_record *record = (const void *)next;
		size_t step = ry_padded(record->length);
		if (RY_UNLIKELY(step > left || !record_in_range(record)))
			return false;
		left -= step;
		next += step;
	}
	return true;
}
