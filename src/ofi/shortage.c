/* Warnings for limits that libfabric runs into without saying so. */
#include "ofi/shortage.h"

#include "base/log.h"
#include "base/parse.h"
#include "base/system.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/resource.h>

#define WARNING_INTERVAL (60 * RY_SECOND)
#define CANNOT "libfabric cannot make a connection or post a transfer: "

static bool is_shortage(int error)
{
	return error == EMFILE || error == ENFILE || error == ENOMEM;
}

static bool is_time_to_warn(void)
{
	static _Atomic uint64_t next_warning;
	uint64_t now = ry_now(), due = next_warning;
	return now >= due &&
	       atomic_compare_exchange_strong(&next_warning, &due, now + WARNING_INTERVAL);
}

static void warn(int error)
{
	struct rlimit limit = { 0 };
	getrlimit(error == ENOMEM ? RLIMIT_MEMLOCK : RLIMIT_NOFILE, &limit);
	char size[RY_FORMAT_MAX] = "unlimited";
	if (limit.rlim_cur != RLIM_INFINITY)
		ry_format_size(limit.rlim_cur, size, sizeof(size));
	if (error == ENOMEM)
		RY_WARN(CANNOT "out of memory. The limit on locked memory (ulimit -l) is %s.",
			size);
	else if (error == ENFILE)
		RY_WARN(CANNOT "the host has too many open files. Raise the limit (fs.file-max).");
	else
		RY_WARN(CANNOT "all %llu descriptors are in use. Raise the limit (ulimit -n).",
			(unsigned long long)limit.rlim_cur);
}

void ry_shortage_report(int error)
{
	if (is_shortage(error) && is_time_to_warn())
		warn(error);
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
