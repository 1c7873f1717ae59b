/* Discovery through the real libfabric, under the variables that people set. */
#include "rigs/ofi/rig.h"
#include "rigs/support/suite.h"

#include <errno.h>
#include <fnmatch.h>
#include <rdma/fabric.h>
#include <stdlib.h>
#include <string.h>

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

START_TEST(native_tcp_is_found_after_another_user_of_libfabric_or_the_cure_is_named)
{
	struct fi_info *theirs;
	bool hidden = !_i && !strcmp(native_tcp(), "net");
	setenv("FI_PROVIDER", _i ? "tcp,net" : "tcp", 1);
	ck_assert_int_eq(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, NULL, &theirs), 0);
	rig_capture_warnings();
	expect_provider(hidden ? "tcp;ofi_rxm" : native_tcp());
	ck_assert_uint_eq(rig_warning_count(), hidden);
	if (hidden)
		rig_expect_one_warning("FI_PROVIDER=tcp,net");
	fi_freeinfo(theirs);
}
END_TEST

static const struct {
	const char *provider, *named, *ib_disable;
	bool allowed;
} rules[] = {
	{ "verbs;ofi_rxm", NULL, NULL, true },
	{ "verbs;ofi_rxm", NULL, "0", true },
	{ "verbs;ofi_rxm", NULL, "1", false },
	{ "verbs;ofi_rxd", "^shm,verbs", " 0x1", false },
	{ "verbs;ofi_rxm", "tcp,Verbs", "1", true },
	{ "verbs", "verbs;ofi_rxm", "1", true },
	{ "efa", NULL, "1", true },
	{ "cxi", NULL, "1", true },
	{ "psm3", NULL, NULL, false },
	{ "psm3", "^psm3x", NULL, false },
	{ "psm3", "psm3", NULL, true },
	{ "psm3;ofi_rxd", "tcp", NULL, false },
	{ "psm3", "shm,psm3", NULL, true },
	{ "opx", NULL, NULL, true },
};

START_TEST(some_providers_are_used_only_by_name)
{
	ck_assert(!(rules[_i].named ? setenv("FI_PROVIDER", rules[_i].named, 1)
				    : unsetenv("FI_PROVIDER")));
	setenv("NCCL_IB_DISABLE", rules[_i].ib_disable ? rules[_i].ib_disable : "", 1);
	ck_assert_int_eq(ry_provider_is_allowed(rules[_i].provider), rules[_i].allowed);
}
END_TEST

START_TEST(endpoints_listen_in_the_range_of_ports_for_tcp)
{
	struct ry_nic_list list;
	struct ry_endpoint *endpoint;
	char text[64];
	setenv("FI_PROVIDER", "tcp", 1);
	setenv("FI_TCP_PORT_LOW_RANGE", "21210", 1);
	setenv("FI_TCP_PORT_HIGH_RANGE", "21219", 1);
	ck_assert_int_eq(ry_nics_discover(&list), 0);
	ck_assert_str_eq(list.nics[0].ip, "127.0.0.1");
	ck_assert_int_eq(ry_endpoint_open(list.nics, &(struct ry_endpoint_options){ 0 }, &endpoint),
			 0);
	ry_endpoint_describe(endpoint, ry_endpoint_address(endpoint), text, sizeof(text));
	ck_assert_msg(!fnmatch("127.0.0.1:2121?", text, 0), "it listens at %s", text);
	ry_endpoint_close(endpoint);
	ry_nics_free(&list);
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
	{ "RAILYARD_RAILS", "lo,eht1", 0, "\"eht1\" in RAILYARD_RAILS" },
	{ "RAILYARD_RAILS", "^eht1", 0, "\"eht1\" in RAILYARD_RAILS" },
	{ "NCCL_SOCKET_IFNAME", "=lo,=nowhere", 0, "only at the start" },
	{ "FI_TCP_IFACE", "nowhere", -ENODEV, "FI_TCP_IFACE=nowhere" },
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
	tcase_add_loop_test(
		tests, native_tcp_is_found_after_another_user_of_libfabric_or_the_cure_is_named, 0,
		2);
	tcase_add_loop_test(tests, some_providers_are_used_only_by_name, 0, COUNT(rules));
	tcase_add_test(tests, endpoints_listen_in_the_range_of_ports_for_tcp);
	tcase_add_loop_test(tests, a_mistake_draws_one_warning_that_names_it, 0, COUNT(mistakes));
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
