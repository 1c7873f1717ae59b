/* Makes a Check suite of a list of cases, and runs it in a network namespace. */
#include "rigs/plugin/cases.h"

#include <rdma/fabric.h>
#include <stdlib.h>

#include "rigs/support/namespace.h"

static bool private_network;

static void start_libfabric(void)
{
	struct fi_param *parameters = NULL;
	int count = 0;
	RY_EXPECT(!unsetenv("FI_PROVIDER") && !fi_getparams(&parameters, &count),
		  "libfabric does not start");
	fi_freeparams(parameters);
}

static int run(const char *name, const struct ry_case *cases, int count, bool strict)
{
	private_network = ry_enter_network_namespace();
	if (strict)
		start_libfabric();
	Suite *suite = suite_create(name);
	for (int i = 0; i < count; i++) {
		TCase *group = tcase_create(cases[i].test->name);
		tcase_set_timeout(group, 3 * RY_PATIENCE_SECONDS);
		tcase_add_loop_test(group, cases[i].test, 0, cases[i].variants);
		suite_add_tcase(suite, group);
	}
	return ry_run_suite(suite);
}

int ry_run_cases(const char *name, const struct ry_case *cases, int count)
{
	return run(name, cases, count, getenv("STRICT_PROVIDER"));
}

int ry_run_strict_cases(const char *name, const struct ry_case *cases, int count)
{
	return run(name, cases, count, true);
}

bool ry_network_is_private(void)
{
	return private_network;
}

int ry_choose(int *variant, int options)
{
	int choice = *variant % options;
	*variant /= options;
	return choice;
}
