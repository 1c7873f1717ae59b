/* settings.h: the RAILYARD_* variables. One row yields the field, the parser and the manual. */
#pragma once

#include <stdint.h>

/* The value of a setting left to Railyard's own choice; the user spells it "auto". */
#define RY_AUTO UINT64_MAX

enum ry_bulk_setting {
	RY_BULK_IMMEDIATE,
	RY_BULK_NOTICE,
};

struct ry_settings {
	uint64_t eager;	       /* bytes, 0 to 256 KiB, or RY_AUTO */
	uint64_t chunk;	       /* bytes, 4 KiB to 64 MiB, or RY_AUTO */
	uint64_t lanes;	       /* 1 to 16, or RY_AUTO */
	uint64_t workers;      /* 0 to 64, or RY_AUTO */
	uint64_t spin;	       /* microseconds, 0 to 1,000,000 */
	uint64_t bulk;	       /* enum ry_bulk_setting, or RY_AUTO */
	uint64_t batch;	       /* 0, 1 or RY_AUTO */
	uint64_t peer_timeout; /* seconds, 0 for never */
};

void ry_settings_default(struct ry_settings *settings);

/* Reads "NAME=value" strings, such as environ. Warns of each bad value and unknown name.
 * Returns -EINVAL if any value was bad. */
int ry_settings_read(struct ry_settings *settings, char *const *environment);
