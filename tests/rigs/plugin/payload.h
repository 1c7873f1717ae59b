/* payload.h: message contents that both ends can derive from a number, and the memory for them.
 * Any of it may be on a GPU. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* No payload holds either byte, so even a message of one byte cannot pass by luck. */
#define RY_BLANK 0xfd
#define RY_SCRIBBLE 0xfe

/* TEST_SEED, or a fresh one. */
uint64_t ry_test_seed(void);
/* The next number of the sequence that `*state` stands for. */
uint64_t ry_draw(uint64_t *state);

void ry_payload_write(unsigned char *data, size_t size, uint64_t id);
void ry_payload_expect(const unsigned char *data, size_t size, uint64_t id);

/* `what` names the range in a failure. */
void ry_blank_expect(const unsigned char *data, size_t size, const char *what);

/* Pages of their own, all RY_BLANK, between two pages that fault. */
unsigned char *ry_blank_map(size_t size);
unsigned char *ry_blank_map_on(int gpu, size_t size);
void ry_blank_unmap(unsigned char *data, size_t size);
