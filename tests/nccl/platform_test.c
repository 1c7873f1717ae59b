/* The shipped profiles, on made-up hosts. */
#include "base/log.h"
#include "nccl/platform.h"
#include "rigs/support/suite.h"

#include <ftw.h>
#include <rdma/fabric.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EFA "bus/pci/drivers/efa/0000:10:1b.0 class/infiniband/rdmap16s27 "
#define P5 "p5.48xlarge\n"
#define CXI "class/cxi/cxi0 "
#define OPA "bus/pci/drivers/hfi1/0000:18:00.0 class/infiniband/hfi1_0 "
#define MLX "class/infiniband/mlx5_0 "

/* Lists are words. Of variables, "NAME=value" must be so and a bare "NAME" must be unset. */
static const struct platform_story {
	const char *files, *product, *users;
	const char *for_libfabric;
	const char *provider, *for_nccl, *says;
	bool no_userfaultfd, copies_on_fork;
} stories[] = {
	{ "",
	  .for_libfabric =
		  "FI_TCP_MAX_RX_SIZE=256 FI_EFA_FORK_SAFE FI_MR_CACHE_MAX_COUNT FI_SHM_DISABLE_CMA",
	  "net", "FI_TCP_MAX_RX_SIZE=256 NCCL_BUFFSIZE", "Ethernet: set FI_TCP_MAX_RX_SIZE=256 " },
	{ "", .provider = "tcp;ofi_rxm", "FI_OFI_RXM_MSG_RX_SIZE=128" },
	{ "", .users = "FI_PROVIDER=shm", .provider = "shm",
	  "FI_SHM_DISABLE_CMA=1 FI_TCP_MAX_RX_SIZE" },
	{ "", .provider = "sockets", "FI_TCP_MAX_RX_SIZE", "no profile for provider sockets" },
	/* A driver without a device. */
	{ "bus/pci/drivers/efa/bind", .for_libfabric = "FI_EFA_FORK_SAFE", "tcp" },

	{ EFA MLX, "p5.48xlarge\n",
	  .for_libfabric = "FI_EFA_FORK_SAFE=1 FI_EFA_USE_DEVICE_RDMA FI_MR_CACHE_MAX_COUNT", "efa",
	  "NCCL_BUFFSIZE=8388608 NCCL_NVLS_CHUNKSIZE=524288 NCCL_NETDEVS_POLICY FI_TCP_MAX_RX_SIZE",
	  "AWS EFA: set FI_EFA_FORK_SAFE=1" },
	{ EFA, "p4d.24xlarge\n", .for_libfabric = "FI_EFA_USE_DEVICE_RDMA=1", "efa",
	  "NCCL_BUFFSIZE=8388608 NCCL_NVLS_CHUNKSIZE" },
	/* NCCL's variables are those that the vendor sets on each type of instance. */
	{ EFA, "g5.48xlarge\n", .provider = "efa", "NCCL_BUFFSIZE NCCL_P2P_NET_CHUNKSIZE" },
	{ EFA, "p5.4xlarge\n", .provider = "efa", "NCCL_BUFFSIZE NCCL_NVLS_CHUNKSIZE" },
	{ EFA, "g7e.48xlarge\n", .provider = "efa", "NCCL_BUFFSIZE=8388608 NCCL_NVLS_CHUNKSIZE" },
	{ EFA, "p5en.48xlarge\n", .provider = "efa", "NCCL_NETDEVS_POLICY=MAX:1" },
	{ EFA, "p6-b300.48xlarge\n", .provider = "efa",
	  "NCCL_NETDEVS_POLICY NCCL_NVLSTREE_MAX_CHUNKSIZE=524288" },
	{ "", P5, .provider = "efa", "NCCL_BUFFSIZE FI_EFA_FORK_SAFE", "not recognised in sysfs" },
	/* The provider would abort on these pairs. */
	{ EFA, .users = "FI_EFA_USE_HUGE_PAGE=True", "FI_EFA_FORK_SAFE", "efa" },
	{ EFA, .users = "RDMAV_HUGEPAGES_SAFE=", "FI_EFA_FORK_SAFE", "efa" },
	{ EFA, .users = "FI_EFA_USE_HUGE_PAGE=0", "FI_EFA_FORK_SAFE=1", "efa" },
	{ EFA, P5, .users = "NCCL_BUFFSIZE=2097152", .provider = "efa",
	  "NCCL_BUFFSIZE=2097152 NCCL_NVLS_CHUNKSIZE", "; kept your NCCL_BUFFSIZE=2097152" },
	{ EFA, P5, .users = "NCCL_BUFFSIZE=8388608", .provider = "efa",
	  "NCCL_NVLS_CHUNKSIZE=524288" },
	/* A libfabric that was built without efa. Other ranks may have one with it. */
	{ EFA, P5, .for_libfabric = "FI_EFA_FORK_SAFE=1 FI_TCP_MAX_RX_SIZE=256", "tcp",
	  "FI_EFA_FORK_SAFE NCCL_BUFFSIZE=8388608 FI_TCP_MAX_RX_SIZE=256", "Ethernet" },

	{ CXI MLX, .for_libfabric = "FI_MR_CACHE_MONITOR=userfaultfd FI_MR_CACHE_MAX_COUNT", "cxi",
	  "NCCL_CROSS_NIC=1 NCCL_NET_GDR_LEVEL=PHB", "Slingshot" },
	{ CXI, .for_libfabric = "FI_CXI_RDZV_THRESHOLD=16384", "cxi" },
	{ CXI, .for_libfabric = "FI_MR_CACHE_MONITOR FI_CXI_RX_MATCH_MODE=hybrid", "cxi",
	  .no_userfaultfd = true },
	{ OPA, .for_libfabric = "FI_OPX_NO_CPUAFFINITY=1 FI_MR_CACHE_MAX_COUNT", "opx",
	  .says = "Omni-Path" },
	{ MLX, .for_libfabric = "FI_MR_CACHE_MAX_COUNT=0", "verbs;ofi_rxm", "RDMAV_FORK_SAFE=1",
	  "InfiniBand and RoCE" },
	{ MLX, .for_libfabric = "RDMAV_FORK_SAFE", "verbs;ofi_rxm", .copies_on_fork = true },
	{ MLX, .users = "RDMAV_FORK_SAFE=1", .provider = "verbs;ofi_rxm", .copies_on_fork = true },

	{ CXI, .users = "FI_PROVIDER=tcp", "FI_MR_CACHE_MONITOR FI_TCP_MAX_RX_SIZE=256", "tcp",
	  "NCCL_CROSS_NIC" },
	{ CXI MLX, .users = "FI_PROVIDER=shm,Verbs;ofi_rxm",
	  "FI_MR_CACHE_MAX_COUNT=0 FI_MR_CACHE_MONITOR FI_TCP_MAX_RX_SIZE", "verbs;ofi_rxm" },
	{ CXI MLX, .users = "FI_PROVIDER=^shm,cxi", "FI_MR_CACHE_MAX_COUNT=0 CXI_FORK_SAFE",
	  "verbs;ofi_rxm" },
	{ CXI, .users = "FI_PROVIDER=^cxi2", "CXI_FORK_SAFE=1", "cxi" },
	{ CXI, .users = "FI_PROVIDER=", "CXI_FORK_SAFE=1", "cxi" },
};

