/* resources.h: what this process holds. */
#pragma once

#include <stddef.h>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define RY_SANITIZED 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define RY_SANITIZED 1
#endif
#endif
#ifndef RY_SANITIZED
#define RY_SANITIZED 0
#endif

struct ry_holdings {
	int threads;
	int descriptors;
};

struct ry_holdings ry_holdings_now(void);
void ry_expect_holdings(struct ry_holdings expected);

size_t ry_heap_bytes(void);
/* Leaves out the heap. */
size_t ry_mapped_bytes(void);
double ry_cpu_seconds(void);
