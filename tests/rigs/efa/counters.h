/* counters.h: what the software EFA device counts in each process, and its calls for tests.
 * A program finds these with dlsym. With EFA_COUNTERS=1, each NIC's are printed at exit. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define EFA_MAX_NICS 32
#define EFA_ALL_NICS EFA_MAX_NICS

/* These rise and fall. Pinned bytes are the whole pages of each registration of host memory. */
#define EFA_RESOURCES(X) \
	X(domains) \
	X(queue_pairs) \
	X(completion_queues) \
	X(address_handles) \
	X(registrations) \
	X(pinned_bytes)

/* An operation counts where it was posted, once it has taken effect. Loopback reads, those of a
 * queue pair from itself, are not among the reads. */
#define EFA_EVENTS(X) \
	X(sends) \
	X(writes) \
	X(reads) \
	X(loopback_reads) \
	X(immediates) \
	X(low_latency_sends) \
	X(low_latency_writes) \
	X(bytes) \
	X(bytes_to_gpu) \
	X(bytes_from_gpu) \
	X(reads_of_gpu) \
	X(reads_into_gpu) \
	X(dmabuf_registrations) \
	X(peermem_registrations) \
	X(not_ready) /* tries that found no receive */ \
	X(lost)	     /* tries that met an outage */ \
	X(failures)

#define EFA_COUNTER_NAME(name) EFA_##name,
enum efa_counter {
	EFA_RESOURCES(EFA_COUNTER_NAME) EFA_EVENTS(EFA_COUNTER_NAME) EFA_COUNTER_COUNT
};

struct efa_count {
	uint64_t now, peak;
	uint64_t total; /* of all rises */
};

#pragma GCC visibility push(default)
struct efa_count efa_counted(enum efa_counter counter, unsigned nic);

/* While the network is held, each step lets every packet of every process cross it once. So a write
 * lands after one step and completes after two, and a read takes two. Loopback reads are free.
 * efa_hold also moves those of this process that may move. */
void efa_hold(bool held);
void efa_step(void);
#pragma GCC visibility pop
