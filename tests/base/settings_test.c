/* The RAILYARD_* variables and their aliases: values, errors and descriptions. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/settings.h"
#include "base/text.h"
#include "rigs/support/suite.h"

#define AT(field) offsetof(struct ry_settings, field)

static struct ry_settings settings;
static char last_warning[1024];
static int warnings;

__attribute__((format(printf, 5, 6))) static void
record(int level, unsigned long subsystems, const char *file, int line, const char *format, ...)
{
	(void)subsystems, (void)file, (void)line;
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(last_warning, sizeof(last_warning), format, arguments);
	va_end(arguments);
	warnings += level == RY_LOG_WARN;
}

static void start_recording(void)
{
	warnings = 0;
	ry_log_use(record);
}

static int read_entry(char *entry)
{
	return ry_settings_read(&settings, (char *[]){ "HOME=/", entry, NULL });
}

static uint64_t field_at(size_t offset)
{
	uint64_t value;
	memcpy(&value, (char *)&settings + offset, sizeof(value));
	return value;
}

static void expect_warning(const char *part)
{
	ck_assert_int_eq(warnings, 1);
	ck_assert_msg(strstr(last_warning, part), "'%s' lacks '%s'", last_warning, part);
}

static void expect_defaults(void)
{
	struct ry_settings defaults;
	ry_settings_default(&defaults);
	ck_assert_mem_eq(&settings, &defaults, sizeof(defaults));
}

START_TEST(defaults_hold_without_an_environment)
{
	ck_assert_int_eq(ry_settings_read(&settings, NULL), 0);
	ck_assert_uint_eq(settings.spin, 25);
	ck_assert_uint_eq(settings.peer_timeout, 30);
	ck_assert_uint_eq(settings.eager & settings.chunk & settings.lanes & settings.workers &
				  settings.bulk & settings.batch,
			  RY_AUTO);
}

static const struct {
	char *entry;
	size_t offset;
	uint64_t value;
} accepted[] = {
	{ "RAILYARD_EAGER=0", AT(eager), 0 },
	{ "RAILYARD_EAGER=off", AT(eager), 0 },
	{ "RAILYARD_EAGER= \"256 KiB\"\r", AT(eager), 262144 },
	{ "RAILYARD_EAGER=", AT(eager), RY_AUTO },
	{ "RAILYARD_CHUNK=0x1000", AT(chunk), 4096 },
	{ "RAILYARD_CHUNK=64M", AT(chunk), 67108864 },
	{ "RAILYARD_LANES=1", AT(lanes), 1 },
	{ "RAILYARD_LANES=16", AT(lanes), 16 },
	{ "RAILYARD_LANES=AUTO", AT(lanes), RY_AUTO },
	{ "RAILYARD_WORKERS=none", AT(workers), 0 },
	{ "RAILYARD_WORKERS=64", AT(workers), 64 },
	{ "RAILYARD_SPIN=50", AT(spin), 50 },
	{ "RAILYARD_SPIN=1ms", AT(spin), 1000 },
	{ "RAILYARD_SPIN= ", AT(spin), 25 },
	{ "RAILYARD_SPIN=auto", AT(spin), 25 },
	{ "RAILYARD_BULK=immediate", AT(bulk), RY_BULK_IMMEDIATE },
	{ "RAILYARD_BULK='Notice'", AT(bulk), RY_BULK_NOTICE },
	{ "RAILYARD_BATCH=TRUE", AT(batch), 1 },
	{ "RAILYARD_BATCH=yes", AT(batch), 1 },
	{ "RAILYARD_BATCH=0", AT(batch), 0 },
	{ "RAILYARD_PEER_TIMEOUT=5", AT(peer_timeout), 5 },
	{ "RAILYARD_PEER_TIMEOUT=2m", AT(peer_timeout), 120 },
	{ "RAILYARD_PEER_TIMEOUT=500ms", AT(peer_timeout), 1 },
	{ "RAILYARD_PEER_TIMEOUT=never", AT(peer_timeout), 0 },
	{ "RAILYARD_PEER_TIMEOUT=0", AT(peer_timeout), 0 },
	{ "RAILYARD_PEER_TIMEOUT=default", AT(peer_timeout), 30 },
	{ "RAILYARD_REQUIRE=gpudirect", AT(require), RY_REQUIRE_GPUDIRECT },
	{ "RAILYARD_REQUIRE=\"GPUDirect, gpudirect,\"", AT(require), RY_REQUIRE_GPUDIRECT },
	{ "RAILYARD_REQUIRE=none", AT(require), 0 },
	{ "RAILYARD_REQUIRE=off", AT(require), 0 },
	{ "RAILYARD_TRACE_DIR=none", AT(trace_dir), 0 },
	{ "OFI_NCCL_EAGER_MAX_SIZE=-1", AT(eager), 0 },
	{ "OFI_NCCL_EAGER_MAX_SIZE=1048576", AT(eager), 262144 },
	{ "OFI_NCCL_EAGER_MAX_SIZE=lots", AT(eager), RY_AUTO },
	{ "OFI_NCCL_MIN_STRIPE_SIZE=131072", AT(chunk), 131072 },
	{ "OFI_NCCL_NIC_DUP_CONNS=0", AT(lanes), RY_AUTO },
	{ "OFI_NCCL_DISABLE_DMABUF=1", AT(dmabuf), 0 },
	{ "OFI_NCCL_DISABLE_DMABUF=false", AT(dmabuf), 1 },
};

START_TEST(a_good_value_reaches_its_field_in_silence)
{
	ck_assert_int_eq(read_entry(accepted[_i].entry), 0);
	ck_assert_uint_eq(field_at(accepted[_i].offset), accepted[_i].value);
	ck_assert_int_eq(warnings, 0);
}

START_TEST(a_timeout_is_the_users_even_if_it_equals_the_default)
{
	ck_assert(!read_entry("RAILYARD_PEER_TIMEOUT=30") && settings.peer_timeout_is_set);
	ck_assert(!read_entry("RAILYARD_PEER_TIMEOUT=auto") && !settings.peer_timeout_is_set);
	ck_assert(!read_entry("RAILYARD_LANES=1") && !settings.peer_timeout_is_set);
}

struct complaint {
	char *entry;
	const char *warning;
};

static const struct complaint refused[] = {
	{ "RAILYARD_EAGER=262145",
	  "RAILYARD_EAGER cannot be '262145': it accepts auto or a size from 0 to 256 KiB." },
	{ "RAILYARD_EAGER=18446744073709551615", "256 KiB" },
	{ "RAILYARD_EAGER=on", "'on'" },
	{ "RAILYARD_EAGER=%s\033[2J\n", "'%s?[2J?'" },
	{ "RAILYARD_CHUNK=4095", "from 4 KiB to 64 MiB" },
	{ "RAILYARD_LANES=0", "a whole number from 1 to 16" },
	{ "RAILYARD_LANES=17", "'17'" },
	{ "RAILYARD_WORKERS=-1", "auto, none or a whole number from 0 to 64" },
	{ "RAILYARD_SPIN=2s", "from 0 to 1 s (microseconds if it has no unit)" },
	{ "RAILYARD_BULK=1", "auto, immediate or notice" },
	{ "RAILYARD_BATCH=2", "auto, no or yes" },
	{ "RAILYARD_PEER_TIMEOUT=soon", "never or a time" },
	{ "RAILYARD_REQUIRE=gpudirect,magic", "joined by commas: gpudirect" },
	{ "RAILYARD_REQUIRE=1", "'1'" },
	{ "RAILYARD_REQUIRE=provider=eaf", "provider=NAME (efa, cxi" },
	{ "RAILYARD_REQUIRE=efa,cxi", "'efa,cxi'" },
	{ "RAILYARD_REQUIRE=rails", "rails=N (1 to 64)" },
	{ "RAILYARD_REQUIRE=rails=0", "'rails=0'" },
	{ "RAILYARD_REQUIRE=rails=257", "'rails=257'" },
	{ "RAILYARD_REQUIRE=rails>2", "'rails>2'" },
	{ "RAILYARD_REQUIRE==", "'='" },
};

START_TEST(a_bad_value_is_an_error_that_says_what_is_accepted)
{
	ck_assert_int_eq(read_entry(refused[_i].entry), -EINVAL);
	expect_warning(refused[_i].warning);
	expect_defaults();
}

static const struct complaint misspelt[] = {
	{ "RAILYARD_EAGRE=1K", "RAILYARD_EAGRE is not a setting" },
	{ "RAILYARD_EAGER_MAX_SIZE=1K", "mean RAILYARD_EAGER?" },
	{ "RAILYARD_LANE=2", "mean RAILYARD_LANES?" },
	{ "RAILYARD_TIMEOUT=5", "mean RAILYARD_PEER_TIMEOUT?" },
	{ "RAILYARD_NUM_WORKERS=2", "mean RAILYARD_WORKERS?" },
	{ "railyard_spin=5", "mean RAILYARD_SPIN?" },
	{ "RAILYARD_BULK =notice", "mean RAILYARD_BULK?" },
	{ "RAILYARD_CHUNKS", "mean RAILYARD_CHUNK?" },
};

START_TEST(an_unknown_name_draws_the_nearest_real_one)
{
	ck_assert_int_eq(read_entry(misspelt[_i].entry), 0);
	expect_warning(misspelt[_i].warning);
	expect_defaults();
}

static const char *const requirements[][2] = {
	{ "rails=4,provider=EFA,gpudirect", "gpudirect,provider=efa,rails=4" },
	{ "'cxi, rails >= 64'", "provider=cxi,rails=64" },
	{ "provider: verbs;ofi_rxm", "provider=verbs" },
	{ "net tcp", "provider=tcp" },
};

START_TEST(requirements_are_read_as_people_write_them)
{
	uint64_t value;
	ck_assert(ry_requirements_parse(requirements[_i][0], &value));
	struct ry_words words = ry_say_requirements(value);
	ck_assert_str_eq(words.text, requirements[_i][1]);
	ck_assert_int_eq(ry_requirements_allow(value, "verbs;ofi_rxm"), _i == 2);
	ck_assert_int_eq(ry_requirements_allow(value, "net"), _i == 3);
	ck_assert(!ry_requirements_allow(value, "new"));
}
END_TEST

START_TEST(every_provider_that_the_help_lists_can_be_required)
{
	char help[] = RY_REQUIREMENTS_ACCEPTED, *names = strrchr(help, '(') + 1;
	for (char *name = strtok(names, ", )"); name; name = strtok(NULL, ", )")) {
		uint64_t value;
		ck_assert(ry_requirements_parse(name, &value));
		ck_assert_pstr_eq(ry_required_provider(value), name);
	}
}
END_TEST

START_TEST(text_loses_only_what_surrounds_it)
{
	char text[32], *environment[] = { "RAILYARD_TRACE_DIR= \"/My Traces\"\r", NULL };
	ck_assert(ry_setting_text("RAILYARD_TRACE_DIR", environment, text, sizeof(text)));
	ck_assert_str_eq(text, "/My Traces");
	ck_assert(!ry_setting_text("RAILYARD_RAILS", environment, text, sizeof(text)));
}
END_TEST

START_TEST(a_setting_beats_its_alias_which_then_counts_as_ignored)
{
	char *environment[] = { "OFI_NCCL_EAGER_MAX_SIZE=1", "RAILYARD_EAGER=2", NULL };
	ck_assert_int_eq(ry_settings_read(&settings, environment), 0);
	ck_assert_uint_eq(settings.eager, 2);
	ry_aliases_log(environment);
	expect_warning("aws-ofi-nccl: OFI_NCCL_EAGER_MAX_SIZE.");
}
END_TEST

START_TEST(a_list_that_is_too_long_ends_in_dots)
{
	char list[20] = "";
	for (int i = 0; i < 9; i++)
		ry_text_add(list, sizeof(list), ", ", "eth%d", i);
	ck_assert_str_eq(list, "eth0, eth1, ...");
}
END_TEST

START_TEST(any_number_of_held_warnings_become_one_that_keeps_the_last)
{
	struct ry_held_warnings held;
	ry_log_hold(&held);
	for (int i = 0; i < 40; i++)
		RY_WARN("NIC %d fails%*s", i, _i * 300, "");
	ck_assert_int_eq(warnings, 0);
	ry_log_release("The end.");
	expect_warning("NIC 39 fails");
	expect_warning(". The end.");
}
END_TEST

START_TEST(what_kubernetes_injects_is_ignored)
{
	char *environment[] = {
		"RAILYARD_SERVICE_HOST=10.0.0.1",   "RAILYARD_SERVICE_PORT_HTTP=80",
		"RAILYARD_PORT=tcp://10.0.0.1:80",  "RAILYARD_PORT_80_TCP_PROTO=tcp",
		"RAILYARD_METRICS_SERVICE_PORT=80", NULL
	};
	ck_assert_int_eq(ry_settings_read(&settings, environment), 0);
	ck_assert_int_eq(warnings, 0);
}

START_TEST(every_mistake_is_reported_at_once)
{
	char *environment[] = { "RAILYARD_EAGER=x", "RAILYARD_BULK=x", "RAILYARD_X=1",
				"RAILYARD_LANES=3", NULL };
	ck_assert_int_eq(ry_settings_read(&settings, environment), -EINVAL);
	ck_assert_int_eq(warnings, 3);
	ck_assert_uint_eq(settings.lanes, 3);
}

START_TEST(a_huge_value_leaves_room_for_the_advice)
{
	static char entry[8192];
	(void)snprintf(entry, sizeof(entry), "RAILYARD_LANES=%08000d", 99);
	ck_assert_int_eq(read_entry(entry), -EINVAL);
	expect_warning("from 1 to 16");
}

START_TEST(every_printed_value_reads_back)
{
	for (const struct ry_setting *setting = ry_settings_table; setting->name; setting++) {
		const uint64_t values[] = { setting->fallback, setting->least, setting->most };
		for (int i = 0; i < RY_ROWS(values); i++) {
			struct ry_words words = ry_phrase("%s=%s", setting->name,
							  ry_say_value(setting, values[i]).text);
			ck_assert_msg(read_entry(words.text) == 0, "%s", last_warning);
			ck_assert_uint_eq(field_at(setting->offset), values[i]);
		}
	}
}

int main(void)
{
	Suite *suite = suite_create("settings");
	TCase *tests = tcase_create("settings");
	tcase_add_checked_fixture(tests, start_recording, NULL);
	tcase_add_test(tests, defaults_hold_without_an_environment);
	tcase_add_loop_test(tests, a_good_value_reaches_its_field_in_silence, 0, RY_ROWS(accepted));
	tcase_add_loop_test(tests, a_bad_value_is_an_error_that_says_what_is_accepted, 0,
			    RY_ROWS(refused));
	tcase_add_loop_test(tests, an_unknown_name_draws_the_nearest_real_one, 0,
			    RY_ROWS(misspelt));
	tcase_add_loop_test(tests, requirements_are_read_as_people_write_them, 0,
			    RY_ROWS(requirements));
	tcase_add_test(tests, a_timeout_is_the_users_even_if_it_equals_the_default);
	tcase_add_test(tests, every_provider_that_the_help_lists_can_be_required);
	tcase_add_test(tests, text_loses_only_what_surrounds_it);
	tcase_add_test(tests, a_setting_beats_its_alias_which_then_counts_as_ignored);
	tcase_add_test(tests, a_list_that_is_too_long_ends_in_dots);
	tcase_add_loop_test(tests, any_number_of_held_warnings_become_one_that_keeps_the_last, 0,
			    4);
	tcase_add_test(tests, what_kubernetes_injects_is_ignored);
	tcase_add_test(tests, every_mistake_is_reported_at_once);
	tcase_add_test(tests, a_huge_value_leaves_room_for_the_advice);
	tcase_add_test(tests, every_printed_value_reads_back);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
