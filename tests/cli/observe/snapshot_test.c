/* From what an engine counts to what the commands say. */
#include "cli/output.h"
#include "rigs/fakes/fake_stats.h"
#include "stats/trace.h"
#include "stats/waits.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct ry_stats *stats;
static struct ry_snapshot snapshot;

static void clean_up(void)
{
	ry_snapshot_free(&snapshot);
	ry_stats_close(stats);
	stats = NULL;
}

static void expect_printed(enum output output, const char *part)
{
	char *text = print_self(output);
	ck_assert_msg(strstr(text, part), "no '%s' in: %.3000s", part, text);
	free(text);
}

static void stream(struct ry_peer_stats *peer_stats, unsigned rail, int count, uint64_t time_each)
{
	for (int i = 0; i < count; i++)
		send_taking(peer_stats, rail, RY_MIB, time_each);
}

START_TEST(a_striped_message_is_one_for_its_peer_and_chunks_for_its_rails)
{
	stats = open_stats("eth0", "eth1");
	struct ry_peer_stats peer_stats = meet(stats, "there", 7);
	struct ry_send_stats send;
	ry_stats_send_began(&peer_stats, &send, 1000, 0);
	ry_stats_chunk_ended(&peer_stats, &send, 0, 384, true, 0, 0);
	ry_stats_chunk_ended(&peer_stats, &send, 0, 384, true, 0, 0);
	ry_stats_chunk_ended(&peer_stats, &send, 1, 232, false, 0, 0); /* It landed all the same. */
	ry_stats_retry(&peer_stats, 1);
	ry_stats_send_ended(&peer_stats, &send);
	struct ry_receive_stats receive = { 384, { 1, 0, 1 } };
	ry_stats_bulk_received(&peer_stats, &receive, 0x7, 1000, 0);
	ry_stats_bulk_received(&peer_stats, &receive, 0x22, 1000,
			       0); /* with a chunk past its end */

	snapshot = snapshot_self();
	const struct ry_row *eth0 = &snapshot.jobs->rails[0].row,
			    *eth1 = &snapshot.jobs->rails[1].row;
	const struct ry_row *peer = &snapshot.jobs->peers->row;
	ck_assert(eth0->sent.bulk_bytes == 768 && eth0->sent.bulk_messages == 2);
	ck_assert(eth1->sent.bulk_bytes == 232 && eth1->sent.bulk_messages == 1);
	ck_assert(peer->sent.bulk_bytes == 1000 && peer->sent.bulk_messages == 1);
	ck_assert(eth0->retries == 0 && eth1->retries == 1 && peer->retries == 1);
	ck_assert(eth0->received.bulk_bytes == 768 && eth1->received.bulk_bytes == 616);
	ck_assert_uint_eq(snapshot.jobs->received_on_unknown_rail.bulk_bytes, 616);
	ck_assert(peer->received.bulk_bytes == 2000 && peer->received.bulk_messages == 2);
}
END_TEST

START_TEST(beside_a_standby_untold_bytes_go_to_the_channels_rail)
{
	stats = open_stats("eth0", "spare");
	struct ry_peer_stats peer_stats = meet(stats, "there", 7);
	ry_stats_receive_on(&peer_stats, _i);
	ry_stats_bulk_received(&peer_stats, &(struct ry_receive_stats){ .chunk_size = 384 }, 0,
			       1000, 0);
	snapshot = snapshot_self();
	ck_assert_uint_eq(snapshot.jobs->rails[_i].row.received.bulk_bytes, 1000);
}
END_TEST

START_TEST(samples_stand_for_the_rest)
{
	stats = open_stats("eth0", NULL);
	struct ry_peer_stats peer_stats = meet(stats, "there", 7);
	for (int i = 0; i < 610; i++) {
		/* After a pause the next one is timed, and stands for those that were skipped. */
		if (i == 609)
			ry_stats_tick(stats, stats->page->now + RY_SECOND);
		send_taking(&peer_stats, 0, 20000, 16 * RY_US);
	}
	ck_assert_uint_lt(stats->page->event_count, 610);
	stream(&peer_stats, 0, 10, 1025 * RY_US);
	snapshot = snapshot_self();
	const struct ry_histogram *histogram = &snapshot.jobs->peers->row.completion;
	ck_assert(histogram->buckets[4] == 610 && histogram->buckets[11] == 10);
	ck_assert_double_eq(ry_quantile(histogram, 0.5), 16e-6);
	ck_assert_double_eq(ry_quantile(histogram, 0.99), 2048e-6);
	expect_printed(PROMETHEUS, "rail=\"eth0\",le=\"0.001024\"} 610\n");
	expect_printed(PROMETHEUS, "rail=\"eth0\",le=\"+Inf\"} 620\n");
	expect_printed(PROMETHEUS, "rail=\"eth0\"} 0.020010000\n");
}
END_TEST

