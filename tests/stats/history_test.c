/* An engine's history, the records that tell it, and the file that a process leaves. */
#include "rigs/fakes/fake_stats.h"

#include "base/file.h"
#include "stats/history.h"
#include "stats/snapshot.h"
#include "stats/waits.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TICK (8 * RY_MS)

static struct ry_stats *stats;

/* A tick, at which each peer is sampled alike. */
static void tick(struct ry_stats *engine, struct ry_peer_stats *peers, size_t count,
		 struct ry_peer_sample sample)
{
	struct ry_round round;
	ry_stats_tick(engine, engine->page->now + TICK);
	ck_assert(ry_round_begin(engine, &round));
	for (size_t i = 0; i < count; i++) {
		ry_round_add(&round, &peers[i], &sample);
		ry_peer_stats_tick(&peers[i], RY_PRESENCE_ANSWERING, 0, 0);
	}
	for (size_t i = 0; i < count; i++)
		ry_round_book(&round, &peers[i]);
	ry_round_end(engine, &round);
}

/* The peers each get this many bytes a second on rail 0. */
static void stream(struct ry_peer_stats *peers, size_t count, double seconds, double rate)
{
	for (int left = (int)(seconds * RY_SECOND / TICK); left; left--) {
		for (size_t i = 0; i < count; i++)
			ry_count_chunk(&peers[i].counters->rails[0].sent,
				       (uint32_t)(rate * TICK / RY_SECOND));
		tick(stats, peers, count, (struct ry_peer_sample){ .busy_rails = 1 });
	}
}

static struct ry_peer_stats meet_on_rail_0(const char *host, uint32_t pid)
{
	struct ry_peer_stats peer = meet(stats, host, pid);
	ry_stats_path(&peer, 0, 0, RY_HEALTH_UP);
	return peer;
}

static json_t *records_of(const struct ry_page *const *pages, size_t count)
{
	char *text;
	size_t size;
	FILE *out = open_memstream(&text, &size);
	ck_assert(fputc('[', out) > 0);
	ck_assert(!ry_snapshot_write(
		out, &(struct ry_snapshot_of){ pages, count, pages[0]->now, "dump", false }));
	ck_assert(fputc(']', out) > 0 && !fclose(out));
	for (const char *line = text; *line; line += strcspn(line, "\n"), line += !!*line)
		ck_assert_uint_lt(strcspn(line, "\n"), 1024);
	json_t *records = json_loads(text, 0, NULL);
	ck_assert_msg(records, "%.300s", text);
	free(text);
	return records;
}

static json_t *own_records(void)
{
	return records_of((const struct ry_page *[]){ stats->page }, 1);
}

static double number_in_flow(const json_t *records, size_t field)
{
	const json_t *rails = json_object_get(json_array_get(records, 1), "rails");
	return json_number_value(json_array_get(json_array_get(rails, 0), field));
}

static void close_stats(void)
{
	ry_stats_close(stats);
}

static void open_one_rail(void)
{
	stats = open_stats("eth0", NULL);
}

static const struct {
	double slow_seconds, speed;
} slowdowns[] = { { 2, 1e9 }, { 10, 1e8 } };

START_TEST(only_a_lasting_slowdown_sets_the_speed)
{
	struct ry_peer_stats peers[] = { meet_on_rail_0("a", 1), meet_on_rail_0("b", 2) };
	stream(peers, 2, 20, 1e9);
	stream(peers, 2, slowdowns[_i].slow_seconds, 1e8);
	json_t *records = own_records();
	ck_assert_double_eq_tol(number_in_flow(records, 3) / slowdowns[_i].speed, 1, 0.02);
	ck_assert_double_eq(number_in_flow(records, 7), 200);
	json_decref(records);
}
END_TEST

static const struct {
	const char *turns; /* a or b: we send to it; A or B: its message arrives */
	struct ry_peer_sample of_a;
	const char *stance;
} stances[] = {
	{ "aA", { 0 }, "idle" },
	{ "Aa", { .receives_wait = true }, "waiting" },
	{ "Ab", { .receives_wait = true }, "waiting" },
	{ "aA", { .receives_wait = true }, "holding" },
	{ "aB", { .receives_wait = true }, "listening" },
	{ "aA", { .sends_wait = true }, "waiting" },
};

/* Another engine of the process has no peer to sample. */
START_TEST(receives_are_a_wait_only_after_our_turn)
{
	struct ry_stats *other = open_stats("eth1", NULL);
	struct ry_peer_stats peers[] = { meet(stats, "a", 1), meet(stats, "b", 2) };
	for (const char *turn = stances[_i].turns; *turn; turn++)
		(*turn >= 'a' ? ry_stats_eager_sent
			      : ry_stats_eager_received)(&peers[(*turn | ' ') - 'a'], 8);
	for (int i = 0; i < 1200; i++) {
		tick(stats, peers, 1, stances[_i].of_a);
		tick(other, NULL, 0, (struct ry_peer_sample){ 0 });
	}
	json_t *records = records_of((const struct ry_page *[]){ stats->page, other->page }, 2);
	const json_t *process = json_array_get(records, 0);
	ck_assert_str_eq(json_string_value(json_object_get(process, "stance")), stances[_i].stance);
	const json_t *times = json_object_get(process, ry_say("%s_ms", stances[_i].stance).text);
	ck_assert_int_eq(json_integer_value(json_array_get(times, 0)), RY_PERIOD / RY_MS);
	json_decref(records);
	ry_stats_close(other);
}
END_TEST

