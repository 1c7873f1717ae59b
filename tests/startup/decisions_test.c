/* What start-up decides from traits and variables alone. */
#include "engine/selftest.h"
#include "nccl/protocols.h"
#include "ofi/rig.h"
#include "support/suite.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>

static const struct {
	const char *text;
	enum ry_ll128_wish wish;
} wishes[] = {
	{ NULL, RY_WISH_LEFT_TO_NCCL },
	{ "", RY_WISH_LEFT_TO_NCCL },
	{ "allreduce:Simple", RY_WISH_LEFT_TO_NCCL },
	{ "simple", RY_WISH_NEVER },
	{ "LL,Simple", RY_WISH_NEVER },
	{ "^LL128", RY_WISH_NEVER },
	{ "^LL,ll128;", RY_WISH_NEVER },
	{ "Simple;broadcast:^LL128", RY_WISH_NEVER },
	{ "ll128", RY_WISH_FORCED },
	{ "LL,,LL128", RY_WISH_FORCED },
	{ "^LL", RY_WISH_FORCED },
	{ "^", RY_WISH_FORCED },
	{ "^LL128;allreduce:LL128", RY_WISH_FORCED },
};

START_TEST(nccl_proto_is_read_as_nccl_reads_it)
{
	ck_assert_int_eq(ry_ll128_wish_of(wishes[_i].text), wishes[_i].wish);
}
END_TEST

#define HOST \
	{ \
		.immediate = true \
	}
#define UNORDERED \
	{ \
		.gpu_memory = true \
	}
#define ORDERED \
	{ \
		.dmabuf = true, .ordered_writes = true \
	}

static const struct {
	struct ry_traits first, second;
	const char *users, *result;
	enum ry_ll128 ll128;
	bool warns;
} policies[] = {
	{ HOST, HOST, NULL, NULL, RY_LL128_NO_SAY, false },
	{ HOST, HOST, "LL128", "LL128", RY_LL128_NO_SAY, true },
	{ HOST, HOST, "", "", RY_LL128_NO_SAY, false },
	{ HOST, ORDERED, NULL, NULL, RY_LL128_ALLOWED, false },
	{ ORDERED, ORDERED, "LL128", "LL128", RY_LL128_ALLOWED, false },
	{ ORDERED, ORDERED, "Simple", "Simple", RY_LL128_RULED_OUT, false },
	{ ORDERED, UNORDERED, NULL, "^LL128", RY_LL128_RULED_OUT, false },
	{ UNORDERED, HOST, "LL", "LL", RY_LL128_RULED_OUT, false },
	{ UNORDERED, HOST, "^LL", "^LL", RY_LL128_ALLOWED, true },
	{ UNORDERED, HOST, "", "", RY_LL128_ALLOWED, true },
};

START_TEST(ll128_needs_order_on_every_nic_that_reaches_a_gpu)
{
	struct ry_nic nics[] = { { .traits = policies[_i].first },
				 { .traits = policies[_i].second } };
	enum ry_ll128 ll128;
	unsetenv("NCCL_PROTO");
	if (policies[_i].users)
		setenv("NCCL_PROTO", policies[_i].users, 1);
	for (int start = 0; start < 2;
	     start++) { /* The second must not take our default for the user's. */
		rig_capture_warnings();
		ck_assert_int_eq(ry_protocols_settle(&(struct ry_nic_list){ nics, 2 }, &ll128), 0);
		ck_assert_pstr_eq(getenv("NCCL_PROTO"), policies[_i].result);
		ck_assert_int_eq(ll128, policies[_i].ll128);
		ck_assert_uint_eq(rig_warning_count(), policies[_i].warns);
	}
}
END_TEST

static const struct {
	size_t max_send, max_write;
	const char *warning;
} limits[] = {
	{ 4096, 4096, NULL },
	{ 4095, SIZE_MAX, "at most 4095 bytes" },
	{ SIZE_MAX, 2048, "at most 2048 bytes" },
};

START_TEST(a_provider_with_too_small_limits_is_refused)
{
	struct ry_nic nic = { .traits = { .sockets = true,
					  .max_send = limits[_i].max_send,
					  .max_write = limits[_i].max_write } };
	struct ry_settings settings;
	ry_settings_default(&settings);
	rig_capture_warnings();
	int error = ry_selftest_bulk(&(struct ry_nic_list){ &nic, 1 }, &settings);
	ck_assert_int_eq(error, limits[_i].warning ? -EMSGSIZE : 0);
	if (error)
		rig_expect_one_warning(limits[_i].warning);
}
END_TEST

START_TEST(start_up_fails_if_no_nic_opens)
{
	struct rig rig;
	struct rlimit before;
	struct ry_settings settings;
	ry_settings_default(&settings);
	rig_discover(&rig, RIG_SHM);
	rig_capture_warnings();
	ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &before), 0);
	ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, before.rlim_max }), 0);
	int error = ry_selftest_bulk(&rig.list, &settings);
	ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &before), 0);
	ck_assert_int_eq(error, -ENODEV);
	rig_expect_one_warning("ulimit -n");
	ck_assert_int_eq(ry_selftest_bulk(&rig.list, &settings), 0);
	rig_close(&rig);
}
END_TEST

int main(void)
{
	rig_confine();
	Suite *suite = suite_create("decisions at start-up");
	TCase *tests = tcase_create("decisions");
	tcase_add_loop_test(tests, nccl_proto_is_read_as_nccl_reads_it, 0, RY_ROWS(wishes));
	tcase_add_loop_test(tests, ll128_needs_order_on_every_nic_that_reaches_a_gpu, 0,
			    RY_ROWS(policies));
	tcase_add_loop_test(tests, a_provider_with_too_small_limits_is_refused, 0, RY_ROWS(limits));
	tcase_add_test(tests, start_up_fails_if_no_nic_opens);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