static const struct {
	const char *name;
	int messages;
	uint32_t size;
	uint64_t time_each;
	enum ry_verdict verdict;
} second_rails[] = {
	{ "eth1", 8, RY_MIB, 2 * RY_MS, RY_VERDICT_SLOW },
	{ "eth1", 1, RY_MIB, RY_SECOND, RY_VERDICT_SLOW },
	{ "eth1", 8, RY_MIB, RY_MS, RY_VERDICT_OK },	  /* few bytes, but as fast */
	{ "eth1", 1, RY_MIB, 20 * RY_MS, RY_VERDICT_OK }, /* too little to tell */
	{ "eth1", 999, 20000, RY_MS, RY_VERDICT_OK },	  /* all latency */
	{ "eth1", 0, 0, 0, RY_VERDICT_IDLE },
	{ "spare", 8, RY_MIB, 9 * RY_MS, RY_VERDICT_STANDBY },
};

START_TEST(a_rail_is_judged_by_its_speed_while_busy)
{
	stats = open_stats("eth0", second_rails[_i].name);
	struct ry_peer_stats peer_stats = meet(stats, "there", 7);
	stream(&peer_stats, 0, 200, RY_MS);
	for (int i = 0; i < second_rails[_i].messages; i++) {
		send_taking(&peer_stats, 1, second_rails[_i].size, second_rails[_i].time_each);
		stats->page->now += RY_SECOND;
	}
	snapshot = snapshot_self();
	ck_assert_int_eq(snapshot.jobs->rails[0].row.verdict, RY_VERDICT_OK);
	ck_assert_int_eq(snapshot.jobs->rails[1].row.verdict, second_rails[_i].verdict);
	ck_assert_uint_eq(snapshot.finding_count, ry_is_trouble(second_rails[_i].verdict));
}
END_TEST

START_TEST(a_rail_that_recovers_is_forgiven)
{
	stats = open_stats("eth0", "eth1");
	struct ry_peer_stats peer_stats = meet(stats, "there", 7);
	stream(&peer_stats, 0, 100, RY_MS);
	stream(&peer_stats, 1, 10000, 10 * RY_MS);
	expect_printed(TABLES, "839 Mb/s while busy, against 8.39 Gb/s.");
	stream(&peer_stats, 1, 500, RY_MS);
	snapshot = snapshot_self();
	ck_assert_uint_eq(snapshot.finding_count, 0);
}
END_TEST

START_TEST(a_lone_rail_is_compared_with_those_of_other_processes)
{
	for (int i = 0; i < 3; i++) {
		ry_stats_close(stats);
		stats = open_stats((char[]){ 'n', (char)('0' + i), '\0' }, NULL);
		struct ry_peer_stats peer_stats = meet(stats, "there", 7);
		stream(&peer_stats, 0, 8, i == 1 ? 5 * RY_MS : RY_MS);
		struct ry_source source;
		ry_source_read(getpid(), &source);
		ry_snapshot_add(&snapshot, &source);
		ry_source_free(&source);
	}
	ry_snapshot_judge(&snapshot);
	ck_assert_uint_eq(snapshot.finding_count, 1);
	ck_assert_str_eq(snapshot.findings->name, "n1");
}
END_TEST

