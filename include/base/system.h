/* system.h: time, chance and memory. The simulation links its own version of these. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define RY_US UINT64_C(1000)
#define RY_MS (1000 * RY_US)
#define RY_SECOND (1000 * RY_MS)

/* Monotonic nanoseconds. */
uint64_t ry_now(void);
void ry_sleep(uint64_t nanoseconds);

/* Unguessable, and never 0. */
uint64_t ry_random(void);

/* Zeroed and aligned to a cache line, or NULL. Release with free(). */
void *ry_allocate(size_t bytes);

/* Zeroed pages of their own, which cost nothing until touched; or NULL. */
void *ry_map_pages(size_t bytes);
void ry_unmap_pages(void *pages, size_t bytes);
