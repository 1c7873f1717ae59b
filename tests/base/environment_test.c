/* Our values in the environment, beside the user's, a parent's and other threads'. */
#include "base/environment.h"
#include "rigs/plugin/resources.h"
#include "rigs/support/suite.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void supply(const char *name, const char *value)
{
	ck_assert_int_eq(ry_environment_default(name, value), 0);
	ck_assert_pstr_eq(getenv(name), value);
	ck_assert_ptr_null(ry_environment_user_value(name));
}

START_TEST(our_own_value_can_be_replaced_and_withdrawn)
{
	ck_assert(!clearenv());
	supply("AB", "long name");
	supply("A", "1");
	supply("A", "2");
	supply("A", NULL);
	supply("A", NULL);
	ck_assert_pstr_eq(getenv("AB"), "long name");
	supply("AB", NULL);
	ck_assert_ptr_null(environ[0]);
}
END_TEST

static const char *const users_values[] = { "theirs", "", "ours" };

START_TEST(the_users_value_wins_whenever_it_was_set)
{
	supply("LATE", "ours");
	ck_assert(!setenv("LATE", users_values[_i], 1) && !setenv("EARLY", users_values[_i], 1));
	for (const char *const *name = (const char *const[]){ "EARLY", "LATE", NULL }; *name;
	     name++) {
		supply("OTHER", "ours");
		ck_assert_int_eq(ry_environment_default(*name, "ours"), -EEXIST);
		ck_assert_int_eq(ry_environment_default(*name, NULL), -EEXIST);
		ck_assert_int_eq(ry_environment_withdraw_all(NULL), 0);
		ck_assert_ptr_null(getenv("OTHER"));
		ck_assert_pstr_eq(ry_environment_user_value(*name), users_values[_i]);
	}
}
END_TEST

START_TEST(a_bad_name_is_refused)
{
	ck_assert_int_eq(ry_environment_default("", "1"), -EINVAL);
	ck_assert_int_eq(ry_environment_default("A=B", "1"), -EINVAL);
}
END_TEST

START_TEST(what_a_reader_holds_stays_as_it_was)
{
	ck_assert(!clearenv());
	supply("A", "1");
	char **held = environ;
	supply("A", "2");
	ck_assert_int_eq(ry_environment_withdraw_all(NULL), 0);
	ck_assert_pstr_eq(held[1], "A=1");
}
END_TEST

START_TEST(starting_again_takes_no_more_memory)
{
	char **arrays[2];
	for (int round = 0; round < 2; round++) {
		supply("A", "1");
		supply("B", "2");
		supply("A", "3");
		arrays[round] = environ;
		ck_assert_int_eq(ry_environment_withdraw_all(NULL), 0);
	}
	ck_assert_ptr_eq(arrays[0], arrays[1]);
}
END_TEST

START_TEST(an_array_that_libc_has_edited_is_not_used_again)
{
	ck_assert(!clearenv());
	supply("A", "1");
	ck_assert(!unsetenv("A"));
	supply("A", "1");
}
END_TEST

static atomic_bool finished;
static atomic_long reads, misreads;

static void *keep_reading(void *unused)
{
	for (; !finished; reads++) {
		const char *steady = getenv("STEADY"), *changing = getenv("CHANGING");
		/* ThreadSanitizer cannot see into getenv(), whose loads depend on this one. */
		(void)__atomic_load_n(&environ, __ATOMIC_ACQUIRE);
		misreads += !steady || strcmp(steady, "yes") != 0;
		misreads += !changing ||
			    (strcmp(changing, "odd") != 0 && strcmp(changing, "even") != 0);
	}
	return unused;
}

START_TEST(a_racing_getenv_never_misses_a_variable)
{
	pthread_t reader;
	ck_assert(!setenv("STEADY", "yes", 1));
	supply("CHANGING", "even");
	ck_assert(!pthread_create(&reader, NULL, keep_reading, NULL));
	for (unsigned i = 0; i < 2000 || reads < 2000; i++) {
		char name[32];
		(void)snprintf(name, sizeof(name), "NAME_%u", i % 100);
		ck_assert(!ry_environment_default(name, i / 100 % 2 ? NULL : "1"));
		ck_assert(!ry_environment_default("CHANGING", i % 2 ? "odd" : "even"));
	}
	finished = true;
	ck_assert(!pthread_join(reader, NULL));
	ck_assert_int_eq(misreads, 0);
}
END_TEST

#define EDITED 400

