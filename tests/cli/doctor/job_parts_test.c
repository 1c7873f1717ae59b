/* Whom `doctor --job` pairs and blames, on invented clusters; and what it takes from outside. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/doctor/job/protocol.h"
#include "rigs/support/suite.h"

#define RAILS 8
#define FULL_MBPS 400000.0F
#define ANY (-1)

/* What becomes of a path that has this host's rail at one end, and `partner` at the other. */
struct fault {
	int rank, rail, partner;
	enum ry_path_result state;
	unsigned times; /* 0 for always */
};

static struct ry_fleet job;
static struct fault faults[1024];
static size_t fault_count;
static unsigned seed;
static bool cpus_are_busy; /* Rates scatter, and are lower still after the first round. */
/* From this test of a meeting of the first round on, other work leaves a path so much at most. */
static unsigned load_begins;
static float loaded_mbps;

static void invent_job(uint32_t size)
{
	job = (struct ry_fleet){ ry_zeroed(size, sizeof(*job.hosts)), .size = size };
	fault_count = 0;
	cpus_are_busy = false;
	loaded_mbps = 0;
	static struct ry_inventory inventory = { .count = RAILS };
	for (unsigned i = 0; i < RAILS; i++)
		RY_PRINT(inventory.rails[i].name, "r%u", i);
	for (uint32_t rank = 0; rank < size; rank++) {
		RY_PRINT(job.hosts[rank].name, "h%u", rank);
		ry_job_admit(&job, rank, &inventory);
	}
}

static void try_path(const struct ry_meeting *meeting, struct ry_tested_path *path)
{
	float mbps = FULL_MBPS * (float)(75 + rand_r(&seed) % 26) / 100;
	for (struct fault *fault = faults; fault < faults + fault_count; fault++) {
		int end = (int)meeting->ranks[RY_THERE] == fault->rank;
		if ((fault->rank != ANY && (int)meeting->ranks[end] != fault->rank) ||
		    (fault->rail != ANY && (int)path->rails[end] != fault->rail) ||
		    (fault->partner != ANY && (int)meeting->ranks[!end] != fault->partner))
			continue;
		if (fault->state == RY_PATH_SLOW)
			mbps = FULL_MBPS / 10;
		else
			path->state = fault->state;
		if (fault->times && !--fault->times)
			fault->rank = INT_MAX;
	}
	path->mbps_from[RY_HERE] = mbps;
	path->mbps_from[RY_THERE] = FULL_MBPS;
	for (int end = 0; cpus_are_busy && end < RY_ENDS; end++)
		path->mbps_from[end] *=
			(float)(20 + rand_r(&seed) % 81) / (job.rounds > 1 ? 200.0F : 100.0F);
	unsigned number = (unsigned)(path - meeting->paths) + meeting->ranks[RY_HERE] % RAILS;
	for (int end = 0; loaded_mbps && end < RY_ENDS; end++)
		if (job.rounds > 1 || number >= load_begins)
			path->mbps_from[end] =
				fminf(path->mbps_from[end],
				      loaded_mbps * (float)(50 + rand_r(&seed) % 51) / 100);
}

static void run_round(void)
{
	for (uint32_t rank = 0; rank < job.size; rank++) {
		struct ry_meeting *meeting = ry_job_meeting(&job, rank, job.rounds - 1);
		if (!meeting || meeting->ranks[RY_HERE] != rank)
			continue;
		if (!meeting->count || meeting->ranks[RY_THERE] <= rank ||
		    ry_job_meeting(&job, meeting->ranks[RY_THERE], job.rounds - 1) != meeting)
			ck_abort_msg("rank %u is badly paired in round %u", rank, job.rounds);
		for (unsigned i = 0; i < meeting->count; i++)
			try_path(meeting, &meeting->paths[i]);
	}
}

static void run_job(void)
{
	while (ry_job_plan_round(&job))
		run_round();
	ry_job_conclude(&job);
}

static struct ry_words say_unfit(void)
{
	struct ry_words list = { "" };
	for (uint32_t rank = 0; rank < job.size; rank++)
		if (job.hosts[rank].is_unfit)
			ry_text_add(list.text, sizeof(list.text), " ", "%u", rank);
	return list;
}

