/* Keeps and prints the counters, and reports calls that are not emulated. */
#include "rigs/strict/provider/report.h"

#include "rigs/strict/provider/switches.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Relaxed, so that counting hides none of the client's races from ThreadSanitizer. */
static _Atomic uint64_t counts[STRICT_MAX_RAILS][STRICT_COUNTER_COUNT];
static _Atomic uint64_t transmits_by_class[1 + FI_TC_NETWORK_CTRL - FI_TC_BEST_EFFORT + 1];

static void not_emulated(void)
{
	strict_fail("the client made a libfabric call that is not emulated");
}

void strict_fill_gaps(void *table, size_t bytes)
{
	void (*slot)(void);
	memcpy(table, &bytes, sizeof(bytes));
	for (size_t at = sizeof(bytes); at < bytes; at += sizeof(slot)) {
		memcpy((void *)&slot, (char *)table + at, sizeof(slot));
		if (!slot)
			slot = not_emulated;
		memcpy((char *)table + at, (void *)&slot, sizeof(slot));
	}
}

void strict_count(unsigned rail, enum strict_counter counter, uint64_t amount)
{
	atomic_fetch_add_explicit(&counts[rail][counter], amount, memory_order_relaxed);
}

uint64_t strict_counted_on(unsigned rail, enum strict_counter counter)
{
	return atomic_load_explicit(&counts[rail][counter], memory_order_relaxed);
}

uint64_t strict_counted(enum strict_counter counter)
{
	uint64_t sum = 0;
	for (unsigned rail = 0; rail < STRICT_MAX_RAILS; rail++)
		sum += strict_counted_on(rail, counter);
	return sum;
}

static _Atomic uint64_t *transmits_in(uint32_t traffic_class)
{
	if (traffic_class == FI_TC_UNSPEC)
		return &transmits_by_class[0];
	if (traffic_class < FI_TC_BEST_EFFORT || traffic_class > FI_TC_NETWORK_CTRL)
		strict_fail("traffic class %#x is no label, and only labels are emulated",
			    traffic_class);
	return &transmits_by_class[1 + traffic_class - FI_TC_BEST_EFFORT];
}

void strict_count_transmit(uint32_t traffic_class)
{
	atomic_fetch_add_explicit(transmits_in(traffic_class), 1, memory_order_relaxed);
}

uint64_t strict_transmits_in(uint32_t traffic_class)
{
	return atomic_load_explicit(transmits_in(traffic_class), memory_order_relaxed);
}

static void print_rail(unsigned rail)
{
#define NAME(name) #name,
	static const char *const names[] = { STRICT_COUNTERS(NAME) };
	char line[STRICT_COUNTER_COUNT * 64];
	size_t used = 0;
	for (unsigned i = 0; i < STRICT_COUNTER_COUNT; i++)
		used += (size_t)snprintf(line + used, sizeof(line) - used, " %s=%" PRIu64, names[i],
					 atomic_load(&counts[rail][i]));
	(void)fprintf(stderr, "strict: counters rail=%u%s\n", rail, line);
}

__attribute__((destructor)) static void print_counters(void)
{
	for (unsigned rail = 0; rail < STRICT_MAX_RAILS; rail++)
		if (atomic_load(&counts[rail][STRICT_endpoints]) && strict_switches()->counters)
			print_rail(rail);
}
