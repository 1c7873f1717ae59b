/* suite.h: running Check suites, and skipping, in the words that scripts/test counts. */
#pragma once

#include <check.h>

/* The end of a loop test over a table. */
#define RY_ROWS(table) ((int)(sizeof(table) / sizeof(*(table))))

/* Runs and frees the suite; returns main's exit status. CK_RUN_CASE picks one test case. */
int ry_run_suite(Suite *suite);

/* For a program that cannot run at all: `return ry_skip_program("no GPU");` in main. */
int ry_skip_program(const char *why);

/* For one test, in its own body: ends it here, counted as skipped. */
#define RY_SKIP_UNLESS(condition, why) \
	do { \
		if (!(condition)) { \
			ry_report_skip(why); \
			return; \
		} \
	} while (0)

void ry_report_skip(const char *why);
