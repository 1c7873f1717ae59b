#include "base/system.h"
#include "sim/world.h"

#include <check.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

struct sim_world sim;
static uint64_t state;

void sim_reset(uint64_t seed)
{
	sim = (struct sim_world){ .seed = seed, .now = RY_SECOND, .allocations_until_failure = -1 };
	state = seed;
}

void sim_fail(const char *format, ...)
{
	char text[400];
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	ck_abort_msg("%s (replay with TEST_SEED=%" PRIu64 ")", text, sim.seed);
	abort();
}

/* SplitMix64 */
uint64_t ry_random(void)
{
	uint64_t value = state += UINT64_C(0x9e3779b97f4a7c15);
	value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
	return (value ^ value >> 31) | UINT64_C(1) << 63;
}

uint64_t sim_below(uint64_t bound)
{
	return ry_random() % bound;
}

bool sim_chance(unsigned per_thousand)
{
	return per_thousand && sim_below(1000) < per_thousand;
}

uint64_t ry_now(void)
{
	return sim.now;
}

void ry_sleep(uint64_t nanoseconds)
{
	sim.now += nanoseconds;
	sim_network_step();
	if (sim.while_sleeping)
		sim.while_sleeping();
}

static bool allocation_fails(void)
{
	bool fails = sim.allocations_until_failure-- == 0;
	sim.allocation_failed |= fails;
	return fails;
}

void *ry_allocate(size_t bytes)
{
	void *memory;
	if (allocation_fails() || posix_memalign(&memory, 64, bytes))
		return NULL;
	return memset(memory, 0, bytes);
}

void *ry_map_pages(size_t bytes)
{
	if (allocation_fails())
		return NULL;
	void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	SIM_REQUIRE(pages != MAP_FAILED);
	madvise(pages, bytes, MADV_NOHUGEPAGE);
	return pages;
}

void ry_unmap_pages(void *pages, size_t bytes)
{
	if (pages)
		munmap(pages, bytes);
}
