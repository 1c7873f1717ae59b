/* The JSON writer, the table and the median. */
#include <math.h>
#include <stdlib.h>

#include "cli/json.h"
#include "cli/median.h"
#include "cli/table.h"
#include "support/suite.h"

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
	{ "\n\033\177", "\"\\u000a\\u001b\\u007f\"" },
	{ "\xc2\xb5\xe2\x82\xac", "\"\\u00b5\\u20ac\"" },
	{ "\xf0\x9f\x9a\x82", "\"\\ud83d\\ude82\"" },
	{ "\x80\xff", "\"\\ufffd\\ufffd\"" },
	{ "\xe2\x82", "\"\\ufffd\\ufffd\"" },			    /* cut short */
	{ "\xc2\"", "\"\\ufffd\\\"\"" },			    /* must not swallow the quote */
	{ "\xc0\xa2", "\"\\ufffd\\ufffd\"" },			    /* a quote, overlong */
	{ "\xed\xa0\x80", "\"\\ufffd\\ufffd\\ufffd\"" },	    /* a surrogate */
	{ "\xf4\x90\x80\x80", "\"\\ufffd\\ufffd\\ufffd\\ufffd\"" }, /* past U+10FFFF */
};

START_TEST(any_bytes_make_a_valid_json_string)
{
	open_stream();
	ry_json_string(&(struct ry_json){ .stream = stream }, NULL, strings[_i].text);
	expect_output(strings[_i].json);
}
END_TEST

START_TEST(json_nests_and_has_no_infinity)
{
	open_stream();
	struct ry_json json = { .stream = stream };
	ry_json_begin_object(&json, NULL);
	ry_json_begin_array(&json, "none");
	ry_json_end_array(&json);
	ry_json_begin_array(&json, "some");
	ry_json_integer(&json, NULL, INT64_MIN);
	ry_json_number(&json, NULL, 0.25);
	ry_json_number(&json, NULL, INFINITY);
	ry_json_end_array(&json);
	ry_json_bool(&json, "\"", true);
	ry_json_end_object(&json);
	expect_output("{\n  \"none\": [],\n  \"some\": [\n    -9223372036854775808,\n    0.25,\n"
		      "    null\n  ],\n  \"\\\"\": true\n}\n");
}
END_TEST

START_TEST(table_columns_line_up)
{
	static const char *const cells[] = { "name", "\xc2\xb5s", "note", "a\tb", "1234", "" };
	struct ry_table table = { .alignment = "lrl" };
	for (size_t i = 0; i < sizeof(cells) / sizeof(*cells); i++)
		ry_table_cell(&table, "%s", cells[i]);
	open_stream();
	ck_assert_int_eq(ry_table_finish(&table, stream), 0);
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
	struct ry_table table = { .alignment = "r" };
	ry_table_number(&table, numbers[_i].value);
	open_stream();
	ck_assert_int_eq(ry_table_finish(&table, stream), 0);
	expect_output(numbers[_i].text);
}
END_TEST

START_TEST(median_ignores_outliers)
{
	ck_assert_double_eq(ry_median((double[]){ 900, 0.25, 0.5 }, 3), 0.5);
	ck_assert_double_eq(ry_median((double[]){ 3, 900, 1, 2 }, 4), 2.5);
	ck_assert_double_nan(ry_median(NULL, 0));
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("output");
	tcase_add_loop_test(tests, any_bytes_make_a_valid_json_string, 0,
			    sizeof(strings) / sizeof(*strings));
	tcase_add_test(tests, json_nests_and_has_no_infinity);
	tcase_add_test(tests, table_columns_line_up);
	tcase_add_loop_test(tests, table_numbers_have_three_digits, 0,
			    sizeof(numbers) / sizeof(*numbers));
	tcase_add_test(tests, median_ignores_outliers);
	Suite *suite = suite_create("output");
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
