/* The built plugin on made-up hosts: whether it starts, and what it leaves in the environment and
 * on stderr. Each test has a /sys and a /dev of its own, and only emulated NICs. */
#include "config.h"
#include "rigs/plugin/cases.h"
#include "rigs/support/namespace.h"

#include <dlfcn.h>
#include <rdma/fabric.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

/* Files are "PATH=content", "PATH>link target" or "FOLDER/", joined by '|'. */
#define PORT "/sys/class/infiniband/mlx5_0/ports/1/"
#define UVERBS "/sys/class/infiniband/mlx5_0/device/infiniband_verbs/uverbs0/|"
#define IB_LINK(state, layer) PORT "state=" state "\n|" PORT "link_layer=" layer "\n|" UVERBS
#define NODE "/dev/infiniband/uverbs0=|"
#define IB IB_LINK("4: ACTIVE", "InfiniBand") NODE
#define EFA(product) \
	"/sys/class/infiniband/rdmap0s0/device/driver>../efa|" \
	"/sys/devices/virtual/dmi/id/product_name=" product "\n|"
#define CXI "/sys/class/cxi/cxi0/|"

#define ON_EFA "STRICT_PROVIDER=efa-direct STRICT_GPU=both STRICT_ORDERED_128=1 "
#define P5_DEFAULTS \
	"NCCL_BUFFSIZE=8388608 NCCL_P2P_NET_CHUNKSIZE=524288 NCCL_NVLS_CHUNKSIZE=524288 " \
	"NCCL_NVLSTREE_MAX_CHUNKSIZE=524288"

#define NEEDS_HOST(files, variables) \
	RY_SKIP_UNLESS(make_host(files, variables), "this system allows no mount namespace")

static bool has_own_network;