START_TEST(the_peers_in_trouble_come_first)
{
	stats = open_stats("eth0", NULL);
	for (uint32_t pid = 1; pid <= 30; pid++) {
		struct ry_peer_stats peer_stats = meet(stats, "there", pid);
		stream(&peer_stats, 0, 8, pid == 17 ? 10 * RY_MS : RY_MS + pid);
		if (pid == 5)
			ry_peer_stats_tick(&peer_stats, RY_PRESENCE_SILENT, 1, RY_MS);
	}
	snapshot = snapshot_self();
	size_t count;
	struct ry_peer_row *ranked = ry_rank_peers(snapshot.jobs, 1, &count);
	ck_assert(ranked[0].pid == 5 && ranked[1].pid == 17 && ranked[2].pid == 30);
	free(ranked);
	ck_assert_uint_eq(snapshot.finding_count, 2);
	expect_printed(SCREEN, "! there (process 17) is slow");
	expect_printed(SCREEN, "! there (process 5) does not answer");
	expect_printed(SCREEN, "and 10 more");
}
END_TEST

START_TEST(a_rail_is_as_healthy_as_its_best_path_to_each_peer)
{
	stats = open_stats("eth0", "eth1");
	struct ry_peer_stats one = meet(stats, "one", 1), two = meet(stats, "two", 2);
	ry_stats_path(&one, 0, 0, RY_HEALTH_DOWN);
	ry_stats_path(&one, 0, 1, RY_HEALTH_UP);
	ry_stats_path(&one, 1, 1, RY_HEALTH_UNREACHABLE);
	expect_printed(TABLES, "\neth0  ok ");
	expect_printed(TABLES, "! eth1 reaches no peer");
	ry_stats_path(&two, 0, 0, RY_HEALTH_HELD_OFF);
	expect_printed(TABLES, "! eth0 is down for 1 of 2 peers");
	ry_peer_stats_tick(&two, RY_PRESENCE_GONE, 0, 0);
	expect_printed(TABLES, "\neth0  ok ");
}
END_TEST

START_TEST(rates_come_from_two_snapshots)
{
	stats = open_stats("eth0", NULL);
	struct ry_peer_stats old = meet(stats, "node9", 7);
	ry_stats_eager_sent(&old, 5000);
	struct ry_snapshot earlier = snapshot_self();
	ck_assert(isnan(earlier.jobs->rails->row.sending));
	struct ry_peer_stats new = meet(stats, "node10", 7);
	ry_stats_eager_sent(&old, 600);
	ry_stats_eager_received(&new, 80);
	ry_peer_stats_tick(&new, RY_PRESENCE_ANSWERING, 1, RY_SECOND); /* It delivered meanwhile. */
	ry_peer_stats_tick(&new, RY_PRESENCE_ANSWERING, 1, RY_SECOND);
	snapshot = snapshot_self();
	snapshot.taken_at = earlier.taken_at + 2 * RY_SECOND;
	ry_snapshot_compare(&snapshot, &earlier);
	ry_snapshot_free(&earlier);
	const struct ry_row *rail = &snapshot.jobs->rails->row;
	ck_assert(rail->sending == 300 && rail->receiving == 40 && rail->messages == 1);
	ck_assert_double_eq(snapshot.jobs->peers[0].row.sending, 300);
	ck_assert_double_eq(snapshot.jobs->peers[1].row.waiting, 0.5);
}
END_TEST

START_TEST(the_recorder_keeps_the_latest_events)
{
	stats = open_stats("eth0", NULL);
	struct ry_peer_stats peer_stats = meet(stats, "there", 7);
	for (uint32_t comm = 1; comm <= RY_PAGE_EVENTS + 5; comm++)
		ry_stats_error(&peer_stats, comm, RY_FAILURE_NONE);
	char *trace = print_self(TRACE);
	ck_assert(!strstr(trace, "comm 5 ") && strstr(trace, "comm 6 "));
	ck_assert(strstr(trace, "comm 6 ") < strstr(trace, "comm 4101 "));
	free(trace);
}
END_TEST

START_TEST(a_trace_that_cannot_be_saved_is_explained_once)
{
	stats = open_stats("eth0", NULL);
	char text[200];
	ry_trace_save(stats, "/dev/null/traces", text, sizeof(text));
	ck_assert_str_eq(text, " Cannot write a trace in /dev/null/traces (RAILYARD_TRACE_DIR): "
			       "Not a directory.");
	ry_trace_save(stats, "/dev/null/traces", text, sizeof(text));
	ck_assert_str_eq(text, "");
}
END_TEST

