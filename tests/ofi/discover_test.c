/* Discovery through the real libfabric, under the variables that people set. */
#include "ofi/rig.h"
#include "support/suite.h"

#include <errno.h>
#include <rdma/fabric.h>
#include <stdlib.h>

static const char *native_tcp(void)
{
	unsigned major;
	unsigned minor;
	ry_fabric_version(&major, &minor);
	return major == 1 && minor == 17 ? "net" : "tcp";
}

static void expect_provider(const char *provider)
{
	struct ry_nic_list list;
	ck_assert_int_eq(ry_nics_discover(&list), 0);
	ck_assert_uint_eq(list.count, 1);
	ck_assert_str_eq(list.nics[0].provider, provider);
	ry_nics_free(&list);
	ry_nics_free(&list);
}

static const struct {
	const char *variable, *provider; /* NULL for native tcp */
} choices[] = {
	{ "tcp", NULL },
	{ "TCP", NULL },
	{ "shm,tcp", NULL },
	{ "tcp;ofi_rxm", "tcp;ofi_rxm" },
	{ "tcp;ofi_rxm,shm", "tcp;ofi_rxm" },
	{ "shm", "shm" },
	{ "^efa,cxi,verbs,opx,psm3,ofi_rxm", NULL },
};

START_TEST(fi_provider_is_respected_and_left_alone)
{
	setenv("FI_PROVIDER", choices[_i].variable, 1);
	rig_capture_warnings();
	expect_provider(choices[_i].provider ? choices[_i].provider : native_tcp());
	ck_assert_uint_eq(rig_warning_count(), 0);
	ck_assert_str_eq(getenv("FI_PROVIDER"), choices[_i].variable);
}
END_TEST

START_TEST(native_tcp_is_found_after_another_user_of_libfabric)
{
	struct fi_info *theirs;
	setenv("FI_PROVIDER", "tcp", 1);
	ck_assert_int_eq(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, NULL, &theirs), 0);
	expect_provider(native_tcp());
	fi_freeinfo(theirs);
}
END_TEST

static const struct {
	const char *variable, *value;
	int error;
	const char *warning;
} mistakes[] = {
	{ "FI_PROVIDER", "tpc", -ENODATA, "FI_PROVIDER=\"tpc\"" },
	{ "FI_PROVIDER", "", -ENODATA, "FI_PROVIDER=\"\"" },
	{ "NCCL_SOCKET_IFNAME", "=l", -ENODEV, "matches NCCL_SOCKET_IFNAME==l." },
	{ "NCCL_SOCKET_IFNAME", "nowhere", -ENODEV, "lo (IPv4)" },
	{ "RAILYARD_RAILS", "^lo", -ENODEV, "RAILYARD_RAILS=^lo and NCCL_SOCKET_IFNAME==lo." },
	{ "OFI_NCCL_EXCLUDE_TCP_IF", "docker0,lo", -ENODEV, "OFI_NCCL_EXCLUDE_TCP_IF=docker0,lo." },
	{ "NCCL_SOCKET_FAMILY", "ipv5", 0, "AF_INET or AF_INET6" },
};

START_TEST(a_mistake_draws_one_warning_that_names_it)
{
	struct ry_nic_list list = { 0 };
	setenv("FI_PROVIDER", "tcp,shm", 1);
	setenv(mistakes[_i].variable, mistakes[_i].value, 1);
	rig_capture_warnings();
	ck_assert_int_eq(ry_nics_discover(&list), mistakes[_i].error);
	rig_expect_one_warning(mistakes[_i].warning);
	ck_assert_uint_eq(list.count, !mistakes[_i].error);
	ry_nics_free(&list);
}
END_TEST

int main(void)
{
	rig_confine();
	Suite *suite = suite_create("ofi discovery");
	TCase *tests = tcase_create("discovery");
	tcase_add_loop_test(tests, fi_provider_is_respected_and_left_alone, 0, COUNT(choices));
	tcase_add_test(tests, native_tcp_is_found_after_another_user_of_libfabric);
	tcase_add_loop_test(tests, a_mistake_draws_one_warning_that_names_it, 0, COUNT(mistakes));
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
