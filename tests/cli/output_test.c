/* The JSON writer, the table and the median. */
#include <math.h>
#include <stdlib.h>

#include "cli/output.h"
#include "rigs/support/suite.h"

static FILE *stream;
static char *written;
static size_t written_bytes;

static void open_stream(void)
{
	stream = open_memstream(&written, &written_bytes);
	ck_assert_ptr_nonnull(stream);
}

static void expect_output(const char *expected)
{
	ck_assert_int_eq(fclose(stream), 0);
	ck_assert_str_eq(written, expected);
	free(written);
}

static const struct {
	const char *text, *json;
} strings[] = {
	{ NULL, "null" },
	{ "", "\"\"" },
	{ "a\"b\\c", "\"a\\\"b\\\\c\"" },
	{ "\n\033\xc2\x9b", "\"\\n\\u001B\\u009B\"" },
	{ "\xc2\xb5\xe2\x82\xac", "\"\\u00B5\\u20AC\"" },
	{ "\xf0\x9f\x9a\x82", "\"\\uD83D\\uDE82\"" },
	{ "\x80\xff", "\"\\uFFFD\\uFFFD\"" },
	{ "\xe2\x82", "\"\\uFFFD\\uFFFD\"" },			    /* cut short */
	{ "\xc2\"", "\"\\uFFFD\\\"\"" },			    /* must not swallow the quote */
	{ "\xc0\xa2", "\"\\uFFFD\\uFFFD\"" },			    /* a quote, overlong */
	{ "\xed\xa0\x80", "\"\\uFFFD\\uFFFD\\uFFFD\"" },	    /* a surrogate */
	{ "\xf4\x90\x80\x80", "\"\\uFFFD\\uFFFD\\uFFFD\\uFFFD\"" }, /* past U+10FFFF */
};

START_TEST(any_bytes_make_a_valid_json_string)
{
	open_stream();
	ry_json_finish(ry_json_text(strings[_i].text), stream);
	char line[100];
	(void)snprintf(line, sizeof(line), "%s\n", strings[_i].json);
	expect_output(line);
}
END_TEST

START_TEST(json_nests_and_has_no_infinity)
{
	open_stream();
	json_t *some = json_pack("[Ioo]", (json_int_t)INT64_MIN, ry_json_number(0.25),
				 ry_json_number(INFINITY));
	ry_json_finish(RY_JSON_OBJECT({ "none", json_array() }, { "some", some },
				      { "absent", NULL }, { "\"", json_true() }),
		       stream);
	expect_output("{\n  \"none\": [],\n  \"some\": [\n    -9223372036854775808,\n    0.25,\n"
		      "    null\n  ],\n  \"\\\"\": true\n}\n");
}
END_TEST

START_TEST(json_numbers_stay_exact)
{
	open_stream();
	ry_json_finish(ry_json_count((UINT64_C(1) << 53) + 1), stream);
	ry_json_finish(ry_json_count(UINT64_MAX), stream);
	ry_json_finish(ry_json_number(750000), stream);
	ry_json_finish(ry_json_number(0.1), stream);
	ry_json_finish(ry_json_number(1234.56789012), stream);
	expect_output("9007199254740993\n9223372036854775807\n750000\n0.1\n1234.56789\n");
}
END_TEST

START_TEST(width_counts_columns_and_not_characters)
{
	char wide[] = "\xe7\xbd\x91\xe5\x8d\xa1", combining[] = "e\xcc\x81";
	ck_assert_int_eq(ry_fit_width(combining, 80), 1);
	ck_assert_int_eq(ry_fit_width(wide, 80), 4);
	struct ry_cli_table table = { .alignment = "ll" };
	RY_TABLE_CELLS(&table, wide, "a");
	RY_TABLE_CELLS(&table, combining, "b", "past the row's end");
	open_stream();
	ry_table_finish(&table, stream);
	expect_output("\xe7\xbd\x91\xe5\x8d\xa1  a\ne\xcc\x81     b\n");
	ck_assert_int_eq(ry_fit_width(wide, 3), 2);
	ck_assert_str_eq(wide, "\xe7\xbd\x91");
}
END_TEST

START_TEST(table_columns_line_up)
{
	static const char *const cells[] = { "name", "\xc2\xb5s", "note", "a\tb", "1234", "" };
	struct ry_cli_table table = { .alignment = "lrl" };
	for (size_t i = 0; i < sizeof(cells) / sizeof(*cells); i++)
		RY_TABLE_CELLS(&table, cells[i]);
	open_stream();
	ry_table_finish(&table, stream);
	expect_output("name    \xc2\xb5s  note\n"
		      "a?b   1234\n");
}
END_TEST

static const struct {
	double value;
	const char *text;
} numbers[] = {
	{ 0, "0\n" },	       { 0.001234, "0.00123\n" }, { 1, "1.00\n" }, { 9.999, "10.0\n" },
	{ -12.34, "-12.3\n" }, { 123456.7, "123457\n" },  { NAN, "-\n" },
};

START_TEST(table_numbers_have_three_digits)
{
	struct ry_cli_table table = { .alignment = "r" };
	RY_TABLE_CELLS(&table, ry_say_number(numbers[_i].value).text);
	open_stream();
	ry_table_finish(&table, stream);
	expect_output(numbers[_i].text);
}
END_TEST

START_TEST(median_ignores_outliers)
{
	ck_assert_double_eq(ry_median((double[]){ 900, 0.25, 0.5 }, 3), 0.5);
	ck_assert_double_eq(ry_median((double[]){ 3, 900, 1, 2 }, 4), 2.5);
	ck_assert_double_nan(ry_median(NULL, 0));
	ck_assert_double_eq(ry_percentile((double[]){ 3, 900, 1, 2 }, 4, 0.75), 900);
	ck_assert_double_eq(ry_percentile((double[]){ 3, 900, 1 }, 3, 1.0 / 3), 3);
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("output");
	tcase_add_loop_test(tests, any_bytes_make_a_valid_json_string, 0,
			    sizeof(strings) / sizeof(*strings));
	tcase_add_test(tests, json_nests_and_has_no_infinity);
	tcase_add_test(tests, json_numbers_stay_exact);
	tcase_add_test(tests, width_counts_columns_and_not_characters);
	tcase_add_test(tests, table_columns_line_up);
	tcase_add_loop_test(tests, table_numbers_have_three_digits, 0,
			    sizeof(numbers) / sizeof(*numbers));
	tcase_add_test(tests, median_ignores_outliers);
	Suite *suite = suite_create("output");
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
