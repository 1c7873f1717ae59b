/* The clock, random numbers and allocator that stand in for the system's, and failing a run. */
#include "rigs/sim/world.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

struct sim_world sim;
struct sim_totals sim_totals;
static uint64_t state;

void sim_reset(uint64_t seed)
{
	sim = (struct sim_world){ .seed = seed,
				  .now = RY_SECOND,
				  .allocations_until_failure = -1,
				  .tracing = getenv("TEST_TRACE") };
	state = seed;
}

static void say(const char *format, va_list arguments)
{
	char text[1200];
	(void)vsnprintf(text, sizeof(text), format, arguments);
	(void)fprintf(stderr, "seed %" PRIu64 " at %.6f s: %s\n", sim.seed,
		      (double)sim.now / (double)RY_SECOND, text);
}

void sim_say(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	say(format, arguments);
	va_end(arguments);
}

void sim_fail(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	say(format, arguments);
	va_end(arguments);
	abort();
}

/* SplitMix64 */
uint64_t ry_random(void)
{
	uint64_t value = state += UINT64_C(0x9e3779b97f4a7c15);
	value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
	return (value ^ value >> 31) | 1;
}

uint64_t sim_below(uint64_t bound)
{
	return (uint64_t)((unsigned __int128)ry_random() * bound >> 64);
}

uint64_t sim_between(uint64_t least, uint64_t most)
{
	return least + sim_below(most - least + 1);
}

uint64_t ry_now(void)
{
	return sim.now;
}

/* A sleeper may always oversleep, and here that saves polling. */
void ry_sleep(uint64_t nanoseconds)
{
	sim_pass(nanoseconds > RY_MS ? nanoseconds : RY_MS);
}

void *sim_new(size_t bytes)
{
	void *memory = calloc(1, bytes);
	SIM_REQUIRE(memory);
	return memory;
}

bool sim_allocation_fails(void)
{
	bool fails = sim.allocations_until_failure-- == 0;
	sim.allocation_failed |= fails;
	sim_totals.failed_allocations += fails;
	return fails;
}

void *ry_allocate(size_t bytes)
{
	void *memory;
	if (sim_allocation_fails() || posix_memalign(&memory, 64, bytes))
		return NULL;
	if (sim.on_allocation)
		sim.on_allocation(memory, bytes, false);
	return memset(memory, 0, bytes);
}

void *sim_map(size_t bytes)
{
	void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	SIM_REQUIRE(pages != MAP_FAILED);
	madvise(pages, bytes, MADV_NOHUGEPAGE);
	return pages;
}

void *ry_map_pages(size_t bytes)
{
	if (sim_allocation_fails())
		return NULL;
	void *pages = sim_map(bytes);
	sim.mappings++;
	if (sim.on_allocation)
		sim.on_allocation(pages, bytes, true);
	return pages;
}

void ry_unmap_pages(void *pages, size_t bytes)
{
	if (!pages)
		return;
	sim.mappings--;
	munmap(pages, bytes);
}
