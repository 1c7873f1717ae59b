#include "base/lock.h"

#include "base/system.h"

#include <sched.h>

#define SPINS 2000
#define YIELDS 2000

void ry_lock_wait(struct ry_lock *lock, unsigned ticket)
{
	unsigned tries = 0;
	while (atomic_load_explicit(&lock->serving, memory_order_acquire) != ticket) {
		if (tries == SPINS + YIELDS)
			ry_sleep(50 * RY_US);
		else if (tries++ >= SPINS)
			sched_yield();
	}
}