static bool has_userfaultfd, copies_on_fork;

/* The linker sends the profiles' one system call here. */
long __wrap_syscall(long number, ...);
long __wrap_syscall(long number, ...)
{
	ck_assert_int_eq(number, SYS_userfaultfd);
	return has_userfaultfd ? dup(STDERR_FILENO) : -1;
}

bool __wrap_ry_kernel_copies_on_fork(void);
bool __wrap_ry_kernel_copies_on_fork(void)
{
	return copies_on_fork;
}

static char logged[1024];
static int lines;

__attribute__((format(printf, 5, 6))) static void
keep_line(int level, unsigned long subsystems, const char *file, int line, const char *format, ...)
{
	(void)subsystems, (void)file, (void)line;
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(logged, sizeof(logged), format, arguments);
	va_end(arguments);
	ck_assert_int_eq(level, RY_LOG_INFO);
	lines++;
}

static void each_word(const char *list, void (*use)(char *word))
{
	char copy[256];
	(void)snprintf(copy, sizeof(copy), "%s", list ? list : "");
	for (char *rest, *word = strtok_r(copy, " ", &rest); word;
	     word = strtok_r(NULL, " ", &rest))
		use(word);
}

static void make_folders(char *path)
{
	for (size_t end = 1; end <= strlen(path); end++) {
		char kept = path[end];
		if (kept && kept != '/')
			continue;
		path[end] = '\0';
		(void)mkdir(path, 0700);
		path[end] = kept;
	}
}

static void set_as_user(char *word)
{
	const char *name = strsep(&word, "=");
	ck_assert(word && !setenv(name, word, 1));
}

static void expect(char *word)
{
	const char *name = strsep(&word, "="), *value = getenv(name);
	ck_assert_msg(word ? value && !strcmp(value, word) : !value, "%s is %s", name,
		      value ? value : "unset");
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status, (void)type, (void)walk;
	return remove(path);
}

