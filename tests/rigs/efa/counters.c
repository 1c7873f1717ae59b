/* Keeps this process's counters, and prints them at exit. */
#include "rigs/efa/device.h"

#include <inttypes.h>
#include <stdio.h>

/* Changed under the network's lock, and read without it. */
static struct {
	_Atomic uint64_t now, peak, total;
} counts[EFA_ALL_NICS + 1][EFA_COUNTER_COUNT];

static void add(unsigned row, enum efa_counter counter, int64_t amount)
{
	uint64_t now = counts[row][counter].now + (uint64_t)amount;
	counts[row][counter].now = now;
	if (now > counts[row][counter].peak)
		counts[row][counter].peak = now;
	if (amount > 0)
		counts[row][counter].total += (uint64_t)amount;
}

void efa_count(enum efa_counter counter, unsigned nic, int64_t amount)
{
	add(nic, counter, amount);
	add(EFA_ALL_NICS, counter, amount);
}

struct efa_count efa_counted(enum efa_counter counter, unsigned nic)
{
	return (struct efa_count){ counts[nic][counter].now, counts[nic][counter].peak,
				   counts[nic][counter].total };
}

static void print_nic(unsigned nic)
{
#define NAME(name) #name,
	static const char *const names[] = { EFA_RESOURCES(NAME) EFA_EVENTS(NAME) };
	char line[EFA_COUNTER_COUNT * 128];
	int used = 0;
	for (unsigned i = 0; i < EFA_COUNTER_COUNT; i++) {
		struct efa_count count = efa_counted(i, nic);
		used += sprintf(line + used, " %s=%" PRIu64, names[i], count.total);
		if (i < EFA_sends)
			used += sprintf(line + used, " peak_%s=%" PRIu64, names[i], count.peak);
	}
	(void)fprintf(stderr, "efa: counters rail=%u%s\n", nic, line);
}

__attribute__((destructor)) static void print_counters(void)
{
	for (unsigned nic = 0; efa_self && efa_settings.counters && nic < EFA_MAX_NICS; nic++)
		if (counts[nic][EFA_queue_pairs].total)
			print_nic(nic);
}