/* With "", that nothing is amiss. */
static void expect_trouble(const char *text)
{
	bool is_found = false;
	for (size_t i = 0; i < job.finding_count; i++) {
		const struct ry_job_finding *finding = &job.findings[i];
		ck_assert_msg(*text || finding->severity < RY_WARNING, "%s", finding->message);
		is_found |= finding->severity >= RY_WARNING && strstr(finding->message, text);
	}
	ck_assert_msg(is_found || !*text, "nothing says '%s'", text);
}

static const struct job_story {
	uint32_t size, least_mbps;
	struct fault faults[2];
	unsigned rounds;
	const char *unfit, *trouble;
} stories[] = {
	{ 1, .rounds = 0, "", "" },
	{ 2, .rounds = 1, "", "" },
	{ 3, .rounds = 3, "", "" },
	{ 8, .rounds = 1, "", "" },
	{ 33, .rounds = 2, "", "" },
	{ 4096, .rounds = 1, "", "" },
	{ 2, 0, { { 1, 2, ANY, RY_PATH_SLOW, 0 } }, 3, "", "which end is at fault" },
	{ 3, 0, { { 0, ANY, ANY, RY_PATH_SLOW, 0 } }, 5, "0", "r7 is slow" },
	{ 8, 0, { { 5, 2, ANY, RY_PATH_DEAD, 0 } }, 2, "5", "r2 is dead" },
	{ 8,
	  0,
	  { { 1, 2, ANY, RY_PATH_SLOW, 0 }, { 5, 2, ANY, RY_PATH_SLOW, 0 } },
	  3,
	  "1 5",
	  "r2 is slow" },
	{ 8, 0, { { 1, 2, ANY, RY_PATH_SLOW, 1 } }, 3, "", "" },
	{ 8, 0, { { 1, 2, ANY, RY_PATH_DEAD, 1 } }, 3, "", "It failed 1 of 2 tests" },
	{ 8, 0, { { 1, 2, ANY, RY_PATH_CORRUPT, 0 } }, 2, "1", "r2 corrupts data" },
	{ 8, 0, { { 1, 2, ANY, RY_PATH_CORRUPT, 1 } }, 3, "1 5", "r2 on h1 to r2 on h5 corrupts" },
	{ 8, 0, { { 1, 2, 5, RY_PATH_DEAD, 0 } }, 3, "5", "r2 on h1 to r2 on h5 is dead" },
	{ 8, 0, { { 1, 2, 5, RY_PATH_SLOW, 0 } }, 4, "", "r2 on h1 to r2 on h5 is slow" },
	{ 8,
	  0,
	  { { ANY, 2, ANY, RY_PATH_SLOW, 0 } },
	  1,
	  "",
	  "r2 has at most 40000 Mbit/s on any host" },
	{ 8, 50000, { { ANY, 2, ANY, RY_PATH_SLOW, 0 } }, 5, "", "below --min-rate" },
	{ 8, 0, { { ANY, 2, ANY, RY_PATH_DEAD, 0 } }, 5, "", "so it is the job's" },
	{ 8,
	  0,
	  { { ANY, 2, ANY, RY_PATH_DEAD, 0 }, { 5, 3, ANY, RY_PATH_DEAD, 0 } },
	  5,
	  "5",
	  "so it is the job's" },
	{ 8,
	  50000,
	  { { ANY, 2, ANY, RY_PATH_SLOW, 0 }, { 5, 2, ANY, RY_PATH_DEAD, 0 } },
	  5,
	  "5",
	  "so it is the job's" },
	{ 8, 0, { { 1, 2, ANY, RY_PATH_DIVERTED, 0 } }, 1, "", "r2 was not measured" },
};

