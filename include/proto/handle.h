/* handle.h: the 128 bytes that NCCL carries from listen to connect. */
#pragma once

#include "proto/wire.h"

#define RY_HANDLE_BYTES 128
/* Each member of a hub connects to the hub's token plus its own number. */
#define RY_HUB_MEMBERS (UINT64_C(1) << 22)

struct ry_handle {
	uint8_t version;
	uint32_t protocol_id; /* which provider and address format */
	uint64_t engine, listener;
	uint8_t rail_config;
	unsigned address_count; /* Only as many as fit travel; the hello brings the rest. */
	struct ry_address addresses[RY_MAX_RAILS];
	uint32_t pid;
	char host[RY_HOST_NAME_MAX]; /* cut to fit */
};

enum ry_handle_verdict {
	RY_HANDLE_GOOD,
	RY_HANDLE_FOREIGN,
	RY_HANDLE_OTHER_VERSION, /* Only `version` was decoded. */
	RY_HANDLE_DAMAGED,
};

/* The bytes need no alignment. Encoding writes all of them. */
void ry_handle_encode(const struct ry_handle *handle, void *bytes);
enum ry_handle_verdict ry_handle_decode(const void *bytes, struct ry_handle *handle);
