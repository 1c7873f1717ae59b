/* Sizes, counts, times and switches, as people type them. */
#include <errno.h>

#include "base/parse.h"
#include "base/system.h"
#include "rigs/support/suite.h"

#define UNTOUCHED 12345

struct example {
	const char *text;
	uint64_t value;
	int err;
};

static void expect(const struct example *example, int err, uint64_t value)
{
	ck_assert_int_eq(err, example->err);
	ck_assert_uint_eq(value, err ? UNTOUCHED : example->value);
}

static const struct example sizes[] = {
	{ "0", 0, 0 },
	{ "65536", 65536, 0 },
	{ "64K", 65536, 0 },
	{ "64KiB", 65536, 0 },
	{ "64kb", 65536, 0 },
	{ "64 K", 65536, 0 },
	{ "64Ki", 65536, 0 },
	{ "0x10000", 65536, 0 },
	{ "0X1b", 27, 0 },
	{ "0x40K", 65536, 0 },
	{ " \t\"64K\" \r\n", 65536, 0 },
	{ "'8 bytes'", 8, 0 },
	{ "010", 10, 0 },
	{ "+8", 8, 0 },
	{ "1.5M", 1572864, 0 },
	{ ".5k", 512, 0 },
	{ "0.1K", 102, 0 },
	{ "4096.0", 4096, 0 },
	{ "1.50000000000000000000000001G", 1610612736, 0 },
	{ "2T", 2199023255552, 0 },
	{ "18446744073709551615", UINT64_MAX, 0 },
	{ "18446744073709551616", 0, -ERANGE },
	{ "0x10000000000000000", 0, -ERANGE },
	{ "16777216T", 0, -ERANGE },
	{ "", 0, -EINVAL },
	{ " \"\" ", 0, -EINVAL },
	{ "K", 0, -EINVAL },
	{ ".", 0, -EINVAL },
	{ "0x", 0, -EINVAL },
	{ "-1", 0, -EINVAL },
	{ "1.5", 0, -EINVAL },
	{ "1,5M", 0, -EINVAL },
	{ "6 4K", 0, -EINVAL },
	{ "64KK", 0, -EINVAL },
	{ "64Q", 0, -EINVAL },
	{ "1e3", 0, -EINVAL },
	{ "0x1.8K", 0, -EINVAL },
	{ "64K B", 0, -EINVAL },
	{ "64\xff", 0, -EINVAL },
};

START_TEST(sizes_are_read_as_people_write_them)
{
	uint64_t value = UNTOUCHED;
	int err = ry_parse_size(sizes[_i].text, &value);
	expect(&sizes[_i], err, value);
}

static const struct example counts[] = {
	{ "4", 4, 0 },	      { " '08'\r", 8, 0 },    { "0x10", 16, 0 },
	{ "4.0", 4, 0 },      { "4K", 0, -EINVAL },   { "4.5", 0, -EINVAL },
	{ "-4", 0, -EINVAL }, { "four", 0, -EINVAL }, { "99999999999999999999", 0, -ERANGE },
};

START_TEST(counts_are_whole_and_have_no_unit)
{
	uint64_t value = UNTOUCHED;
	int err = ry_parse_count(counts[_i].text, &value);
	expect(&counts[_i], err, value);
}

static const struct example durations[] = {
	{ "30", 30 * RY_SECOND, 0 },
	{ "0.25", 250 * RY_MS, 0 },
	{ "7ns", 7, 0 },
	{ "200us", 200000, 0 },
	{ "200 \u00b5s", 200000, 0 },
	{ "1.5 MS", 1500000, 0 },
	{ "30 seconds", 30 * RY_SECOND, 0 },
	{ "2m", 120 * RY_SECOND, 0 },
	{ "1h", 3600 * RY_SECOND, 0 },
	{ "s", 0, -EINVAL },
	{ "5K", 0, -EINVAL },
	{ "-1s", 0, -EINVAL },
	{ "18446744074", 0, -ERANGE },
};

START_TEST(durations_take_a_unit_or_the_callers)
{
	uint64_t value = UNTOUCHED;
	int err = ry_parse_duration(durations[_i].text, RY_SECOND, &value);
	expect(&durations[_i], err, value);
}

static const char *const opposites[][2] = {
	{ "no", "yes" }, { "FALSE", "TRUE" },	  { "Off", "On" },
	{ "0", "1" },	 { " \"n\"\r", " 'y' " },
};

START_TEST(switches_have_many_spellings)
{
	bool value = false;
	ck_assert_int_eq(ry_parse_bool(opposites[_i][1], &value), 0);
	ck_assert(value);
	ck_assert_int_eq(ry_parse_bool(opposites[_i][0], &value), 0);
	ck_assert(!value);
}

static const char *const not_switches[] = { "", "2", "ye", "yess", "yes t", "maybe" };

START_TEST(other_words_are_not_switches)
{
	bool value = true;
	ck_assert_int_eq(ry_parse_bool(not_switches[_i], &value), -EINVAL);
	ck_assert(value);
}

static const struct {
	uint64_t value;
	const char *as_size, *as_duration;
} printed[] = {
	{ 0, "0 B", "0 s" },
	{ 1000, "1000 B", "1 us" },
	{ 1572864, "1536 KiB", "1572864 ns" },
	{ 1 << 30, "1 GiB", "1073741824 ns" },
	{ 120 * RY_SECOND, "117187500 KiB", "2 min" },
	{ UINT64_MAX, "18446744073709551615 B", "18446744073709551615 ns" },
};

START_TEST(formatting_is_exact)
{
	struct ry_words size = ry_say_size(printed[_i].value),
			time = ry_say_duration(printed[_i].value);
	ck_assert_str_eq(size.text, printed[_i].as_size);
	ck_assert_str_eq(time.text, printed[_i].as_duration);
}

int main(void)
{
	Suite *suite = suite_create("parse");
	TCase *tests = tcase_create("parse");
	tcase_add_loop_test(tests, sizes_are_read_as_people_write_them, 0, RY_ROWS(sizes));
	tcase_add_loop_test(tests, counts_are_whole_and_have_no_unit, 0, RY_ROWS(counts));
	tcase_add_loop_test(tests, durations_take_a_unit_or_the_callers, 0, RY_ROWS(durations));
	tcase_add_loop_test(tests, switches_have_many_spellings, 0, RY_ROWS(opposites));
	tcase_add_loop_test(tests, other_words_are_not_switches, 0, RY_ROWS(not_switches));
	tcase_add_loop_test(tests, formatting_is_exact, 0, RY_ROWS(printed));
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