static void read_host(const struct platform_story *story, struct ry_platform *platform)
{
	char root[] = "/tmp/railyard-sysfs-XXXXXX";
	ck_assert(mkdtemp(root) && !chdir(root));
	each_word(story->files, make_folders);
	if (story->product) {
		each_word("devices/virtual/dmi/id", make_folders);
		FILE *file = fopen("devices/virtual/dmi/id/product_name", "w");
		ck_assert(file && fputs(story->product, file) >= 0 && !fclose(file));
	}
	ry_platform_read(platform, root);
	ck_assert(!chdir("/") && !nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS));
}

static void start(const struct platform_story *story)
{
	struct ry_platform platform;
	read_host(story, &platform);
	has_userfaultfd = !story->no_userfaultfd;
	copies_on_fork = story->copies_on_fork;
	ck_assert_int_eq(ry_platform_configure_nccl(&platform), 0);
	ck_assert_int_eq(ry_platform_prepare(&platform), 0);
	each_word(story->for_libfabric, expect);
	lines = 0;
	ry_log_use(keep_line);
	ck_assert_int_eq(ry_platform_settle(&platform, story->provider), 0);
	each_word(story->for_nccl, expect);
	each_word(story->users, expect);
	ck_assert_int_eq(lines, 1);
	ck_assert_msg(!story->says || strstr(logged, story->says), "the log says '%s'", logged);
}

START_TEST(a_host_gets_the_defaults_of_its_provider)
{
	ck_assert(!clearenv());
	each_word(stories[_i].users, set_as_user);
	start(&stories[_i]);
}
END_TEST

START_TEST(a_later_start_keeps_replaces_or_withdraws_ours)
{
	ck_assert(!clearenv());
	start(&(struct platform_story){ EFA, P5, .provider = "efa" });
	/* Another thread's NCCL may be reading it just then. */
	start(&(struct platform_story){ EFA, P5, .for_libfabric = "NCCL_BUFFSIZE=8388608", "efa",
					"NCCL_NVLS_CHUNKSIZE=524288" });
	ck_assert_ptr_null(strstr(logged, "kept your"));
	each_word("FI_PROVIDER=tcp", set_as_user);
	start(&(struct platform_story){ EFA, P5, .for_libfabric = "FI_EFA_FORK_SAFE", "tcp",
					"NCCL_BUFFSIZE" });
}
END_TEST

/* rxm looks for its variable at each fi_getinfo, and libibverbs has its own. */
START_TEST(once_libfabric_has_started_only_what_it_still_reads_is_set)
{
	struct fi_param *parameters;
	struct ry_platform platform;
	int count;
	ck_assert(!clearenv() && !fi_getparams(&parameters, &count));
	fi_freeparams(parameters);
	read_host(&(struct platform_story){ .files = _i ? EFA : MLX }, &platform);
	ck_assert_int_eq(ry_platform_prepare(&platform), 0);
	each_word(_i ? "FI_EFA_ENABLE_SHM_TRANSFER FI_TCP_MAX_RX_SIZE"
		     : "FI_OFI_RXM_USE_SRX=1 RDMAV_FORK_SAFE=1 FI_MR_CACHE_MAX_COUNT",
		  expect);
}
END_TEST

static const struct {
	const char *product;
	float latency_us;
	bool ordered; /* though the NIC denies it */
} instances[] = {
	{ "p3dn.24xlarge\n", 150, false },
	{ "p4d.24xlarge\n", 75, false },
	{ P5, 75, false },
	{ "p5e.48xlarge\n", 75, false },
	{ "p5en.48xlarge\n", 35, true },
	{ "p6-b200.48xlarge\n", 35, false },
	{ "g7e.8xlarge\n", 35, false },
};

START_TEST(an_instance_type_has_its_vendors_latency_and_order)
{
	struct ry_platform platform;
	ck_assert(!clearenv());
	read_host(&(struct platform_story){ .files = EFA, instances[_i].product }, &platform);
	for (int emulated = 0; emulated < 2; emulated++) {
		struct ry_nic nic = { .provider = "efa",
				      .latency_us = 75,
				      .traits = { .dmabuf = true, .emulated_writes = emulated } };
		ry_platform_correct(&platform, &nic);
		ck_assert_float_eq(nic.latency_us, instances[_i].latency_us);
		ck_assert_int_eq(nic.traits.ordered_writes, instances[_i].ordered && !emulated);
	}
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("platforms");
	TCase *tests = tcase_create("platforms");
	tcase_add_loop_test(tests, a_host_gets_the_defaults_of_its_provider, 0, RY_ROWS(stories));
	tcase_add_test(tests, a_later_start_keeps_replaces_or_withdraws_ours);
	tcase_add_loop_test(tests, once_libfabric_has_started_only_what_it_still_reads_is_set, 0,
			    2);
	tcase_add_loop_test(tests, an_instance_type_has_its_vendors_latency_and_order, 0,
			    RY_ROWS(instances));
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
