/* liar.h: a connected peer that knows every token, and sends what an input tells it to. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The seed picks the provider, the rails and the traffic. */
void fuzz_as_lying_peer(uint64_t seed, const uint8_t *data, size_t size);