START_TEST(only_the_host_at_fault_is_unfit)
{
	const struct job_story *story = &stories[_i];
	invent_job(story->size);
	job.least_mbps = story->least_mbps;
	for (; fault_count < 2 && story->faults[fault_count].state; fault_count++)
		faults[fault_count] = story->faults[fault_count];
	run_job();
	ck_assert_msg(strcmp(say_unfit().text, story->unfit) == 0, "unfit: %s", say_unfit().text);
	ck_assert_uint_eq(job.rounds, story->rounds);
	expect_trouble(story->trouble);
}
END_TEST

/* One host in eight has a slow or dead rail, or several: at random, or all on one switch. */
START_TEST(the_rounds_do_not_grow_with_the_hosts)
{
	seed = (unsigned)_i;
	invent_job(_i < 2 ? 4096 + (uint32_t)_i : 3 + (uint32_t)_i % 70);
	bool is_bad[4097] = { false };
	for (int first = rand_r(&seed); fault_count < (job.size + 7) / 8; fault_count++) {
		int rank = (int)((unsigned)(_i % 2 ? rand_r(&seed) : first) + fault_count) %
			   (int)job.size;
		faults[fault_count] =
			(struct fault){ rank, rand_r(&seed) % (RAILS + 1) - 1, ANY,
					.state = rand_r(&seed) % 2 ? RY_PATH_SLOW : RY_PATH_DEAD };
		is_bad[rank] = true;
	}
	run_job();
	for (uint32_t rank = 0; rank < job.size; rank++)
		if (job.hosts[rank].is_unfit != is_bad[rank])
			ck_abort_msg("rank %u of %u is misjudged", rank, job.size);
	ck_assert_uint_le(job.rounds, job.size < 8 ? RY_JOB_ROUNDS_MAX : 4);
}
END_TEST

START_TEST(busy_cpus_hide_no_throttled_host_and_blame_no_other)
{
	seed = (unsigned)_i;
	invent_job(32);
	cpus_are_busy = true;
	faults[fault_count++] = (struct fault){ 7, ANY, ANY, RY_PATH_SLOW, 0 };
	run_job();
	ck_assert_msg(strcmp(say_unfit().text, "7") == 0, "unfit: %s", say_unfit().text);
}
END_TEST

/* Some pairs have tested more rails than others when it starts. */
START_TEST(sudden_load_makes_no_host_unfit)
{
	seed = (unsigned)_i;
	invent_job(2 + (uint32_t)_i % 40);
	job.strict = true;
	job.least_mbps = _i % 3 ? 0 : (uint32_t)FULL_MBPS / 2;
	load_begins = RAILS - 1 + (job.size > 7) * ((unsigned)_i % 4);
	loaded_mbps = FULL_MBPS / (float)(3 + _i % 7);
	run_job();
	ck_assert_msg(!*say_unfit().text, "unfit: %s", say_unfit().text);
}
END_TEST

START_TEST(sudden_load_hides_no_rail_that_is_slower_still)
{
	seed = (unsigned)_i;
	invent_job(32);
	load_begins = RAILS;
	loaded_mbps = FULL_MBPS * 0.6F;
	faults[fault_count++] = (struct fault){ _i, _i % 2 ? ANY : 2, ANY, RY_PATH_SLOW, 0 };
	run_job();
	ck_assert_msg(strcmp(say_unfit().text, ry_say("%d", _i).text) == 0, "unfit: %s",
		      say_unfit().text);
}
END_TEST

START_TEST(the_partner_of_a_lost_host_is_tested_again)
{
	invent_job(8);
	faults[fault_count++] = (struct fault){ 1, ANY, ANY, RY_PATH_DEAD, 0 };
	ck_assert(ry_job_plan_round(&job));
	run_round();
	job.hosts[1].attendance = RY_LOST;
	job.hosts[1].trouble = "has gone";
	run_job();
	ck_assert(strcmp(say_unfit().text, "1") == 0 && ry_is_good(&job.hosts[5].rails[0]));
}
END_TEST

/* Each rail is a letter for its name and a digit for its subnet. `pairs` has the place of each of
 * the first host's counterparts. */
