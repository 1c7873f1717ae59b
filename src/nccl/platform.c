/* The table of platform profiles, and how one is chosen and applied. */
#include "nccl/platform.h"

#include "base/environment.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "ofi/copy_on_fork.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define USERFAULTFD_USER_MODE_ONLY 1 /* Older kernels' headers lack it. */
#define LIST_BYTES 500

/* Patterns are extended shell patterns, and ignore case. */
struct ry_default {
	const char *name, *value;
	const char *product;   /* If set, the host's product name must fit it. */
	const char *unless[2]; /* "NAME=pattern": not if the user's value fits */
	bool needs_userfaultfd;
	bool unless_copy_on_fork;
	bool read_late;	    /* It works even if libfabric has been started already. */
	const char *danger; /* If set, the provider is declined unless this switch is on. */
};

struct ry_profile {
	const char *name;
	const char *providers[3]; /* up to a NULL */
	const char *sysfs;	  /* a glob that shows the hardware; NULL if every host has it */
	const char *driver;	  /* An RDMA device with this driver shows it too. */
	bool needs_plugin;	  /* NCCL's own transports cannot use this hardware. */
	enum ry_write_order order;
	const char *ordered_product; /* On these hosts the NIC is asked instead. */
	/* This NIC denies the order, because it may write the same bytes twice. Its vendor says
	 * that it keeps the order, and that NCCL is safe. */
	const char *vouched_product;
	struct {
		const char *product;
		float microseconds; /* what the vendor reports to NCCL, if not the provider's figure
				     */
	} latencies[2];
	struct ry_default defaults[12];
};

#define EACH_PROFILE(profile) \
	for (const struct ry_profile *(profile) = profiles; (profile)->name; (profile)++)
#define EACH_DEFAULT(row, profile) \
	for (const struct ry_default *(row) = (profile)->defaults; (row)->name; (row)++)

#define P5_AND_LATER "p5.48xlarge|p5e*|p[6-9]*"
#define G7E "g7e.@(8|12|24|48)xlarge"
#define P4D_AND_LATER "@(p4d*|" P5_AND_LATER "|" G7E ")"

/* An NVLS chunk must fit in an eighth of the buffer. */
#define OTHER_BUFFER_SIZE "NCCL_BUFFSIZE=!(4194304|8388608|16777216)"

/* Best first. An NCCL_* default belongs here only if the platform's vendor sets it too: these are
 * aws-ofi-nccl's for each instance type, and those of HPE's guide to NCCL. */
