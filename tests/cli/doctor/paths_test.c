/* Which rails the doctor tries and blames, on invented networks; and what it takes from a peer. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cli/doctor/doctor.h"
#include "rigs/support/suite.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof(*(array))))

static struct ry_doctor doctor, other;

/* A digit for each rail: its rate in Gbit/s, or 0 if it is dead. */
static const struct path_story {
	const char *rates[RY_ENDS];
	const char *wires; /* each rail's only partner; NULL for a switch */
	bool is_rdma, has_no_standby, stumbles_once;
	unsigned link_mbps, own_mbps, least_mbps; /* The link has 9000 unless told. */
	unsigned tests_run;
	const char *blamed;
} stories[] = {
	{ { "9999", "9999" }, .tests_run = 4, .blamed = "" },
	{ { "97", "89" }, .tests_run = 2, .blamed = "" },
	{ { "99", "99" }, .stumbles_once = true, .tests_run = 3, .blamed = "" },
	{ { "999", "999" }, "201", .tests_run = 6, .blamed = "" },
	{ { "999", "919" }, .tests_run = 6, .blamed = "warning: r1 on b is slow|" },
	{ { "599", "999" }, .tests_run = 8, .blamed = "warning: r0 on a is slow|" },
	{ { "91", "99" },
	  "01",
	  .tests_run = 5,
	  .blamed = "warning: the link from r1 here to r1 on b is slow|" },
	{ { "909", "999" }, .tests_run = 6, .blamed = "warning: r1 on a is dead|" },
	{ { "99", "09" },
	  .has_no_standby = true,
	  .tests_run = 4,
	  .blamed = "failure: r0 on b is dead|" },
	{ { "0", "9" },
	  .tests_run = 1,
	  .blamed = "failure: the link from r0 here to r0 on b is dead|" },
	{ { "9", "999" },
	  .tests_run = 3,
	  .blamed = "warning: the hosts differ in their number of rails|" },
	{ { "44", "44" },
	  .is_rdma = true,
	  .tests_run = 2,
	  .blamed =
		  "warning: even the fastest rail has only 4000 Mbit/s out and 4000 in, on a link of 9000|" },
	{ { "55", "55" }, .is_rdma = true, .tests_run = 2, .blamed = "" },
	{ { "11", "11" },
	  .link_mbps = 10000,
	  .own_mbps = 20000,
	  .tests_run = 2,
	  .blamed =
		  "warning: even the fastest rail has only 1000 Mbit/s out and 1000 in, on a link of 10000|" },
	/* The CPUs set the pace; the user expects no more. */
	{ { "99", "99" }, .link_mbps = 100000, .own_mbps = 20000, .tests_run = 2, .blamed = "" },
	{ { "11", "11" },
	  .link_mbps = 10000,
	  .own_mbps = 20000,
	  .least_mbps = 900,
	  .tests_run = 2,
	  .blamed = "" },
	{ { "97", "99" },
	  .least_mbps = 8000,
	  .tests_run = 7,
	  .blamed = "failure: r1 on a is slow|" },
};

static unsigned tests_run;

static void invent_host(struct ry_inventory *host, const struct path_story *story,
			enum ry_path_end end)
{
	*host = (struct ry_inventory){ .host = { end == RY_HERE ? 'a' : 'b' },
				       .is_software = !story->is_rdma,
				       .own_mbps = story->own_mbps,
				       .least_mbps = story->least_mbps,
				       .count = (uint32_t)strlen(story->rates[end]) };
	for (unsigned i = 0; i < host->count; i++) {
		struct ry_rail_entry *rail = &host->rails[i];
		(void)snprintf(rail->name, sizeof(rail->name), "r%u", i);
		(void)snprintf(rail->device, sizeof(rail->device), "r%u", i);
		rail->speed_mbps = story->link_mbps ?: 9000;
		rail->speed_is_known = true;
		bool has_standby = !story->has_no_standby && host->count > 1;
		rail->standby = has_standby ? (int32_t)((i + 1) % host->count) : RY_NO_NIC;
	}
}

static void try_path(void *context, struct ry_tested_path *path)
{
	const struct path_story *story = context;
	int here = story->rates[RY_HERE][path->rails[RY_HERE]] - '0';
	int there = story->rates[RY_THERE][path->rails[RY_THERE]] - '0';
	int rate = here < there ? here : there;
	if (story->wires && story->wires[path->rails[RY_HERE]] - '0' != (int)path->rails[RY_THERE])
		rate = 0;
	if (tests_run++ == 0 && story->stumbles_once)
		rate = 1;
	path->state = rate ? RY_PATH_OK : RY_PATH_DEAD;
	path->mbps_from[RY_HERE] = path->mbps_from[RY_THERE] = 1000.0F * (float)rate;
}