static const struct {
	const char *hosts[RY_ENDS], *pairs;
} pairings[] = {
	{ { "a0b0", "x0y0" }, "01" },	 { { "a0b0", "x0" }, "--" },
	{ { "a0b0", "b0a0" }, "10" },	 { { "a0b1", "b0a1" }, "01" },
	{ { "a0b0c0", "a0c0" }, "0-1" }, { { "a0b0c0d0", "b0c0d0e0" }, "0123" },
	{ { "a1b2", "b3c4" }, "01" },	 { { "a0b1", "b0a2" }, "01" },
	{ { "a0b1", "a0b0" }, "01" },	 { { "a0b1", "b0" }, "0-" },
};

static int counterpart_of(const struct ry_inventory *hosts, int end, int rail)
{
	return ry_counterpart(&hosts[end], (unsigned)rail, &hosts[!end]);
}

START_TEST(rails_pair_one_to_one_by_subnet_then_name_or_place)
{
	static struct ry_inventory hosts[RY_ENDS];
	for (int end = 0; end < RY_ENDS; end++) {
		hosts[end].count = 0;
		for (const char *at = pairings[_i].hosts[end]; *at; at += 2)
			hosts[end].rails[hosts[end].count++] =
				(struct ry_rail_entry){ .name = { at[0] }, .subnet = { at[1] } };
	}
	char pairs[RAILS] = "";
	for (int end = 0; end < RY_ENDS; end++) {
		for (int rail = 0; rail < (int)hosts[end].count; rail++) {
			int found = counterpart_of(hosts, end, rail);
			ck_assert(found == RY_NO_NIC || counterpart_of(hosts, !end, found) == rail);
			if (end == RY_HERE)
				pairs[rail] = (char)(found == RY_NO_NIC ? '-' : '0' + found);
		}
	}
	ck_assert_str_eq(pairs, pairings[_i].pairs);
}
END_TEST

START_TEST(a_dead_rail_is_found_on_a_host_that_counts_from_one)
{
	invent_job(3);
	for (unsigned i = 0; i < RAILS; i++)
		RY_PRINT(job.hosts[_i].inventory->rails[i].name, "r%u", i + 1);
	faults[fault_count++] = (struct fault){ _i, RAILS - 1, ANY, RY_PATH_DEAD, 0 };
	run_job();
	ck_assert_msg(strcmp(say_unfit().text, ry_say("%d", _i).text) == 0, "unfit: %s",
		      say_unfit().text);
	expect_trouble("r8 is dead");
}
END_TEST

/* A digit for each host's value, or '-' if it has none. */
static const struct {
	enum ry_fact_rule rule;
	const char *values, *unfit, *trouble;
} comparisons[] = {
	{ RY_FACT_AMOUNT, "8788", "1", "it is 7, but 8 on 3 other hosts" },
	{ RY_FACT_AMOUNT, "8988", "", "it is 9, but 8 on 3" },
	{ RY_FACT_AMOUNT, "78", "0", "it is 7, but 8 on 1 other host" },
	{ RY_FACT_AMOUNT, "8-8", "", "" },
	{ RY_FACT_MTU, "1191", "2", "it is 9" },
	{ RY_FACT_PROVIDER, "1222", "0", "it is 1" },
	{ RY_FACT_SHARED, "21", "1", "it is 1" },
	{ RY_FACT_VERSION, "1121", "", "it is 2" },
	{ RY_FACT_SETTING, "--3-", "", "it is 3, but unset on 3" },
	{ RY_FACT_SETTING, "3-33", "", "it is unset, but 3 on 3" },
	{ RY_FACT_MODEL, "12", "", "" },
};

START_TEST(a_host_that_differs_from_most_is_named)
{
	const char *values = comparisons[_i].values;
	invent_job((uint32_t)strlen(values));
	for (struct ry_job_host *host = job.hosts; *values; host++, values++)
		if (*values != '-')
			*RY_APPEND(host->facts, host->fact_count) = ry_fact_of_number(
				comparisons[_i].rule, "it", (uint64_t)(*values - '0'));
	run_job();
	ck_assert_msg(strcmp(say_unfit().text, comparisons[_i].unfit) == 0, "unfit: %s",
		      say_unfit().text);
	expect_trouble(comparisons[_i].trouble);
}
END_TEST

