/* The tables of `bench nccl`. */
#include <stdlib.h>

#include "cli/collective/comparison.h"
#include "rigs/support/suite.h"

static struct ry_comparison comparison;
static char *text;
static size_t length;

/* Three runs of a 1 GB all-reduce between two ranks, over two networks. */
static void start(void)
{
	static char words[][16] = { "nccl", "--patterns", "all-reduce", "--sizes", "1000000000" };
	char *argv[] = { words[0], words[1], words[2], words[3], words[4], NULL };
	static const double seconds[2][3] = { { 9, 0.25, 0.125 }, { 0.5, 1, 0.75 } };
	memset(&comparison, 0, sizeof(comparison));
	ry_comparison_read_options(&comparison, 5, argv);
	comparison.contender_count = 2;
	comparison.runs = 3;
	for (int i = 0; i < 2; i++)
		for (int run = 0; run < 3; run++)
			comparison.contenders[i].samples[run][0] =
				(struct ry_sample){ seconds[i][run], 3 };
}

static void capture(void (*print)(const struct ry_comparison *))
{
	FILE *real_stdout = stdout;
	stdout = open_memstream(&text, &length);
	print(&comparison);
	ck_assert_int_eq(fclose(stdout), 0);
	stdout = real_stdout;
}

#define SHOWS(part) ck_assert_msg(strstr(text, part), "no '%s' in:\n%s", part, text)

START_TEST(tables_show_medians_and_their_ratio)
{
	start();
	capture(ry_comparison_print_tables);
	SHOWS(" 250000.0  750000.0 (3.00x)\n");
	SHOWS(" 4.00    1.33\n");
	SHOWS(" 1.50    1.50\n");
	free(text);
}
END_TEST

START_TEST(a_failure_voids_that_networks_figures_alone)
{
	start();
	memcpy(comparison.contenders[0].error, "hung", sizeof("hung"));
	capture(ry_comparison_print_json);
	SHOWS("\"error\": \"hung\"");
	SHOWS("\"time_us\": 750000,");
	SHOWS("\"time_ratio\": null");
	ck_assert_ptr_null(strstr(text, "250000"));
	free(text);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("comparison report");
	TCase *tests = tcase_create("report");
	tcase_add_test(tests, tables_show_medians_and_their_ratio);
	tcase_add_test(tests, a_failure_voids_that_networks_figures_alone);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
