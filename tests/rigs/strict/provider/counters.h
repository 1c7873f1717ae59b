/* counters.h: what the strict provider has seen, for tests that are linked with it. Any thread. */
#pragma once

#include <stdint.h>

#define STRICT_COUNTERS(X) \
	X(domains) \
	X(endpoints) \
	X(receiving_endpoints) \
	X(low_latency_endpoints) \
	X(closed_endpoints) \
	X(host_registrations) \
	X(peermem_registrations) \
	X(dmabuf_registrations) \
	X(refused_registrations) \
	X(recurring_keys) \
	X(registered_bytes) \
	X(sends) \
	X(writes) \
	X(immediates) \
	X(reads) \
	X(self_reads) \
	X(reads_into_gpu) \
	X(reads_of_gpu) \
	X(bytes) \
	X(ordered_bytes) \
	X(bytes_to_gpu) \
	X(bytes_from_gpu) \
	X(held_back) \
	X(refused_posts) \
	X(revoked_packets) \
	X(cut_packets) \
	X(late_writes) \
	X(faults) \
	X(busy_closes)

enum strict_counter {
#define STRICT_ENUMERATOR(name) STRICT_##name,
	STRICT_COUNTERS(STRICT_ENUMERATOR) STRICT_COUNTER_COUNT
};

#pragma GCC visibility push(default)
/* Over all rails. Only registered_bytes ever falls. */
uint64_t strict_counted(enum strict_counter counter);
uint64_t strict_counted_on(unsigned rail, enum strict_counter counter);
/* The transmits so far on endpoints of one traffic class: FI_TC_UNSPEC, or one of the labels. */
uint64_t strict_transmits_in(uint32_t traffic_class);
#pragma GCC visibility pop
