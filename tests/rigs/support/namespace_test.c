/* The tests' private network namespace. */
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "rigs/support/namespace.h"
#include "rigs/support/suite.h"

#define NOBODY 65534

static void expect_only_loopback(void)
{
	struct ifaddrs *list;
	ck_assert_int_eq(getifaddrs(&list), 0);
	int up = 0;
	for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
		if (entry->ifa_flags & IFF_UP) {
			ck_assert_str_eq(entry->ifa_name, "lo");
			up++;
		}
	}
	freeifaddrs(list);
	ck_assert_int_gt(up, 0);
}

START_TEST(a_fresh_namespace_has_only_loopback)
{
	RY_SKIP_UNLESS(ry_enter_network_namespace(), "network namespaces are not allowed here");
	expect_only_loopback();
}

START_TEST(it_needs_no_privilege)
{
	/* Changing user makes /proc/self root's, as it would not be for a real user. */
	RY_SKIP_UNLESS(geteuid() != 0 || (setgid(NOBODY) == 0 && setuid(NOBODY) == 0 &&
					  prctl(PR_SET_DUMPABLE, 1) == 0),
		       "cannot become another user");
	RY_SKIP_UNLESS(ry_enter_network_namespace(), "this process may not make a user namespace");
	expect_only_loopback();
}

int main(void)
{
	Suite *suite = suite_create("namespace");
	TCase *tests = tcase_create("namespace");
	tcase_add_test(tests, a_fresh_namespace_has_only_loopback);
	tcase_add_test(tests, it_needs_no_privilege);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