/* clang-format off */
static const struct ry_profile profiles[] = {
	{ "AWS EFA", { "efa" }, "bus/pci/drivers/efa/*:*", "efa", .needs_plugin = true,
	  .order = RY_ORDER_LOST_IN_GPU_MEMORY,
	  .ordered_product = "@(" P5_AND_LATER "|g7e.@(12|24|48)xlarge)",
	  .vouched_product = "p5en.48xlarge",
	  .latencies = { { "p3dn*", 150 }, { "@(p5en*|p[6-9]*|" G7E ")", 35 } },
	  .defaults = {
		/* Before Linux 5.13 the provider aborts a process that forks, as data loaders do.
		 * It refuses to combine this with a request for huge pages. */
		{ "FI_EFA_FORK_SAFE", "1",
		  .unless = { "FI_EFA_USE_HUGE_PAGE=@(1|on|yes|true)", "RDMAV_HUGEPAGES_SAFE=*" } },
		/* A fork copies registered pages at once, and fails if huge ones have run out. */
		{ .name = "FI_EFA_USE_HUGE_PAGE", "0" },
		/* A read from ourselves must cross the NIC to flush GPU memory. Before libfabric
		 * 1.21 nothing else turns the shortcut through shared memory off. */
		{ .name = "FI_EFA_ENABLE_SHM_TRANSFER", "0" },
		/* libfabric 1.17 leaves RDMA off here. On a NIC without RDMA, this aborts. */
		{ "FI_EFA_USE_DEVICE_RDMA", "1", .product = "p4d?(e).24xlarge" },
		/* Larger steps cover EFA's long round trip, and can be cut across rails. */
		{ "NCCL_BUFFSIZE", "8388608", .product = P4D_AND_LATER },
		{ "NCCL_P2P_NET_CHUNKSIZE", "524288", .product = P4D_AND_LATER },
		{ "NCCL_NVLS_CHUNKSIZE", "524288", "@(" P5_AND_LATER ")",
		  .unless = { OTHER_BUFFER_SIZE } },
		{ "NCCL_NVLSTREE_MAX_CHUNKSIZE", "524288", "@(" P5_AND_LATER ")",
		  .unless = { OTHER_BUFFER_SIZE } },
		/* Two GPUs share a PCIe switch here, and each would take the other's device too. */
		{ "NCCL_NETDEVS_POLICY", "MAX:1", .product = "@(p5en|p6-b200)*" },
	} },

	{ "Slingshot", { "cxi" }, "class/cxi/cxi*", .needs_plugin = true,
	  .order = RY_ORDER_LOST_IN_GPU_MEMORY,
	  .defaults = {
		/* Sites report hangs with the memhooks monitor, and the provider needs its cache.
		 * Naming a monitor that cannot start makes opening the NIC fail. */
		{ "FI_MR_CACHE_MONITOR", "userfaultfd", .needs_userfaultfd = true },
		/* Registering overflow buffers with CUDA in the middle of traffic can wait for a
		 * kernel that is waiting for the network. */
		{ .name = "FI_CXI_DISABLE_HOST_REGISTER", "1" },
		/* Each posted receive takes one of the NIC's list entries. In the default mode,
		 * running out of them ends the process. */
		{ .name = "FI_CXI_RX_MATCH_MODE", "hybrid" },
		/* The default from 2.2. Before, our larger packets would take a rendezvous. */
		{ .name = "FI_CXI_RDZV_THRESHOLD", "16384" },
		/* On older kernels, a fork can leave the NIC writing to pages that the parent has
		 * lost. The provider's queues are on huge pages. */
		{ .name = "CXI_FORK_SAFE", "1" },
		{ .name = "CXI_FORK_SAFE_HP", "1" },
		/* Every NIC of a dragonfly reaches every other equally well. */
		{ .name = "NCCL_CROSS_NIC", "1" },
		/* These hosts join GPU and NIC at the CPU, where NCCL would not use GPUDirect. */
		{ .name = "NCCL_NET_GDR_LEVEL", "PHB" },
	} },

	{ "Omni-Path", { "opx" }, "bus/pci/drivers/hfi1/*:*", "hfi1",
	  .order = RY_ORDER_LOST_IN_HOST_MEMORY,
	  .defaults = {
		/* The provider would add this itself, with a setenv that races with other threads. */
		{ "FI_OPX_NO_CPUAFFINITY", "1", .read_late = true },
	} },

	{ "InfiniBand and RoCE", { "verbs", "psm3" }, "class/infiniband/*",
	  .defaults = {
		/* We cache registrations ourselves. A second cache keeps closed ones pinned, and
		 * patches the process's memory calls. */
		{ .name = "FI_MR_CACHE_MAX_COUNT", "0" },
		/* As it closes a connection, rxm reposts unread receives to the queue pair that it
		 * has just freed, and crashes. A shared receive queue outlives the connection. */
		{ "FI_OFI_RXM_USE_SRX", "1", .read_late = true },
		/* That queue would pin 4096 buffers of 16 KiB for each endpoint. */
		{ "FI_OFI_RXM_MSG_RX_SIZE", "512", .unless = { "FI_OFI_RXM_USE_SRX=*" } },
		/* As CXI_FORK_SAFE, but only on those kernels. It hides registered pages from a
		 * child, and rxm's share one with the heap, so the child can crash in malloc.
		 * libibverbs before 51 does so even where there is no need. */
		{ "RDMAV_FORK_SAFE", "1", .unless_copy_on_fork = true },
		/* psm3 would pin NCCL's thread that opens an endpoint, and all that it starts. */
		{ .name = "PSM3_NO_CPUAFFINITY", "1" },
	} },

	{ "Ethernet", { "tcp", "net" }, .order = RY_ORDER_LOST_IN_HOST_MEMORY,
	  .defaults = {
		/* Each domain sets aside 1024 buffers of this size for tagged messages, and we
		 * send none. */
		{ .name = "FI_TCP_MAX_RX_SIZE", "256" },
		/* A tcp;ofi_rxm endpoint would fill 4096 buffers of 16 KiB as it opens. */
		{ "FI_OFI_RXM_MSG_RX_SIZE", "128", .unless = { "FI_OFI_RXM_USE_SRX=*" } },
	} },

	{ "Shared memory", { "shm" }, .order = RY_ORDER_LOST_IN_HOST_MEMORY,
	  .defaults = {
		{ "FI_SHM_DISABLE_CMA", "1",
		  .danger = "a receiver may read a sender's buffer after an abort, and get wrong data" },
	} },
	{ 0 },
};
/* clang-format on */