/* Changes each variable once, so that no later edit can hide a lost one. */
static void *edit_each(void *unused)
{
	for (int i = 0; i < EDITED; i++) {
		char name[32];
		(void)snprintf(name, sizeof(name), "EDITED_%d", i);
		(void)setenv(name, "new", 1);
		usleep(50);
	}
	finished = true;
	return unused;
}

START_TEST(a_racing_setenv_is_never_lost)
{
	RY_SKIP_UNLESS(!RY_SANITIZED, "ThreadSanitizer cannot see libc's lock on the environment");
	char name[32];
	pthread_t writer;
	for (int i = 0; i < EDITED; i++) {
		(void)snprintf(name, sizeof(name), "EDITED_%d", i);
		ck_assert(!setenv(name, "old", 1));
	}
	ck_assert(!pthread_create(&writer, NULL, edit_each, NULL));
	int error = 0;
	for (unsigned i = 0; !finished; i++)
		error |= ry_environment_default("CHANGING", i % 2 ? "odd" : "even");
	ck_assert(!pthread_join(writer, NULL) && !error);
	for (int i = 0; i < EDITED; i++) {
		(void)snprintf(name, sizeof(name), "EDITED_%d", i);
		ck_assert_pstr_eq(getenv(name), "new");
	}
}
END_TEST

static char **libcs_array;

int __real_unsetenv(const char *name);
int __wrap_unsetenv(const char *name);

/* Stands for other threads: two edits end after our swap, and a third reallocates libc's array. */
int __wrap_unsetenv(const char *name)
{
	const char *a = getenv("A");
	if (libcs_array && !strcmp(libcs_array[0], "A=old")) {
		libcs_array[0] = "A=new";
		libcs_array[1] = "B=new";
	} else if (libcs_array && a && !strcmp(a, "new")) {
		libcs_array = NULL;
		ck_assert(!setenv("ADDED", "1", 1));
	}
	return __real_unsetenv(name);
}

START_TEST(racing_edits_outlive_the_array_that_they_were_made_in)
{
	ck_assert(!clearenv() && !setenv("A", "old", 1) && !setenv("B", "old", 1));
	libcs_array = environ;
	ck_assert_int_eq(ry_environment_default("OURS", "1"), 0);
	ck_assert_pstr_eq(getenv("ADDED"), "1");
	ck_assert_pstr_eq(getenv("A"), "new");
	ck_assert_pstr_eq(getenv("B"), "new");
}
END_TEST

/* After exec, the same texts stand at other addresses. */
static void become_a_child(void)
{
	static char *copy[16], texts[16][64];
	for (int i = 0; environ[i]; i++) {
		(void)snprintf(texts[i], sizeof(texts[i]), "%s", environ[i]);
		copy[i] = texts[i];
	}
	environ = copy;
}

START_TEST(our_values_are_told_from_the_users_even_in_a_child)
{
	ck_assert(!clearenv() && !setenv("NARROWED", "wide|r", 1));
	supply("OURS", "a|b");
	supply("CHANGED", "10");
	ck_assert_int_eq(ry_environment_override("NARROWED", "narrow"), 0);
	ck_assert(!setenv("CHANGED", "1", 1));
	if (_i)
		become_a_child();
	ck_assert_pstr_eq(getenv("NARROWED"), "narrow");
	ck_assert_pstr_eq(ry_environment_user_value("NARROWED"), "wide|r");
	ck_assert_pstr_eq(ry_environment_user_value("CHANGED"), "1");
	ck_assert_ptr_null(ry_environment_user_value("OURS"));
	ck_assert_int_eq(ry_environment_withdraw_all(NULL), 0);
	ck_assert_pstr_eq(environ[0], "NARROWED=wide|r");
	ck_assert_pstr_eq(environ[1], "CHANGED=1");
	ck_assert_ptr_null(environ[2]);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("environment");
	TCase *tests = tcase_create("environment");
	tcase_add_test(tests, our_own_value_can_be_replaced_and_withdrawn);
	tcase_add_loop_test(tests, the_users_value_wins_whenever_it_was_set, 0,
			    RY_ROWS(users_values));
	tcase_add_test(tests, a_bad_name_is_refused);
	tcase_add_test(tests, what_a_reader_holds_stays_as_it_was);
	tcase_add_test(tests, starting_again_takes_no_more_memory);
	tcase_add_test(tests, an_array_that_libc_has_edited_is_not_used_again);
	tcase_add_test(tests, a_racing_getenv_never_misses_a_variable);
	tcase_add_test(tests, a_racing_setenv_is_never_lost);
	tcase_add_test(tests, racing_edits_outlive_the_array_that_they_were_made_in);
	tcase_add_loop_test(tests, our_values_are_told_from_the_users_even_in_a_child, 0, 2);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
