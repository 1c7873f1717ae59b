/* Reads and checks the STRICT_* variables. */
#include "rigs/strict/provider/switches.h"

#include "rigs/strict/provider/report.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static struct strict_switches switches;

static const char *text_of(const char *variable)
{
	const char *text = getenv(variable);
	return text && *text ? text : NULL;
}

static unsigned number(const char *variable, unsigned fallback, unsigned least, unsigned most)
{
	const char *text = text_of(variable);
	if (!text)
		return fallback;
	char *end;
	unsigned long long value = strtoull(text, &end, 10);
	if (*end || value < least || value > most)
		strict_fail("%s must be a number from %u to %u", variable, least, most);
	return (unsigned)value;
}

static const struct strict_variant *variant_named(const char *name)
{
	for (const struct strict_variant *variant = strict_variants; variant->name; variant++)
		if (strcmp(variant->name, name) == 0)
			return variant;
	strict_fail("STRICT_PROVIDER names no personality; see docs/dev/strict-provider.md");
}

static enum strict_gpu_support gpu_support_named(const char *name)
{
	static const char *const names[] = { "none", "claimed", "peermem", "dmabuf", "both" };
	for (unsigned i = 0; i <= STRICT_GPU_BOTH; i++)
		if (strcmp(names[i], name) == 0)
			return (enum strict_gpu_support)i;
	strict_fail("STRICT_GPU must be none, claimed, peermem, dmabuf or both");
}

static void read_switches(void)
{
	const char *provider = text_of("STRICT_PROVIDER");
	const char *gpu = text_of("STRICT_GPU");
	switches = (struct strict_switches){
		.variant = provider ? variant_named(provider) : NULL,
		.gpu = gpu ? gpu_support_named(gpu) : STRICT_GPU_NONE,
		.control = text_of("STRICT_CONTROL"),
		.close_ms = number("STRICT_CLOSE_MS", 0, 0, UINT_MAX),
		.rails = number("STRICT_RAILS", 1, 1, STRICT_MAX_RAILS),
		.seed = number("STRICT_SEED", 1, 0, UINT_MAX),
		.fault_one_in = number("STRICT_FAULTS", 0, 0, UINT_MAX),
		.pin_limit = number("STRICT_PIN_LIMIT", 0, 0, UINT_MAX),
		.dmabuf_limit = number("STRICT_DMABUF_LIMIT", 0, 0, UINT_MAX),
		.chaos = number("STRICT_CHAOS", 1, 0, 1),
		.ordered_128 = number("STRICT_ORDERED_128", 0, 0, 1),
		.self_reads = number("STRICT_SELF_READS", 1, 0, 1),
		.admits_job = number("STRICT_ADMITS_JOB", 1, 0, 1),
		.counters = number("STRICT_COUNTERS", 0, 0, 1),
	};
}

const struct strict_switches *strict_switches(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, read_switches);
	return &switches;
}
