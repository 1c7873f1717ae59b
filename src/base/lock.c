/* Waiting for a ticket lock. */
#include "base/lock.h"

#include "base/system.h"

#include <sched.h>

#define SPINS 200
#define YIELDS 2000

static void relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

void ry_lock_wait(struct ry_lock *lock, unsigned ticket)
{
	unsigned tries = 0;
	while (atomic_load_explicit(&lock->serving, memory_order_acquire) != ticket) {
		if (tries == SPINS + YIELDS)
			ry_sleep(50 * RY_US);
		else if (tries++ >= SPINS)
			sched_yield();
		else
			relax();
	}
}

bool ry_lock_passes_on(const struct ry_lock *lock, uint64_t patience)
{
	unsigned after_them = lock->next_ticket;
	for (uint64_t began = ry_now(); (int)(lock->serving - after_them) < 0; ry_sleep(10 * RY_US))
		if (ry_now() - began > patience)
			return false;
	return true;
}