/* An escape sequence, a line break, quoting, a format, a C1 control, a bad byte and a bidi mark. */
static const char hostile[] = "\033[2J\n\"\\%s\xc2\x9b\x9b\xe2\x80\xae\xe2\x80\xac\xc3\xa9";
static const char *const as_shown[OUTPUTS] = {
	[TABLES] = "?[2J?\"\\%s?????????\xc3\xa9",
	[JSON] = "?[2J?\\\"\\\\%s?????????\\u00E9",
	[PROMETHEUS] = "?[2J?\\\"\\\\%s?????????\xc3\xa9",
	[SCREEN] = "?[2J?\"\\%s?????????\xc3\xa9",
	[DUMP] = "?[2J?\"\\%s?????????\xc3\xa9",
	[DUMP_JSON] = "?[2J?\\\"\\\\%s?????????\\u00E9",
	[TRACE] = "?[2J?\\\"\\\\%s???????????",
};

START_TEST(names_from_outside_stay_text)
{
	stats = open_stats(hostile, NULL);
	memcpy(stats->page->launch.job, hostile, sizeof(hostile));
	struct ry_peer_stats peer_stats;
	ry_peer_stats_init(&peer_stats, stats);
	ry_peer_stats_name(&peer_stats, hostile, 7, &stats->page->launch, hostile);
	memcpy(stats->page->host, hostile, sizeof(hostile));
	memcpy(stats->page->provider, hostile, sizeof(hostile));
	ry_stats_path(&peer_stats, 0, 0, RY_HEALTH_DOWN);
	stream(&peer_stats, 0, 1, RY_MS);
	ry_waits_begin(stats);
	ry_waits_add(stats, &(struct ry_wait){ .peer = peer_stats.index });
	ry_waits_end(stats);
	char *text = print_self(_i);
	int shown = 0;
	for (const char *at = text; (at = strstr(at, "[2J")); at++, shown++) {
		/* The plugin writes records too, as it does traces. */
		const char *records = strstr(text, "\"records\"");
		const char *expected = as_shown[records && at > records ? TRACE : _i];
		ck_assert_msg(strncmp(at - 1, expected, strlen(expected)) == 0, "%.60s", at);
	}
	ck_assert_int_ge(shown, 4);
	free(text);
}
END_TEST

START_TEST(amounts_have_three_digits)
{
	ck_assert_str_eq(ry_say_rate(124.95e6).text, "1.00 Gb/s");
	ck_assert_str_eq(ry_say_bytes(999).text, "999 B");
	ck_assert_str_eq(ry_say_bytes(10 * RY_MIB).text, "10.0 MiB");
	ck_assert_str_eq(ry_say_time(4000).text, "4000 s");
	ck_assert_str_eq(ry_say_count(NAN).text, "-");
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("snapshot");
	TCase *cases = tcase_create("snapshot");
	tcase_add_checked_fixture(cases, NULL, clean_up);
	tcase_add_test(cases, a_striped_message_is_one_for_its_peer_and_chunks_for_its_rails);
	tcase_add_loop_test(cases, beside_a_standby_untold_bytes_go_to_the_channels_rail, 0, 2);
	tcase_add_test(cases, samples_stand_for_the_rest);
	tcase_add_loop_test(cases, a_rail_is_judged_by_its_speed_while_busy, 0,
			    RY_ROWS(second_rails));
	tcase_add_test(cases, a_rail_that_recovers_is_forgiven);
	tcase_add_test(cases, a_lone_rail_is_compared_with_those_of_other_processes);
	tcase_add_test(cases, the_peers_in_trouble_come_first);
	tcase_add_test(cases, a_rail_is_as_healthy_as_its_best_path_to_each_peer);
	tcase_add_test(cases, rates_come_from_two_snapshots);
	tcase_add_test(cases, the_recorder_keeps_the_latest_events);
	tcase_add_test(cases, a_trace_that_cannot_be_saved_is_explained_once);
	tcase_add_loop_test(cases, names_from_outside_stay_text, 0, OUTPUTS);
	tcase_add_test(cases, amounts_have_three_digits);
	suite_add_tcase(suite, cases);
	return ry_run_suite(suite);
}