/* Whether someone else, such as MPI, started libfabric before we could set its variables. They are
 * then left as they are, so that the environment still tells what libfabric has read. */
static enum {
	NOT_PREPARED,
	IN_TIME,
	TOO_LATE
} timing;

static const struct ry_profile *profile_of(const char *provider)
{
	size_t core = strcspn(provider, ";");
	EACH_PROFILE (profile)
		for (const char *const *name = profile->providers; *name; name++)
			if (core == strlen(*name) && !strncasecmp(provider, *name, core))
				return profile;
	return NULL;
}

static bool is_allowed(const struct ry_profile *profile)
{
	const char *filter = getenv("FI_PROVIDER");
	bool allowed = filter && !*filter;
	for (const char *const *name = profile->providers; *name; name++)
		allowed |= ry_provider_is_admitted(*name);
	return allowed;
}

static bool is_present(const struct ry_profile *profile, const char *sysfs)
{
	bool found =
		!profile->sysfs || ry_count_paths(ry_path("%s/%s", sysfs, profile->sysfs).text);
	glob_t links = { 0 };
	if (!found && profile->driver)
		(void)glob(ry_path("%s/class/infiniband/*/device/driver", sysfs).text, 0, NULL,
			   &links);
	for (size_t i = 0; i < links.gl_pathc; i++)
		found |= ry_links_to(links.gl_pathv[i], profile->driver);
	globfree(&links);
	return found;
}

static bool fits(const char *pattern, const char *text)
{
	return pattern && text && !fnmatch(pattern, text, FNM_CASEFOLD | FNM_EXTMATCH);
}

void ry_platform_read(struct ry_platform *platform, const char *sysfs)
{
	*platform = (struct ry_platform){ 0 };
	ry_read_line(platform->product, sizeof(platform->product),
		     "%s/devices/virtual/dmi/id/product_name", sysfs);
	EACH_PROFILE (profile) {
		if (!is_present(profile, sysfs))
			continue;
		if (!platform->fabric && profile->needs_plugin)
			platform->fabric = profile->name;
		if (is_allowed(profile)) {
			platform->profile = profile;
			if (!fits(profile->ordered_product, platform->product))
				platform->order = profile->order;
			return;
		}
	}
}

void ry_platform_correct(const struct ry_platform *platform, struct ry_nic *nic)
{
	const struct ry_profile *profile = platform->profile;
	if (!profile || profile != profile_of(nic->provider))
		return;
	if (fits(profile->vouched_product, platform->product) && ry_reaches_gpu(&nic->traits))
		nic->traits.ordered_writes = !nic->traits.emulated_writes;
	for (size_t i = 0; i < sizeof(profile->latencies) / sizeof(*profile->latencies); i++)
		if (fits(profile->latencies[i].product, platform->product))
			nic->latency_us = profile->latencies[i].microseconds;
}

const char *ry_fabric_of_provider(const char *provider)
{
	const struct ry_profile *profile = profile_of(provider);
	return profile && profile->needs_plugin ? profile->name : NULL;
}

/* With the flags that libfabric will pass. Containers often forbid it. */
static bool userfaultfd_works(void)
{
	long descriptor = syscall(SYS_userfaultfd, O_CLOEXEC | USERFAULTFD_USER_MODE_ONLY);
	return descriptor >= 0 && !close((int)descriptor);
}

static bool applies(const struct ry_platform *platform, const struct ry_default *row)
{
	for (const char *const *rule = row->unless; rule < row->unless + 2 && *rule; rule++)
		if (fits(strchr(*rule, '=') + 1, ry_environment_user_value(*rule)))
			return false;
	if (ry_environment_user_value(row->name) ||
	    (row->product && !fits(row->product, platform->product)))
		return false;
	/* Last, because a strict sandbox kills a process for trying. */
	if (row->unless_copy_on_fork && ry_kernel_copies_on_fork())
		return false;
	return !row->needs_userfaultfd || userfaultfd_works();
}

