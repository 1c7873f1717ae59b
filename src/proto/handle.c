#include "proto/handle.h"

#include <string.h>

/* Every wire version keeps the magic and the version where they are. */
struct layout {
	char magic[4];
	uint8_t version;
	uint8_t rails;
	uint16_t checksum;
	uint64_t engine, listener;
	uint32_t dialect;
	uint8_t addresses[100]; /* Each follows its length; a length of 0 ends them. */
};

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

void ry_handle_encode(const struct ry_handle *handle, void *bytes)
{
	struct layout layout = {
		.version = handle->version,
		.rails = (uint8_t)handle->rails,
		.engine = handle->engine,
		.listener = handle->listener,
		.dialect = handle->dialect,
	};
	memcpy(layout.magic, magic, sizeof(magic));
	size_t at = 0;
	for (unsigned i = 0; i < handle->address_count; i++) {
		size_t length = 1 + (size_t)handle->addresses[i].length;
		if (at + length > sizeof(layout.addresses))
			break;
		memcpy(layout.addresses + at, &handle->addresses[i], length);
		at += length;
	}
	layout.checksum = checksum(layout);
	memcpy(bytes, &layout, sizeof(layout));
}

enum ry_handle_verdict ry_handle_decode(const void *bytes, struct ry_handle *handle)
{
	struct layout layout;
	memcpy(&layout, bytes, sizeof(layout));
	if (memcmp(layout.magic, magic, sizeof(magic)) != 0)
		return RY_HANDLE_FOREIGN;
	*handle = (struct ry_handle){
		.version = layout.version,
		.dialect = layout.dialect,
		.engine = layout.engine,
		.listener = layout.listener,
		.rails = layout.rails,
	};
	if (layout.version != RY_WIRE_VERSION)
		return RY_HANDLE_OTHER_VERSION;
	if (layout.checksum != checksum(layout) || layout.rails > RY_MAX_RAILS)
		return RY_HANDLE_DAMAGED;
	for (size_t at = 0; at < sizeof(layout.addresses) && layout.addresses[at];) {
		size_t length = 1 + (size_t)layout.addresses[at];
		if (length > sizeof(struct ry_address) || at + length > sizeof(layout.addresses) ||
		    handle->address_count == handle->rails)
			return RY_HANDLE_DAMAGED;
		memcpy(&handle->addresses[handle->address_count++], layout.addresses + at, length);
		at += length;
	}
	return handle->address_count ? RY_HANDLE_GOOD : RY_HANDLE_DAMAGED;
}