static void explore(const struct path_story *story)
{
	memset(&doctor, 0, sizeof(doctor));
	ry_findings_use(&doctor.findings);
	tests_run = 0;
	invent_host(&doctor.here, story, RY_HERE);
	invent_host(&doctor.there, story, RY_THERE);
	struct ry_path_search search = {
		{ &doctor.here, &doctor.there }, &doctor.paths, try_path, (void *)story
	};
	ry_paths_explore(&search);
	ry_session_conclude(&doctor);
}

START_TEST(only_the_rail_at_fault_is_blamed)
{
	explore(&stories[_i]);
	char blamed[1000] = "";
	for (size_t i = 0; i < doctor.findings.count; i++) {
		const struct ry_finding *finding = &doctor.findings.list[i];
		size_t used = strlen(blamed);
		if (finding->severity >= RY_WARNING)
			(void)snprintf(blamed + used, sizeof(blamed) - used, "%s: %.*s|",
				       finding->severity == RY_FAILURE ? "failure" : "warning",
				       (int)strcspn(finding->message, ":;"), finding->message);
	}
	ck_assert_str_eq(blamed, stories[_i].blamed);
	ck_assert_uint_eq(tests_run, stories[_i].tests_run);
}
END_TEST

START_TEST(a_nic_on_another_subnet_stands_by_too)
{
	struct ry_inventory *host = &doctor.here;
	invent_host(host, &(struct path_story){ .rates = { "99999" } }, RY_HERE);
	host->uses_sockets = true;
	ck_assert(!ry_device_survives(host, 0, (bool[5]){ [2] = true }));
	for (unsigned i = 0; i < host->count; i++)
		(void)snprintf(host->rails[i].subnet, sizeof(host->rails[i].subnet), "10.0.%u.0/24",
			       i);
	ck_assert(ry_device_survives(host, 0, (bool[5]){ [2] = true }));
	ck_assert(ry_device_survives(host, 0, (bool[5]){ [3] = true }));
	ck_assert(!ry_device_survives(host, 0, (bool[5]){ [4] = true }));
}
END_TEST

START_TEST(a_large_dead_fabric_is_not_tried_pair_by_pair)
{
	static const char dead[] = "00000000000000000000000000000000";
	explore(&(struct path_story){ .rates = { dead, dead } });
	ck_assert_uint_le(tests_run, 2 * 32 * 6);
	ck_assert_uint_ge(doctor.findings.counts[RY_FAILURE], 32);
}
END_TEST

START_TEST(paths_from_a_peer_are_turned_round_and_checked)
{
	explore(&(struct path_story){ .rates = { "9", "99" } });
	other.here = doctor.there;
	other.there = doctor.here;
	struct ry_tested_path *path = &doctor.paths.list[1];
	path->mbps_from[RY_HERE] = 1;
	path->rails[RY_HERE] += _i == 1;
	path->state += _i == 2 ? RY_PATH_STATES : 0;
	memset(path->error, 'x', _i == 3 ? sizeof(path->error) : 0);

	int link[2];
	ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, link), 0);
	ck_assert_int_eq(ry_paths_send(&doctor, link[0], RY_NO_DEADLINE), 0);
	ck_assert_int_eq(ry_paths_receive(&other, link[1], RY_NO_DEADLINE), _i ? -EPROTO : 0);
	ck_assert_uint_eq(other.paths.count, _i ? 0 : 2);
	ck_assert_uint_eq(other.paths.list[1].rails[RY_HERE], 1);
	ck_assert(other.paths.list[1].mbps_from[RY_THERE] == 1);
	close(link[0]);
	close(link[1]);
}
END_TEST

START_TEST(an_inventory_out_of_range_is_refused)
{
	struct ry_inventory *host = &doctor.here;
	invent_host(host, &stories[0], RY_HERE);
	host->count += _i == 1 ? RY_INVENTORY_RAILS_MAX : 0;
	host->rails[2].standby += _i == 2;
	host->rails[3].link += _i == 3 ? RY_LINK_STATES : 0;
	memset(host->rails[3].subnet, 'x', _i == 4 ? sizeof(host->rails[3].subnet) : 0);
	ck_assert_int_eq(ry_inventory_is_valid(host), _i == 0);
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("paths");
	tcase_add_loop_test(tests, only_the_rail_at_fault_is_blamed, 0, COUNT(stories));
	tcase_add_test(tests, a_nic_on_another_subnet_stands_by_too);
	tcase_add_test(tests, a_large_dead_fabric_is_not_tried_pair_by_pair);
	tcase_add_loop_test(tests, paths_from_a_peer_are_turned_round_and_checked, 0, 4);
	tcase_add_loop_test(tests, an_inventory_out_of_range_is_refused, 0, 5);
	Suite *suite = suite_create("doctor");
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
