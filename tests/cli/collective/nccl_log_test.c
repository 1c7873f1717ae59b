/* What `bench nccl` learns from NCCL's log: the network, the ABI and the warnings. */
#include "cli/collective/comparison.h"

#include <stdlib.h>

#include "rigs/support/suite.h"

#define INFO(text) "host:10:11 [0] NCCL INFO " text "\n"
#define USING(name) INFO("Using network " name)
#define VIA(route) INFO("Channel 00/0 : 0[0] -> 1[0] [send] via " route)
#define LOADED(name) INFO("NET/Plugin: Loaded net plugin " name " (v11)")
#define TWO_ON(name) USING(name) INFO("Channel 00/02 : 0 1") USING(name) VIA("NET/" name "/0")

/* Each log is of two communicators. */
static const struct {
	const char *asked, *log;
	bool passes;
	const char *says; /* the name on a pass, or else part of the problem */
} stories[] = {
	{ "Railyard", TWO_ON("Railyard"), true, "Railyard" },
	{ "", LOADED("AWS Libfabric") TWO_ON("AWS Libfabric"), true, "AWS Libfabric" },
	{ "Railyard", INFO("NCCL_NET set by environment to Railyard"), false, "only 0 of 2" },
	{ "Railyard", LOADED("Railyard") TWO_ON("Socket"), false, "used Socket instead" },
	{ "Railyard", TWO_ON("Railyard2"), false, "used Railyard2" },
	{ "Railyard", TWO_ON("Railyard") USING("Socket"), false, "used Socket" },
	{ "Railyard", TWO_ON("Railyard") VIA("P2P/CUMEM"), false, "used P2P" },
	{ "Railyard", TWO_ON("Railyard") VIA("NET/Railyard2/0"), false, "used NET/Railyard2" },
	{ "Railyard", USING("Railyard") VIA("NET/Railyard/0"), false, "only 1 of 2" },
	{ "Railyard", USING("Railyard") USING("Railyard"), false, "0 connections" },
	{ "", TWO_ON("Socket"), false, "did not load" },
	{ "", LOADED("Libfabric") TWO_ON("Socket"), false, "Socket instead of Libfabric" },
};

START_TEST(only_the_network_asked_for_passes)
{
	char name[RY_NCCL_NAME_MAX];
	char problem[RY_MESSAGE_MAX] = "";
	(void)snprintf(name, sizeof(name), "%s", stories[_i].asked);
	ck_assert(ry_nccl_log_shows_network(stories[_i].log, 2, name, problem) ==
		  stories[_i].passes);
	if (stories[_i].passes)
		ck_assert_str_eq(name, stories[_i].says);
	else
		ck_assert_msg(strstr(problem, stories[_i].says), "the problem was '%s'", problem);
}
END_TEST

START_TEST(the_log_tells_how_the_data_moved)
{
	const char *log = LOADED("A") VIA("NET/A/0") VIA("NET/A/0/GDRDMA") VIA(
		"NET/A/0/GDRDMA/Shared")
		INFO("rank 0 - NET register userbuff 0x7f00 (handle 0x10), buffSize 8") INFO(
			"rank 0 - NET reuse buffer 0x7f00 size 8")
			INFO("rank 1 failed to NET register userbuff 0x7f00 buffSize 8 GDR flag 0");
	struct ry_nccl_evidence evidence;
	char problem[RY_MESSAGE_MAX];
	ck_assert(ry_nccl_log_read_evidence(log, 0, &evidence, problem));
	ck_assert_int_eq(evidence.abi, 11);
	ck_assert_uint_eq(evidence.connections, 3);
	ck_assert_uint_eq(evidence.gpudirect_connections, 2);
	ck_assert_uint_eq(evidence.user_registrations, 1);
}
END_TEST

START_TEST(every_rank_must_load_the_abi_asked_for)
{
	const char *log = LOADED("A") INFO("NET/Plugin: Loaded net plugin A (v8)");
	struct ry_nccl_evidence evidence;
	char problem[RY_MESSAGE_MAX];
	ck_assert(!ry_nccl_log_read_evidence(log, 8, &evidence, problem));
	ck_assert_str_eq(problem, "NCCL loaded ABI v11 instead of v8");
}
END_TEST

START_TEST(warnings_are_shown_once_and_as_text)
{
	const char *log = LOADED("A") INFO("Failed to initialize NET plugin IB") INFO(
		"NET/Plugin: Could not find: b.so") "\nhost:10:11 [0] net.cc:1 NCCL WARN no \033[2Jroute\n"
						    "\nhost:10:12 [0] net.cc:1 NCCL WARN no \033[2Jroute\n"
						    "free(): invalid pointer";
	char *text = NULL;
	size_t length = 0;
	FILE *stream = open_memstream(&text, &length);
	ry_nccl_log_print_warnings(log, stream);
	ck_assert_int_eq(fclose(stream), 0);
	ck_assert_str_eq(text, "    NET/Plugin: Could not find: b.so\n"
			       "    NCCL WARN no ?[2Jroute\n"
			       "    free(): invalid pointer\n");
	free(text);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("NCCL's log");
	TCase *tests = tcase_create("log");
	tcase_add_loop_test(tests, only_the_network_asked_for_passes, 0,
			    sizeof(stories) / sizeof(*stories));
	tcase_add_test(tests, the_log_tells_how_the_data_moved);
	tcase_add_test(tests, every_rank_must_load_the_abi_asked_for);
	tcase_add_test(tests, warnings_are_shown_once_and_as_text);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
