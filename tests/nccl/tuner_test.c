/* The tuner that NCCL_TUNER_PLUGIN=railyard loads. */
#include "nccl/tuner.h"
#include "rigs/plugin/library.h"
#include "rigs/support/suite.h"

#include <dlfcn.h>
#include <stdio.h>

#define MIB ((size_t)1 << 20)

static void *table(int version)
{
	char path[PATH_MAX], symbol[32];
	(void)snprintf(symbol, sizeof(symbol), "ncclTunerPlugin_v%d", version);
	void *found =
		dlsym(dlopen(ry_built(".libs/libnccl-tuner-railyard.so", path), RTLD_NOW), symbol);
	ck_assert_ptr_nonnull(found);
	return found;
}

/* The costs are NULL, since the choice of algorithm and protocol stays NCCL's. */
static int channels_for(int version, size_t hosts, size_t bytes)
{
	const struct ry_nccl_tuner *v2 = table(2);
	const struct ry_nccl_tuner *v3 = table(3);
	const struct ry_nccl_tuner *v4 = table(4);
	const struct ry_nccl_tuner *v5 = table(5);
	void *context = RY_STALE_POINTER;
	int channels = RY_STALE_INT;
	if (version == 2)
		ck_assert(!v2->init_v2(8, hosts, NULL, &context) &&
			  !v2->choose_v2(context, 0, bytes, 0, 0, 1, NULL, NULL, &channels) &&
			  !v2->finalize(context));
	else if (version == 3)
		ck_assert(!v3->init_v2(8, hosts, NULL, &context) &&
			  !v3->choose_v3(context, 0, bytes, 1, NULL, 7, 3, &channels) &&
			  !v3->finalize(context));
	else if (version == 4)
		ck_assert(!v4->init_v2(8, hosts, NULL, &context) &&
			  !v4->choose(context, 0, bytes, 1, NULL, 7, 3, 0, &channels) &&
			  !v4->finalize(context));
	else
		ck_assert(!v5->init(&context, 1, 8, hosts, NULL, NULL, NULL) &&
			  !v5->choose(context, 0, bytes, 1, NULL, 7, 3, 0, &channels) &&
			  !v5->finalize(context));
	return channels;
}

START_TEST(only_large_collectives_between_hosts_get_all_channels)
{
	ck_assert_int_eq(channels_for(_i, 2, 0), 1);
	ck_assert_int_eq(channels_for(_i, 2, 8 * MIB - 1), 2);
	ck_assert_int_eq(channels_for(_i, 2, 8 * MIB), 0);
	ck_assert_int_eq(channels_for(_i, 2, SIZE_MAX), 0);
	ck_assert_int_eq(channels_for(_i, 1, MIB), 0);
}
END_TEST

static const char *const limits[] = { "NCCL_MAX_NCHANNELS", "NCCL_MAX_NRINGS", "NCCL_MAX_CTAS" };

START_TEST(a_limit_of_one_channel_is_not_exceeded)
{
	ry_set(limits[_i], "1");
	ck_assert_int_eq(channels_for(5, 2, MIB), 0);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("tuner");
	TCase *tests = tcase_create("tuner");
	tcase_add_loop_test(tests, only_large_collectives_between_hosts_get_all_channels, 2, 6);
	tcase_add_loop_test(tests, a_limit_of_one_channel_is_not_exceeded, 0, RY_ROWS(limits));
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
