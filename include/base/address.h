/* address.h: an endpoint's address, as bytes that only its provider understands. */
#pragma once

#include <stdint.h>

#define RY_ADDRESS_MAX 63

struct ry_address {
	uint8_t length;
	uint8_t bytes[RY_ADDRESS_MAX];
};
