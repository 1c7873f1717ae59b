/* Names the limit behind a failure. A provider that runs into one in the middle of a post or a poll
 * only asks to try again, for ever; errno alone tells why. */
#include "ofi/internal.h"

#include "base/log.h"
#include "base/parse.h"
#include "base/system.h"

#include <stdatomic.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#define WARNING_INTERVAL (60 * RY_SECOND)
#define CANNOT "libfabric cannot make a connection or post a transfer: "

static bool is_shortage(int error)
{
	return error == EMFILE || error == ENFILE || error == ENOMEM;
}

/* Returns whether there is one. */
static bool locked_memory_limit(struct ry_words *words)
{
	struct rlimit limit;
	bool limited = !getrlimit(RLIMIT_MEMLOCK, &limit) && limit.rlim_cur != RLIM_INFINITY;
	*words = limited ? ry_say_size(limit.rlim_cur) : ry_phrase("unlimited");
	return limited;
}

void ry_shortage_report(int error)
{
	static _Atomic uint64_t next_warning;
	uint64_t due = next_warning;
	if (!is_shortage(error) || ry_now() < due ||
	    !atomic_compare_exchange_strong(&next_warning, &due, ry_now() + WARNING_INTERVAL))
		return;
	struct ry_words limit;
	locked_memory_limit(&limit);
	if (error == ENOMEM)
		RY_WARN(CANNOT "out of memory. The limit on locked memory (ulimit -l) is %s.",
			limit.text);
	else if (error == ENFILE)
		RY_WARN(CANNOT "the host has too many open files. Raise the limit (fs.file-max).");
	else
		RY_WARN(CANNOT "all %d descriptors are in use. Raise the limit (ulimit -n).",
			getdtablesize());
}

void ry_shortage_suspect(uint64_t *seen_at)
{
	if (!is_shortage(errno))
		return;
	uint64_t now = ry_now();
	if (*seen_at && now - *seen_at < RY_SECOND)
		ry_shortage_report(errno);
	*seen_at = now;
	errno = 0;
}

void ry_warn_of_registration(const struct ry_nic *nic, const struct ry_memory *memory,
			     size_t registered, int result)
{
	struct ry_words limit;
	bool limited = locked_memory_limit(&limit);
	const char *advice = "";
	if (memory->kind != RY_MEMORY_HOST)
		advice = " See whether the GPU's BAR1 is full (nvidia-smi -q -d MEMORY).";
	else if (limited && !nic->traits.software)
		advice = " Raise that limit and restart the job.";
	RY_WARN("cannot register %zu bytes of %s memory on %s (provider %s): %s. This process has %zu "
		"bytes registered, and its limit on locked memory (ulimit -l) is %s.%s",
		memory->length, memory->kind == RY_MEMORY_HOST ? "host" : "GPU", nic->name,
		nic->provider, fi_strerror(-result), registered, limit.text,
		result == -FI_EOPNOTSUPP ? "" : advice);
}
