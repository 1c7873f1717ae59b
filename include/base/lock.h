/* lock.h: a ticket lock. Its holders poll in tight loops, so a mutex would starve other threads.
 * All zero is unlocked. */
#pragma once

#include "base/speed.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct ry_lock {
	atomic_uint next_ticket;
	atomic_uint serving;
};

void ry_lock_wait(struct ry_lock *lock, unsigned ticket);

static inline void ry_lock(struct ry_lock *lock)
{
	unsigned ticket = atomic_fetch_add_explicit(&lock->next_ticket, 1, memory_order_relaxed);
	if (RY_UNLIKELY(atomic_load_explicit(&lock->serving, memory_order_acquire) != ticket))
		ry_lock_wait(lock, ticket);
}

static inline bool ry_try_lock(struct ry_lock *lock)
{
	unsigned ticket = atomic_load_explicit(&lock->serving, memory_order_acquire);
	return atomic_compare_exchange_strong(&lock->next_ticket, &ticket, ticket + 1);
}

static inline bool ry_lock_is_held(const struct ry_lock *lock)
{
	return lock->next_ticket != lock->serving;
}

/* Whether all who hold or await the lock now are done with it within `patience` nanoseconds. Never
 * so if the caller is one of them, as when a signal has interrupted it. */
bool ry_lock_passes_on(const struct ry_lock *lock, uint64_t patience);

/* For the holder: whether another thread is waiting. */
static inline bool ry_lock_contended(struct ry_lock *lock)
{
	return atomic_load_explicit(&lock->next_ticket, memory_order_relaxed) !=
	       atomic_load_explicit(&lock->serving, memory_order_relaxed) + 1;
}

static inline void ry_unlock(struct ry_lock *lock)
{
	unsigned ticket = atomic_load_explicit(&lock->serving, memory_order_relaxed);
	atomic_store_explicit(&lock->serving, ticket + 1, memory_order_release);
}
