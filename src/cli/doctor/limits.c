/* The limits on locked memory and on descriptors. */
#include <inttypes.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "base/parse.h"
#include "cli/doctor/exam.h"

/* NCCL's buffers take 9 MiB for each connection, and the smallest ring has two each way. */
#define LEAST_LOCKED (36 << 20)
/* Rules of thumb: below the first, CUDA and NCCL leave nothing for a network. */
#define LEAST_DESCRIPTORS 128
#define DESCRIPTORS_FOR_RDMA 2048
#define DESCRIPTORS_FOR_SOCKETS 8192

/* A capability in a user namespace does not lift the limit. */
static bool may_lock_without_limit(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };
	char mapping[64];
	if (ry_read_line(mapping, sizeof(mapping), "/proc/self/uid_map") &&
	    !strstr(mapping, " 4294967295"))
		return false;
	return syscall(SYS_capget, &header, sets) == 0 && sets[0].effective & 1U << CAP_IPC_LOCK;
}

static void check_locked_memory(struct ry_exam *exam, rlim_t limit)
{
	struct ry_findings *findings = &exam->findings;
	char size[RY_FORMAT_MAX];
	ry_format_size(limit, size, sizeof(size));
	if (limit == RLIM_INFINITY || may_lock_without_limit()) {
		ry_find(findings, RY_FINE, "locked memory is unlimited");
		return;
	}
	if (exam->here.count && exam->here.is_software) {
		ry_find(findings, RY_FINE,
			"locked memory is limited to %s, but provider %s locks none", size,
			exam->here.provider);
		return;
	}
	if (!exam->here.count)
		ry_find(findings, RY_NOTE,
			"locked memory is limited to %s, which can stop an RDMA NIC", size);
	else
		ry_find(findings,
			limit < LEAST_LOCKED && !exam->has_gpudirect ? RY_FAILURE : RY_WARNING,
			"locked memory is limited to %s, and provider %s locks 9 MiB or more for each of NCCL's connections",
			size, exam->here.provider);
	ry_advise(
		findings,
		"ulimit -l unlimited; or, for Docker, --ulimit memlock=-1; for a service or slurmd, LimitMEMLOCK=infinity.");
}

static void check_descriptors(struct ry_exam *exam, uint64_t limit)
{
	uint64_t wanted = exam->here.uses_sockets ? DESCRIPTORS_FOR_SOCKETS : DESCRIPTORS_FOR_RDMA;
	if (limit >= wanted) {
		ry_find(&exam->findings, RY_FINE, "a job may open %" PRIu64 " descriptors", limit);
		return;
	}
	bool is_fatal = limit < LEAST_DESCRIPTORS;
	ry_find(&exam->findings, is_fatal ? RY_FAILURE : RY_WARNING,
		"a job may open only %" PRIu64 " descriptors, too few for %s", limit,
		is_fatal ? "CUDA and NCCL" : "many peers");
	ry_advise(
		&exam->findings,
		"Raise the hard limit (ulimit -Hn) to 65536: for Docker, --ulimit nofile=65536; for a service or slurmd, LimitNOFILE=65536.");
}

void ry_check_limits(struct ry_exam *exam)
{
	struct rlimit limit;
	if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0)
		check_locked_memory(exam, limit.rlim_cur);
	/* NCCL raises the soft limit to the hard one. */
	if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
		check_descriptors(exam, limit.rlim_max);
}