static void make_file(char *entry)
{
	char *content = entry + strcspn(entry, "=>"), kind = *content;
	*content++ = '\0';
	for (char *slash = entry; (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		(void)mkdir(entry, 0700);
		*slash = '/';
	}
	FILE *file = kind == '=' ? fopen(entry, "w") : NULL;
	ck_assert(kind != '=' || (file && fputs(content, file) >= 0 && !fclose(file)));
	ck_assert(kind != '>' || !symlink(content, entry));
}

static void set_variable(char *entry)
{
	const char *name = strsep(&entry, "=");
	ry_set(name, entry);
}

static void for_each(const char *list, const char *separator, void (*use)(char *))
{
	char copy[800], *rest = copy;
	(void)snprintf(copy, sizeof(copy), "%s", list);
	for (char *entry; (entry = strtok_r(rest, separator, &rest));)
		use(entry);
}

static bool make_host(const char *files, const char *variables)
{
	if (!has_own_network || unshare(CLONE_NEWNS) ||
	    mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
	    mount("tmpfs", "/sys", "tmpfs", 0, NULL) || mount("tmpfs", "/dev", "tmpfs", 0, NULL))
		return false;
	for_each("/dev/shm/", "|", make_file);
	for_each(files, "|", make_file);
	for (char **entry = environ; *entry; entry++) {
		char name[80];
		(void)snprintf(name, sizeof(name), "%.*s", (int)strcspn(*entry, "="), *entry);
		if (!strncmp(name, "NCCL_", 5) || !strncmp(name, "FI_", 3))
			entry -= !unsetenv(name);
	}
	for_each(variables, " ", set_variable);
	return true;
}

static bool starts(int abi)
{
	void *context = NULL;
	ry_load(abi);
	(void)fi_version(); /* The linker drops a library that nothing calls. */
	if (ry_net_init(&ry_plugin, &context, 1, ry_keep_log))
		return false;
	ry_communicator_close(context);
	return true;
}

static void start_libfabric_as_mpi_would(void)
{
	struct fi_param *parameters;
	int count;
	ck_assert(!fi_getparams(&parameters, &count));
	fi_freeparams(parameters);
}

/* All of them but the rig's choice of interface, in the order of the environment. */
static void expect_nccl_variables(const char *expected)
{
	char all[600] = "";
	for (char **entry = environ; *entry; entry++)
		if (!strncmp(*entry, "NCCL_", 5) && strncmp(*entry, "NCCL_SOCKET_IFNAME=", 19) != 0)
			(void)snprintf(all + strlen(all), sizeof(all) - strlen(all), "%s%s",
				       *all ? " " : "", *entry);
	ck_assert_str_eq(all, expected);
}

static const struct {
	const char *files, *variables;
	bool stands_aside;
} rdma_hosts[] = {
	{ IB, "", true },
	{ IB_LINK("4: ACTIVE", "Ethernet") NODE, "", true },
	{ IB, "FI_PROVIDER=^psm3 RAILYARD_RAILS=auto NCCL_IB_DISABLE=0", true },
	{ IB, "NCCL_IB_HCA==mlx5_0:1 NCCL_NET_PLUGIN=railyard", true },
	{ IB, "NCCL_NET=railyard", false },
	{ IB, "NCCL_NET=OFI", false },
	{ IB, "FI_PROVIDER=tcp", false },
	{ IB, "RAILYARD_RAILS=lo", false },
	{ IB, "RAILYARD_REQUIRE=tcp", false },
	{ IB, "NCCL_IB_DISABLE=1", false },
	{ IB, "NCCL_IB_HCA=^mlx5", false },
	{ IB, "NCCL_IB_HCA=mlx5_0:2", false },
	{ IB_LINK("1: DOWN", "InfiniBand") NODE, "", false },
	{ IB_LINK("4: ACTIVE", "Unknown") NODE, "", false },
	{ IB_LINK("4: ACTIVE", "InfiniBand"), "", false }, /* a container without the device */
	{ IB EFA("p6-b200.48xlarge"), ON_EFA, false },
	{ IB CXI, "STRICT_PROVIDER=cxi", false },
};

START_TEST(nccls_own_rdma_transport_is_not_displaced_unasked)
{
	RY_SKIP_UNLESS(dlopen("libibverbs.so.1", RTLD_LAZY), "there is no libibverbs");
	NEEDS_HOST(rdma_hosts[_i].files, rdma_hosts[_i].variables);
	ck_assert_int_eq(!starts(RY_NET_ABI_NEWEST), rdma_hosts[_i].stands_aside);
	if (!rdma_hosts[_i].stands_aside)
		return;
	ry_expect_logged(RY_LOGGED_WARN, "stands aside.*mlx5_0.*NCCL_NET=Railyard");
	ck_assert_int_eq(ry_logged(RY_LOGGED_ANY, "."), 1);
	for (char **entry = environ; *entry; entry++)
		ck_assert_msg(strncmp(*entry, "_RAILYARD", 9) != 0, "%s stays", *entry);
}
END_TEST

static const struct {
	const char *files, *variables, *for_nccl;
} platforms[] = {
	{ "", "FI_TCP_PORT_LOW_RANGE=20000 FI_TCP_PORT_HIGH_RANGE=21000", "" },
	{ "", "NCCL_PROTO=^LL", "NCCL_PROTO=^LL,LL128" },
	{ EFA("p5.48xlarge"), ON_EFA, P5_DEFAULTS },
	{ EFA("p5.48xlarge"), "FI_PROVIDER=tcp", "" },
	{ EFA("p5en.48xlarge"), ON_EFA, P5_DEFAULTS " NCCL_NETDEVS_POLICY=MAX:1" },
	{ EFA("g5.48xlarge"), ON_EFA, "NCCL_PROTO=^LL128" },
	{ CXI, "STRICT_PROVIDER=cxi STRICT_GPU=both NCCL_CROSS_NIC=0",
	  "NCCL_CROSS_NIC=0 NCCL_NET_GDR_LEVEL=PHB NCCL_PROTO=^LL128" },
};

/* What may happen on one rank alone. The first two stop it; then come tcp and no GPUDirect. */
static const char *const mishaps[] = { "RAILYARD_LANES=many", "RAILYARD_RAILS=absent",
				       "STRICT_PROVIDER=", "STRICT_GPU=claimed", "" };

START_TEST(nccls_variables_do_not_depend_on_how_start_up_goes)
{
	int mishap = ry_choose(&_i, RY_COUNT(mishaps));
	NEEDS_HOST(platforms[_i].files, platforms[_i].variables);
	for_each(mishaps[mishap], " ", set_variable);
	ry_load(RY_NET_ABI_NEWEST); /* NCCL stops here for a communicator on another network. */
	expect_nccl_variables(platforms[_i].for_nccl);
	ck_assert_int_eq(starts(RY_NET_ABI_NEWEST), mishap >= 2);
	expect_nccl_variables(platforms[_i].for_nccl);
	for (char **entry = environ; mishap < 2 && *entry; entry++)
		ck_assert_msg(strncmp(*entry, "_RAILYARD_FI", 12) != 0, "%s stays", *entry);
}
END_TEST

/* What the user of one p5 host has set, against the profile's defaults on another. */
static const struct {
	const char *variable, *value;
	bool agrees;
} overrides[] = {
	{ "NCCL_BUFFSIZE", "8388608", true },
	{ "NCCL_BUFFSIZE", "4194304", false }, /* NCCL's own default */
	{ "NCCL_P2P_NET_CHUNKSIZE", "131072", false },
	{ "NCCL_NVLS_CHUNKSIZE", "131072", false },
	{ "NCCL_NVLSTREE_MAX_CHUNKSIZE", "65536", false },
	{ "NCCL_PROTO", "^LL", false },
};

static void expect_outcome_of_override(int row, ry_nccl_result result)
{
	char refusal[80];
	(void)snprintf(refusal, sizeof(refusal), "cannot connect: %s differs",
		       overrides[row].variable);
	RY_EXPECT_RESULT(result, overrides[row].agrees ? RY_NCCL_SUCCESS : RY_NCCL_INVALID_USAGE);
	RY_EXPECT(ry_logged(RY_LOGGED_WARN, refusal) == !overrides[row].agrees,
		  "expected one warning that names the variable, if it differs");
}

static void connect_with_override(int line, int row)
{
	ry_set(overrides[row].variable, overrides[row].value);
	ry_load(RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open(), *comm = NULL;
	char handle[RY_NCCL_HANDLE_BYTES];
	ry_nccl_result result;
	ry_hear(line, handle, sizeof(handle));
	RY_AWAIT((result = ry_net_connect(&ry_plugin, context, 0, handle, &comm)) || comm);
	expect_outcome_of_override(row, result);
	ry_meet(line);
	ry_communicator_close(context);
}

START_TEST(ranks_that_disagree_on_a_profiles_variable_are_both_told_which)
{
	NEEDS_HOST(EFA("p5.48xlarge"), ON_EFA);
	struct ry_process peer = ry_process_start(connect_with_override, _i);
	ry_load(RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open(), *comm = NULL;
	char handle[RY_NCCL_HANDLE_BYTES];
	ry_nccl_result result;
	void *listener = ry_listener_open(context, 0, handle);
	ry_tell(peer.line, handle, sizeof(handle));
	RY_AWAIT((result = ry_net_accept(&ry_plugin, listener, &comm)) || comm);
	expect_outcome_of_override(_i, result);
	ry_meet(peer.line);
	ry_communicator_close(context);
	ry_process_join(peer);
}
END_TEST

START_TEST(a_job_on_another_network_gets_no_defaults)
{
	NEEDS_HOST(CXI, "NCCL_NET=Socket");
	ry_load(RY_NET_ABI_NEWEST);
	expect_nccl_variables("NCCL_NET=Socket");
}
END_TEST

START_TEST(only_an_abi_without_the_property_gets_the_flush_variable)
{
#ifndef HAVE_CUDA
	RY_SKIP_UNLESS(false, "the plugin was built without CUDA's headers");
#endif
	NEEDS_HOST(CXI, "STRICT_PROVIDER=cxi STRICT_GPU=both RAILYARD_REQUIRE=gpudirect");
	ck_assert(starts(RY_NET_ABI_OLDEST + _i));
	ck_assert_pstr_eq(getenv("NCCL_NET_FORCE_FLUSH"), RY_NET_ABI_OLDEST + _i < 9 ? "1" : NULL);
}
END_TEST

static const struct {
	const char *files, *variables, *said;
} slow_paths[] = {
	{ "", "", NULL },
	{ IB, "FI_PROVIDER=tcp", NULL },
	{ CXI, "RAILYARD_REQUIRE=tcp", NULL },
	{ CXI, "", "has Slingshot, but traffic goes over provider " },
	{ EFA("p5.48xlarge"), "FI_PROVIDER=tcp", "FI_PROVIDER=tcp rules out provider efa" },
	{ EFA("p5.48xlarge"), "RAILYARD_RAILS=absent", "has AWS EFA, but Railyard cannot start" },
#ifdef HAVE_CUDA
	{ EFA("p5.48xlarge"), ON_EFA "TEST_GPU=both", NULL },
	{ EFA("p5.48xlarge"), ON_EFA "TEST_GPU=both STRICT_GPU=claimed", "no GPUDirect on " },
#endif
};

START_TEST(a_fabric_host_on_a_slow_path_says_so_once_on_stderr)
{
	char text[2000] = "";
	NEEDS_HOST(slow_paths[_i].files, slow_paths[_i].variables);
	int captured_stderr = memfd_create("stderr", 0);
	ck_assert_int_eq(dup2(captured_stderr, STDERR_FILENO), STDERR_FILENO);
	for (int round = 0; round < 2; round++)
		(void)starts(RY_NET_ABI_NEWEST);
	ssize_t length = pread(captured_stderr, text, sizeof(text) - 1, 0);
	if (slow_paths[_i].said)
		ck_assert_msg(strstr(text, slow_paths[_i].said) &&
				      strchr(text, '\n') == text + length - 1,
			      "stderr has: %s", text);
	else
		ck_assert_str_eq(text, "");
}
END_TEST

static const struct {
	const char *files, *variables;
	bool mpi_first, starts;
	const char *warning;
} latecomers[] = {
	{ "", "FI_PROVIDER=shm", false, true, NULL },
	{ "", "FI_PROVIDER=shm", true, false, "shm needs FI_SHM_DISABLE_CMA=1 before .*MPI" },
	{ "", "FI_PROVIDER=shm FI_SHM_DISABLE_CMA=yes", true, true, NULL },
	{ "", "FI_PROVIDER=shm FI_SHM_DISABLE_CMA=0", false, false, "wrong data" },
	{ "", "FI_PROVIDER=tcp,net", true, true, NULL },
	{ CXI, "STRICT_PROVIDER=cxi", true, true,
	  "MPI, started libfabric.*FI_CXI_RX_MATCH_MODE=hybrid" },
};

START_TEST(a_default_that_came_too_late_is_not_trusted)
{
	NEEDS_HOST(latecomers[_i].files, latecomers[_i].variables);
	if (latecomers[_i].mpi_first)
		start_libfabric_as_mpi_would();
	for (int round = 0; round < 2; round++)
		ck_assert_int_eq(starts(RY_NET_ABI_NEWEST), latecomers[_i].starts);
	if (latecomers[_i].warning)
		ry_expect_logged(RY_LOGGED_WARN, latecomers[_i].warning);
	else
		RY_EXPECT(!ry_logged(RY_LOGGED_WARN, "."), "the plugin warned");
}
END_TEST

/* As on verbs, the first of these NICs has the name of an RDMA device. */
START_TEST(no_device_has_a_name_that_nccls_own_transport_uses)
{
	struct ry_nccl_properties_v12 second;
	NEEDS_HOST("/sys/class/infiniband/cxi0/",
		   "STRICT_PROVIDER=cxi STRICT_RAILS=2 NCCL_NET_FORCE_MERGE=cxi0,cxi1");
	ry_load(RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open();
	ck_assert_str_eq(ry_first_device().name, "cxi0-rdm");
	RY_OK(ry_net_properties(&ry_plugin, 1, &second));
	ck_assert_str_eq(second.name, "cxi1");
	ry_expect_logged(RY_LOGGED_WARN, "NCCL_NET_FORCE_MERGE .*cxi0-rdm");
	ry_communicator_close(context);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("hosts");
	TCase *tests = tcase_create("hosts");
	has_own_network = ry_enter_network_namespace();
	tcase_set_timeout(tests, 3 * RY_PATIENCE_SECONDS);
	tcase_add_loop_test(tests, nccls_own_rdma_transport_is_not_displaced_unasked, 0,
			    RY_COUNT(rdma_hosts));
	tcase_add_loop_test(tests, nccls_variables_do_not_depend_on_how_start_up_goes, 0,
			    RY_COUNT(platforms) * RY_COUNT(mishaps));
	tcase_add_loop_test(tests, ranks_that_disagree_on_a_profiles_variable_are_both_told_which,
			    0, RY_COUNT(overrides));
	tcase_add_test(tests, a_job_on_another_network_gets_no_defaults);
	tcase_add_loop_test(tests, only_an_abi_without_the_property_gets_the_flush_variable, 0,
			    RY_NET_ABI_NEWEST - RY_NET_ABI_OLDEST + 1);
	tcase_add_loop_test(tests, a_fabric_host_on_a_slow_path_says_so_once_on_stderr, 0,
			    RY_COUNT(slow_paths));
	tcase_add_loop_test(tests, a_default_that_came_too_late_is_not_trusted, 0,
			    RY_COUNT(latecomers));
	tcase_add_test(tests, no_device_has_a_name_that_nccls_own_transport_uses);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
