/* What start-up decides from traits and variables alone. */
#include "nccl/protocols.h"
#include "nccl/selftest.h"
#include "rigs/ofi/rig.h"
#include "rigs/support/suite.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>

#define REFUSED "refused"

static const struct ry_layout no_layout;

/* NCCL_PROTO as the user gives it, and as it must end up for each write order that is lost. */
static const char *const protocols[][3] = {
	{ NULL, NULL, "^LL128" },
	{ "", "", "^LL128" },
	{ "allreduce:Simple", "allreduce:Simple", "^LL128;allreduce:Simple" },
	{ "simple", "simple", "simple" },
	{ "LL,Simple", "LL,Simple", "LL,Simple" },
	{ "^LL128", "^LL128", "^LL128" },
	{ "^LL,ll128;", "^LL,ll128;", "^LL,ll128;" },
	{ "Simple;broadcast:^LL128", "Simple;broadcast:^LL128", "Simple;broadcast:^LL128" },
	{ "^LL", "^LL,LL128", "^LL,LL128" },
	{ "^", "^,LL128", "^,LL128" },
	{ "LL;reduce:^simple;", "LL;reduce:^simple,LL128", "LL;reduce:^simple,LL128" },
	{ "reduce:^LL", "^LL128;reduce:^LL,LL128", "^LL128;reduce:^LL,LL128" },
	{ "ll128", REFUSED, REFUSED },
	{ "LL,,LL128", REFUSED, REFUSED },
	{ "^Simple,LL", REFUSED, REFUSED },
	{ "^LL128;allreduce:LL128", REFUSED, REFUSED },
};

START_TEST(nccl_proto_loses_ll128_where_order_is_lost)
{
	const char *users = protocols[_i][RY_ORDER_KEPT];
	ck_assert(!(users ? setenv("NCCL_PROTO", users, 1) : unsetenv("NCCL_PROTO")));
	/* No round may take the one before for the user's wish. */
	for (int round = 5; round >= 0; round--) {
		enum ry_write_order order = round % 3;
		const char *result = protocols[_i][order];
		bool refused = result && !strcmp(result, REFUSED);
		ck_assert_int_eq(ry_ll128_restrict(order), refused ? -EDOM : 0);
		ck_assert_pstr_eq(getenv("NCCL_PROTO"), refused ? users : result);
		if (order == RY_ORDER_LOST_IN_GPU_MEMORY)
			ck_assert(ry_ll128_is_off() != refused);
	}
}
END_TEST

START_TEST(the_worst_nic_decides_the_order)
{
	struct ry_nic nics[] = { { .traits = { .dmabuf = true, .ordered_writes = true } },
				 { .traits = { .immediate = true } },
				 { .traits = { .gpu_memory = true } },
				 { .traits = { .immediate = true } } };
	static const enum ry_write_order orders[] = { RY_ORDER_KEPT, RY_ORDER_LOST_IN_HOST_MEMORY,
						      RY_ORDER_LOST_IN_GPU_MEMORY,
						      RY_ORDER_LOST_IN_GPU_MEMORY };
	for (unsigned i = 0; i < 4; i++)
		ck_assert_int_eq(ry_write_order_of(&(struct ry_nic_list){ nics, i + 1 }),
				 orders[i]);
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
	int error = ry_selftest_bulk(&(struct ry_nic_list){ &nic, 1 }, &no_layout, &settings);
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
	int error = ry_selftest_bulk(&rig.list, &no_layout, &settings);
	ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &before), 0);
	ck_assert_int_eq(error, -ENODEV);
	rig_expect_one_warning("ulimit -n");
	ck_assert_int_eq(ry_selftest_bulk(&rig.list, &no_layout, &settings), 0);
	rig_close(&rig);
}
END_TEST

int main(void)
{
	rig_confine();
	Suite *suite = suite_create("decisions at start-up");
	TCase *tests = tcase_create("decisions");
	tcase_add_loop_test(tests, nccl_proto_loses_ll128_where_order_is_lost, 0,
			    RY_ROWS(protocols));
	tcase_add_test(tests, the_worst_nic_decides_the_order);
	tcase_add_loop_test(tests, a_provider_with_too_small_limits_is_refused, 0, RY_ROWS(limits));
	tcase_add_test(tests, start_up_fails_if_no_nic_opens);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
