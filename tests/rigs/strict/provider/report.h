/* report.h: the ways in which the strict provider speaks: breaches, its own failures, counters. */
#pragma once

#include "rigs/strict/provider/counters.h"

#include <stddef.h>
#include <stdint.h>

/* The client broke a rule. Prints "strict: breach of <rule>: ..." and aborts. */
_Noreturn void strict_breach(const char *rule, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* The rig itself cannot go on. */
_Noreturn void strict_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Zeroed, and never NULL. */
void *strict_allocate(size_t bytes);

/* Makes the empty slots of a libfabric ops table end the process with a message. */
void strict_fill_gaps(void *table, size_t bytes);
#define STRICT_FILL_GAPS(table) \
	__attribute__((constructor)) static void fill_##table(void) \
	{ \
		strict_fill_gaps(&(table), sizeof(table)); \
	}

void strict_count(unsigned rail, enum strict_counter counter, uint64_t amount);
void strict_count_transmit(uint32_t traffic_class);