static const struct {
	const char *list, *hosts;
} lists[] = {
	{ "a", "a" },
	{ "a[08-11,3],b-1,c[9-10].x", "a08 a09 a10 a11 a3 b-1 c9.x c10.x" },
	{ "r[1-2]n[01,05]", "r1n01 r1n05 r2n01 r2n05" },
	{ "login,n[3:9-10,12]", "login n009 n010 n012" },
	{ "a[1-", NULL },
	{ "a[3-1]", NULL },
	{ "a[]", NULL },
	{ "a]", NULL },
	{ "a,,b", NULL },
	{ "a[x]", NULL },
	{ "a[0-999999999][0-999999999]", NULL },
};

START_TEST(lists_of_hosts_are_expanded_or_refused)
{
	static struct ry_job_launch launch;
	char hosts[100] = "";
	launch.host_count = 0;
	ck_assert_int_eq(ry_expand_hosts(&launch, lists[_i].list), lists[_i].hosts != NULL);
	for (size_t i = 0; i < launch.host_count; i++)
		ry_text_add(hosts, sizeof(hosts), " ", "%s", launch.hosts[i]);
	ck_assert_str_eq(hosts, lists[_i].hosts ?: hosts);
}
END_TEST

START_TEST(a_message_may_arrive_in_parts_and_is_checked)
{
	static struct ry_job_message sent, received;
	static struct ry_job_inbox inbox;
	sent = (struct ry_job_message){ RY_JOB_FACT,
					.fact = ry_fact_of_text(RY_FACT_MTU, "a", "b") };
	sent.fact.rule += _i == 1 ? RY_FACT_RULES : 0;
	memset(sent.fact.value, 'x', _i == 2 ? sizeof(sent.fact.value) : 0);
	memset(&received, 0xff, sizeof(received));
	int link[2], error = -EAGAIN;
	char wire[sizeof(sent.fact) + sizeof(inbox.header)];
	ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, link), 0);
	ck_assert_int_eq(ry_job_send(link[0], &sent, RY_NO_DEADLINE), 0);
	ssize_t bytes = read(link[1], wire, sizeof(wire));
	wire[offsetof(struct ry_job_header, bytes) + 2] = (char)(_i == 3);
	for (ssize_t i = 0; i < bytes && error == -EAGAIN; i++) {
		ck_assert_int_eq(write(link[0], &wire[i], 1), 1);
		error = ry_job_receive(link[1], &inbox, &received);
	}
	ck_assert_int_eq(error, _i ? -EPROTO : 0);
	ck_assert(_i || memcmp(&received.fact, &sent.fact, sizeof(sent.fact)) == 0);
	close(link[0]);
	close(link[1]);
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("job");
	tcase_add_loop_test(tests, only_the_host_at_fault_is_unfit, 0, RY_COUNT(stories));
	tcase_add_loop_test(tests, the_rounds_do_not_grow_with_the_hosts, 0, 142);
	tcase_add_loop_test(tests, busy_cpus_hide_no_throttled_host_and_blame_no_other, 0, 10);
	tcase_add_loop_test(tests, sudden_load_makes_no_host_unfit, 0, 120);
	tcase_add_loop_test(tests, sudden_load_hides_no_rail_that_is_slower_still, 0, 10);
	tcase_add_test(tests, the_partner_of_a_lost_host_is_tested_again);
	tcase_add_loop_test(tests, rails_pair_one_to_one_by_subnet_then_name_or_place, 0,
			    RY_COUNT(pairings));
	tcase_add_loop_test(tests, a_dead_rail_is_found_on_a_host_that_counts_from_one, 0, 3);
	tcase_add_loop_test(tests, a_host_that_differs_from_most_is_named, 0,
			    RY_COUNT(comparisons));
	tcase_add_loop_test(tests, lists_of_hosts_are_expanded_or_refused, 0, RY_COUNT(lists));
	tcase_add_loop_test(tests, a_message_may_arrive_in_parts_and_is_checked, 0, 4);
	Suite *suite = suite_create("doctor");
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
