/* network.h: the tables that all processes on the software EFA device share, in one file.
 * Each process is a host of its own, with the same row of NICs. Addresses are in that process.
 * Threads: one lock, efa_lock(), guards all that is not atomic. */
#pragma once

#include "rigs/efa/counters.h"
#include "rigs/strict/provider/gpu.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/types.h>

#define EFA_MAX_HOSTS 64

/* The limits of a NIC, as those of p5 report them. */
#define EFA_MAX_QUEUE_PAIRS 256
#define EFA_MAX_DOMAINS 256
#define EFA_MAX_QUEUES 512
#define EFA_MAX_SENDS 4096
#define EFA_MAX_RECEIVES 32768
#define EFA_MAX_MESSAGE 8928
#define EFA_MAX_RDMA (1U << 30)
#define EFA_SEND_SEGMENTS 2
#define EFA_RECEIVE_SEGMENTS 3
#define EFA_INLINE_BYTES 32

/* These are for all of a host's NICs, and only the rig's. */
#define EFA_DOMAIN_SLOTS 1024
#define EFA_QUEUE_SLOTS 1024
#define EFA_REGION_SLOTS 16384
#define EFA_GPU_PIECE 65536

/* A NIC's number in the whole network. */
typedef uint16_t efa_port;

struct efa_region {
	uint32_t key; /* 0 if the slot is free */
	unsigned domain, access;
	uint64_t start, length;
	bool on_gpu;
	struct strict_gpu_buffer gpu;
	uint64_t backing; /* where a fake GPU keeps those bytes, or 0 */
};

/* The device writes a ring of completions, or reads one of receives, in its owner's memory. */
struct efa_ring {
	uint64_t address; /* 0 if the slot is free */
	uint32_t size;
	atomic_uint head, tail;
};

static inline uint32_t efa_ring_size(uint32_t entries)
{
	uint32_t size = 1;
	while (size < entries)
		size *= 2;
	return size;
}

struct efa_pair {
	uint32_t serial; /* Tells apart those that had the same number. */
	uint32_t qkey;
	unsigned domain, receive_queue;
	bool receiving, unsolicited;
	struct efa_ring receives;
};

/* Only its owner can reach GPU memory, so it copies for the others. */
struct efa_gpu_job {
	sem_t posted, done;
	atomic_bool busy;
	struct strict_gpu_buffer buffer;
	uint64_t address;
	size_t length;
	bool stores;
	char bytes[EFA_GPU_PIECE];
};

struct efa_host {
	pid_t pid;
	struct efa_pair pairs[EFA_MAX_NICS][EFA_MAX_QUEUE_PAIRS];
	struct efa_ring queues[EFA_QUEUE_SLOTS];
	struct efa_region regions[EFA_REGION_SLOTS];
	struct efa_gpu_job gpu_job;
	/* How many address handles each domain has for each port. Cleared as a domain opens. */
	uint16_t handles[EFA_DOMAIN_SLOTS][EFA_MAX_HOSTS * EFA_MAX_NICS];
};

struct efa_network {
	pthread_mutex_t lock;
	atomic_bool held;
	atomic_uint step;
	struct efa_host hosts[EFA_MAX_HOSTS];
};

extern struct efa_network *efa_network;
extern struct efa_host *efa_self; /* NULL until this process has joined */

void efa_join(void);
void efa_lock(void);
void efa_unlock(void);
bool efa_is_alive(const struct efa_host *host);

static inline efa_port efa_port_of(unsigned nic)
{
	return (efa_port)((efa_self - efa_network->hosts) * EFA_MAX_NICS + nic);
}

static inline struct efa_host *efa_host_at(efa_port port)
{
	return &efa_network->hosts[port / EFA_MAX_NICS];
}