START_TEST(a_process_without_work_is_idle)
{
	for (int i = 0; i < 1200; i++)
		tick(stats, NULL, 0, (struct ry_peer_sample){ 0 });
	json_t *records = own_records();
	const json_t *times = json_object_get(json_array_get(records, 0), "idle_ms");
	ck_assert_int_eq(json_integer_value(json_array_get(times, 0)), RY_PERIOD / RY_MS);
	json_decref(records);
}
END_TEST

START_TEST(of_many_peers_the_telling_ones_are_listed)
{
	static struct ry_peer_stats peers[100];
	for (uint32_t i = 0; i < RY_COUNT(peers); i++)
		peers[i] = meet_on_rail_0("node", i);
	stream(peers, RY_COUNT(peers), 1, 1e9);
	stream(&peers[31], 1, 1, 1e6);
	ry_stats_path(&peers[59], 0, 0, RY_HEALTH_DOWN);
	ry_stats_error(&peers[26], 1, RY_FAILURE_LOST);
	ry_waits_begin(stats);
	ry_waits_add(stats, &(struct ry_wait){ 5 * RY_SECOND, .peer = peers[83].index });
	ry_waits_end(stats);
	json_t *records = own_records();
	ck_assert_uint_eq(json_array_size(records), 1 + RY_SNAPSHOT_PEERS);
	bool listed[RY_COUNT(peers)] = { 0 };
	for (size_t i = 1; i <= RY_SNAPSHOT_PEERS; i++) {
		json_int_t pid =
			json_integer_value(json_object_get(json_array_get(records, i), "peer_pid"));
		ck_assert(!listed[pid]);
		listed[pid] = true;
	}
	ck_assert(listed[31] && listed[59] && listed[26] && listed[83]);
	json_decref(records);
}
END_TEST

static struct ry_words cause_left_in(const char *folder)
{
	struct ry_words cause = { "" };
	glob_t found;
	if (glob(ry_path("%s/snapshot-here-*.json", folder).text, 0, NULL, &found))
		return cause;
	ck_assert_uint_eq(found.gl_pathc, 1);
	json_t *file = json_load_file(*found.gl_pathv, 0, NULL);
	const json_t *process = json_array_get(json_object_get(file, "records"), 0);
	cause = ry_say("%s", json_string_value(json_object_get(process, "cause")));
	json_decref(file);
	globfree(&found);
	return cause;
}

START_TEST(the_file_tells_how_the_last_trouble_began)
{
	char folder[] = "/tmp/railyard-left-XXXXXX";
	struct ry_peer_stats peer = meet_on_rail_0("a", 1);
	ck_assert(mkdtemp(folder));
	ry_snapshot_leave(stats, folder, "error");
	ry_snapshot_leave(stats, folder, "abort");
	stream(&peer, 1, 2, 1e6);
	ry_snapshot_withdraw(stats, false);
	ck_assert_str_eq(cause_left_in(folder).text, "error");
	ry_snapshot_leave(stats, folder, "wait");
	ck_assert(!ry_snapshot_withdraw(stats, false));
	ck_assert_str_eq(cause_left_in(folder).text, "wait");
	stream(&peer, 1, 2, 1e6);
	ck_assert(ry_snapshot_withdraw(stats, false));
	ck_assert_int_eq(rmdir(folder), 0);
}
END_TEST

START_TEST(a_failed_write_does_not_cost_the_next_cause_its_file)
{
	char folder[] = "/tmp/railyard-left-XXXXXX";
	ck_assert(mkdtemp(folder));
	ry_snapshot_leave(stats, "/dev/null/left", "error");
	ry_snapshot_leave(stats, folder, "abort");
	ck_assert_str_eq(cause_left_in(folder).text, "abort");
	struct ry_peer_stats peer = meet_on_rail_0("a", 1);
	stream(&peer, 1, 2, 1e6);
	ck_assert(ry_snapshot_leave(stats, folder, "wait"));
	/* Nor is the file forgotten that it was to replace. */
	stream(&peer, 1, 2, 1e6);
	ck_assert(!ry_snapshot_leave(stats, "/dev/null/left", "wait"));
	ck_assert(ry_snapshot_withdraw(stats, false));
	ck_assert_int_eq(rmdir(folder), 0);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("history");
	TCase *tests = tcase_create("history");
	tcase_add_checked_fixture(tests, open_one_rail, close_stats);
	tcase_add_loop_test(tests, only_a_lasting_slowdown_sets_the_speed, 0, RY_ROWS(slowdowns));
	tcase_add_loop_test(tests, receives_are_a_wait_only_after_our_turn, 0, RY_ROWS(stances));
	tcase_add_test(tests, a_process_without_work_is_idle);
	tcase_add_test(tests, of_many_peers_the_telling_ones_are_listed);
	tcase_add_test(tests, the_file_tells_how_the_last_trouble_began);
	tcase_add_test(tests, a_failed_write_does_not_cost_the_next_cause_its_file);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
