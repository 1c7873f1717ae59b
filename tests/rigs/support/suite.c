/* Runs a Check suite, and reports skips. */
#include "rigs/support/suite.h"

#include <stdio.h>
#include <stdlib.h>

#define AUTOMAKE_SKIP_STATUS 77

int ry_run_suite(Suite *suite)
{
	SRunner *runner = srunner_create(suite);
	srunner_run_all(runner, CK_ENV);
	int ran = srunner_ntests_run(runner);
	int failed = srunner_ntests_failed(runner);
	srunner_free(runner);
	if (!ran)
		(void)puts("No test ran: check CK_RUN_CASE and CK_RUN_SUITE.");
	return ran && !failed ? EXIT_SUCCESS : EXIT_FAILURE;
}

int ry_skip_program(const char *why)
{
	(void)printf("Skipped: %s\n", why);
	return AUTOMAKE_SKIP_STATUS;
}

void ry_report_skip(const char *why)
{
	(void)printf("Skipped case %s: %s\n", tcase_name(), why);
	(void)fflush(stdout);
}