/* NULL if the profile has no value for the variable on this host. */
static const char *value_in(const struct ry_platform *platform, const struct ry_profile *profile,
			    const char *name)
{
	if (profile)
		EACH_DEFAULT (row, profile)
			if (!strcmp(row->name, name) && applies(platform, row))
				return row->value;
	return NULL;
}

static bool is_for_nccl(const struct ry_default *row)
{
	return !strncmp(row->name, "NCCL_", strlen("NCCL_"));
}

static bool is_too_late(const struct ry_default *row)
{
	return timing == TOO_LATE && !row->read_late && !strncmp(row->name, "FI_", strlen("FI_"));
}

/* Gives NCCL's variables, or all others, their values in the first of two profiles that has one.
 * Any other value of ours, or of a parent process, is withdrawn. */
static int apply(const struct ry_platform *platform, bool for_nccl, const struct ry_profile *first,
		 const struct ry_profile *second)
{
	EACH_PROFILE (profile) {
		EACH_DEFAULT (row, profile) {
			if (is_for_nccl(row) != for_nccl || is_too_late(row))
				continue;
			const char *value = value_in(platform, first, row->name);
			if (!value)
				value = value_in(platform, second, row->name);
			if (ry_environment_default(row->name, value) == -ENOMEM)
				return -ENOMEM;
		}
	}
	return 0;
}

int ry_platform_configure_nccl(const struct ry_platform *platform)
{
	return apply(platform, true, platform->profile, NULL);
}

/* Any host may end up on tcp. */
static const struct ry_profile *fallback(void)
{
	const struct ry_profile *tcp = profile_of("tcp");
	return tcp && is_allowed(tcp) ? tcp : NULL;
}

int ry_platform_prepare(const struct ry_platform *platform)
{
	if (timing == NOT_PREPARED)
		timing = ry_fabric_is_started() ? TOO_LATE : IN_TIME;
	return apply(platform, false, platform->profile, fallback());
}

static void announce(const struct ry_platform *platform, const struct ry_profile *profile,
		     bool expected)
{
	char ours[LIST_BYTES] = "", users[LIST_BYTES] = "", missed[LIST_BYTES] = "";
	EACH_DEFAULT (row, profile) {
		const char *value = getenv(row->name);
		if (value)
			ry_text_add(ry_environment_user_value(row->name) ? users : ours, LIST_BYTES,
				    " ", "%s=%.40s", row->name, value);
		else if (expected && is_too_late(row) && applies(platform, row))
			ry_text_add(missed, LIST_BYTES, " ", "%s=%s", row->name, row->value);
	}
	RY_INFO("platform %s%s: set %s%s%s", profile->name,
		expected ? "" : " (not recognised in sysfs)", *ours ? ours : "nothing",
		*users ? "; kept your " : "", users);
	if (*missed) /* Ethernet's defaults only save memory. */
		ry_log(profile->sysfs ? RY_LOG_WARN : RY_LOG_INFO, __FILE__, __LINE__,
		       "another library, such as MPI, started libfabric before Railyard could set "
		       "its defaults. Set these in the job script: %s",
		       missed);
}

int ry_platform_settle(const struct ry_platform *platform, const char *provider)
{
	const struct ry_profile *chosen = profile_of(provider);
	bool expected = chosen == platform->profile || chosen == fallback();
	/* If memory is short for this, some unused variables stay. */
	(void)apply(platform, false, expected ? chosen : NULL, NULL);
	if (!chosen) {
		RY_INFO("platform: no profile for provider %s", provider);
		return 0;
	}
	EACH_DEFAULT (row, chosen) {
		if (row->danger && !ry_fabric_switch_is(row->name, true)) {
			RY_WARN("provider %s needs %s=1 before anything, such as MPI, starts "
				"libfabric; otherwise %s. Set it in the job script.",
				provider, row->name, row->danger);
			return -ENODEV;
		}
	}
	announce(platform, chosen, expected);
	return 0;
}
