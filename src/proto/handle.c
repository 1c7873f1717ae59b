/* Packs and checks the 128 bytes that NCCL carries from listen to connect. */
#include "proto/handle.h"

#include "base/numbers.h"

#include <string.h>

/* Every wire version keeps the magic and the version where they are. */
struct layout {
	char magic[4];
	uint8_t version;
	uint8_t rail_config;
	uint16_t checksum;
	uint64_t engine, listener;
	uint32_t protocol_id;
	uint32_t pid;
	uint8_t address_count, address_length;
	/* Each address, without its trailing zeros, follows its length. Then the host's name. */
	uint8_t tail[94];
};

/* Past this many addresses, they leave room for a name. */
#define ADDRESSES_BEFORE_NAME 2
#define ROOM_FOR_NAME 16

_Static_assert(sizeof(struct layout) == RY_HANDLE_BYTES, "wire layout");

static const char magic[4] = { 'R', 'Y', 'R', 'D' };

/* CRC-16/CCITT. A damaged address would otherwise cost a whole timeout. */
static uint16_t checksum(struct layout layout)
{
	layout.checksum = 0;
	unsigned crc = 0xffff;
	for (size_t i = 0; i < sizeof(layout); i++) {
		crc ^= (unsigned)((const uint8_t *)&layout)[i] << 8;
		for (int bit = 0; bit < 8; bit++)
			crc = crc << 1 ^ (crc & 0x8000 ? 0x1021 : 0);
	}
	return (uint16_t)crc;
}

static void fill_tail(struct layout *layout, const struct ry_handle *handle)
{
	size_t at = 0, name_length = strlen(handle->host);
	for (unsigned i = 0; i < handle->address_count; i++) {
		struct ry_address address = handle->addresses[i];
		if (address.length != layout->address_length)
			break;
		while (address.length && !address.bytes[address.length - 1])
			address.length--;
		size_t length = 1 + (size_t)address.length;
		size_t kept = i < ADDRESSES_BEFORE_NAME ? 0 : ry_min(name_length, ROOM_FOR_NAME);
		if (at + length + kept > sizeof(layout->tail))
			break;
		memcpy(layout->tail + at, &address, length);
		at += length;
		layout->address_count++;
	}
	memcpy(layout->tail + at, handle->host, ry_min(name_length, sizeof(layout->tail) - at));
}

void ry_handle_encode(const struct ry_handle *handle, void *bytes)
{
	struct layout layout = {
		.version = handle->version,
		.rail_config = handle->rail_config,
		.engine = handle->engine,
		.listener = handle->listener,
		.protocol_id = handle->protocol_id,
		.pid = handle->pid,
		.address_length = handle->addresses[0].length,
	};
	memcpy(layout.magic, magic, sizeof(magic));
	fill_tail(&layout, handle);
	layout.checksum = checksum(layout);
	memcpy(bytes, &layout, sizeof(layout));
}

static bool read_tail(const struct layout *layout, struct ry_handle *handle)
{
	if (!layout->address_count || layout->address_count > ry_rail_count(layout->rail_config) ||
	    !layout->address_length || layout->address_length > RY_ADDRESS_MAX)
		return false;
	const uint8_t *at = layout->tail, *end = at + sizeof(layout->tail);
	for (; handle->address_count < layout->address_count; at += 1 + *at) {
		if (at == end || *at > layout->address_length || *at >= end - at)
			return false;
		struct ry_address *address = &handle->addresses[handle->address_count++];
		address->length = layout->address_length;
		memcpy(address->bytes, at + 1, *at);
	}
	memcpy(handle->host, at, ry_min((size_t)(end - at), sizeof(handle->host) - 1));
	return true;
}

enum ry_handle_verdict ry_handle_decode(const void *bytes, struct ry_handle *handle)
{
	struct layout layout;
	memcpy(&layout, bytes, sizeof(layout));
	if (memcmp(layout.magic, magic, sizeof(magic)) != 0)
		return RY_HANDLE_FOREIGN;
	*handle = (struct ry_handle){
		.version = layout.version,
		.protocol_id = layout.protocol_id,
		.engine = layout.engine,
		.listener = layout.listener,
		.rail_config = layout.rail_config,
		.pid = layout.pid,
	};
	if (layout.version != RY_WIRE_VERSION)
		return RY_HANDLE_OTHER_VERSION;
	bool sound =
		layout.checksum == checksum(layout) && ry_rail_config_valid(layout.rail_config);
	return sound && read_tail(&layout, handle) ? RY_HANDLE_GOOD : RY_HANDLE_DAMAGED;
}
