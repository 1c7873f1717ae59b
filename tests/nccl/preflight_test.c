/* Fabric NICs that a made-up sysfs shows and libfabric does not offer. */
#include "nccl/preflight.h"
#include "rigs/fakes/fake_sysfs.h"
#include "rigs/support/suite.h"

static const char *const tree[][2] = {
	{ "/bus/pci/devices/0000:01:00.0/modalias",
	  "pci:v00001D0Fd0000EFA1sv00001D0Fsd0000EFA1bc02sc00i00\n" },
	{ "/bus/pci/devices/0000:02:00.0/modalias",
	  "pci:v000015B3d0000101Bsv000015B3sd00000007bc02sc07i00\n" },
	{ "/bus/pci/devices/0000:02:00.0/driver/bind", "" },
	{ "/bus/pci/devices/0000:03:00.0/modalias",
	  "pci:v00001D0Fd0000EC20sv00000000sd00000000bc02sc00i00\n" },
	{ "/class/cxi/cxi0/dev", "" },
	{ "/class/infiniband/mlx5_0/ports/1/state", "1: DOWN\n" },
	{ "/class/infiniband/mlx5_1/ports/1/state", "1: DOWN\n" },
	{ "/class/infiniband/mlx5_1/ports/2/state", "4: ACTIVE\n" },
	{ "/class/infiniband/rdmap0s0/device/driver", "/bus/pci/drivers/efa" },
};

static void make_tree(void)
{
	make_sysfs(tree, RY_ROWS(tree));
}

static const struct {
	const char *offered, *rails, *variable, *value;
	unsigned count;
	const char *finding;
} stories[] = {
	{ "eth0", "", "FI_PROVIDER", NULL, 5,
	  ": mlx5_0 (link down), mlx5_1, rdmap0s0, cxi0, 0000:01:00.0 (no driver)." },
	{ NULL, "cxi", "FI_PROVIDER", NULL, 1, "fi_info -p cxi`" },
	{ "eth0", "rdmap", "FI_PROVIDER", "^verbs", 1, "fi_info -p efa`" },
	{ "eth0", "rdmap", "FI_PROVIDER", "^efa", 1, "FI_PROVIDER=^efa rules out provider efa" },
	{ "eth0", "mlx5", "FI_PROVIDER", "tcp", 2, "FI_PROVIDER=tcp rules out provider verbs" },
	{ "mlx5_10", "=mlx5_1", "FI_PROVIDER", "verbs", 1, "an IP address on each NIC" },
	{ "mlx5_1", "mlx5", "FI_PROVIDER", NULL, 1, "mlx5_0 (link down). Bring the links up." },
	{ "rdmap0s0-rdm", "^cxi", "NCCL_IB_HCA", "^mlx5", 1,
	  "(no driver). Load the kernel driver." },
	{ "eth0", "eth", "FI_PROVIDER", "tcp", 0, "" },
};

/* They end the first sentence. */
static unsigned count_names(const char *finding)
{
	unsigned count = *finding != '\0';
	for (; *finding && strncmp(finding, ". ", 2) != 0; finding++)
		count += *finding == ',';
	return count;
}

START_TEST(unoffered_nics_are_named_with_a_remedy)
{
	struct ry_nic nic = { 0 };
	struct ry_nic_list list = { 0 };
	if (stories[_i].offered) {
		(void)snprintf(nic.name, sizeof(nic.name), "%s", stories[_i].offered);
		list = (struct ry_nic_list){ &nic, 1 };
	}
	setenv("RAILYARD_RAILS", stories[_i].rails, 1);
	unsetenv(stories[_i].variable);
	if (stories[_i].value)
		setenv(stories[_i].variable, stories[_i].value, 1);
	struct ry_words finding = ry_find_unoffered_nics(&list, sysfs);
	ck_assert_uint_eq(count_names(finding.text), stories[_i].count);
	ck_assert_msg(strstr(finding.text, stories[_i].finding), "%s", finding.text);
}
END_TEST

static const struct {
	const char *provider, *variable, *value;
	bool ignored;
} ib_variables[] = {
	{ "verbs;ofi_rxm", "NCCL_IB_GID_INDEX", "3", true },
	{ "verbs;ofi_rxm", "NCCL_IB_TC", "0x6a", true },
	{ "verbs;ofi_rxm", "NCCL_IB_SL", "0", true },
	{ "psm3", "NCCL_IB_TIMEOUT", "22", true },
	{ "verbs;ofi_rxm", "NCCL_IB_GID_INDEX", "-1", false },
	{ "efa", "NCCL_IB_TIMEOUT", "22", false },
	{ "tcp", "NCCL_IB_TC", "106", false },
};

START_TEST(an_ib_variable_that_cannot_be_followed_is_named)
{
	ck_assert(!clearenv() && !setenv(ib_variables[_i].variable, ib_variables[_i].value, 1));
	struct ry_words finding = ry_find_ignored_ib_variables(ib_variables[_i].provider);
	bool found = *finding.text;
	ck_assert_int_eq(found, ib_variables[_i].ignored);
	ck_assert(!found || strstr(finding.text, ib_variables[_i].variable));
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("preflight");
	TCase *tests = tcase_create("preflight");
	tcase_add_unchecked_fixture(tests, make_tree, remove_sysfs);
	tcase_add_loop_test(tests, unoffered_nics_are_named_with_a_remedy, 0, RY_ROWS(stories));
	tcase_add_loop_test(tests, an_ib_variable_that_cannot_be_followed_is_named, 0,
			    RY_ROWS(ib_variables));
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
