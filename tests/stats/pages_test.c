/* The life of a page: who can read it, what it survives, and what a reader makes of a bad one. */
#include "rigs/fakes/fake_stats.h"
#include "stats/waits.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOBODY 65534

static enum ry_read_error obstacle_of(pid_t pid)
{
	struct ry_source source;
	ry_source_read(pid, &source);
	enum ry_read_error error = source.error;
	ry_source_free(&source);
	return error;
}

static void expect_child_status(pid_t child, int expected)
{
	int status;
	ck_assert_int_eq(waitpid(child, &status, 0), child);
	ck_assert(WIFEXITED(status));
	ck_assert_int_eq(WEXITSTATUS(status), expected);
}

START_TEST(only_the_user_can_read_it_and_nobody_can_shrink_it)
{
	struct ry_stats *stats = open_stats("eth0", NULL);
	struct stat file;
	ck_assert_int_eq(fstat(stats->fd, &file), 0);
	ck_assert_int_eq(file.st_mode & 0777, 0400);
	ck_assert_int_eq(file.st_nlink, 0);
	ck_assert_int_lt(file.st_blocks * 512, 256 * RY_KIB);
	ck_assert_int_eq(ftruncate(stats->fd, 0), -1);
	ck_assert_int_eq(obstacle_of(getpid()), RY_READ_OK);
	ry_stats_close(stats);
	ck_assert_int_eq(obstacle_of(getpid()), RY_READ_NO_PAGE);
}
END_TEST

START_TEST(a_process_that_may_not_be_read_is_reported_so)
{
	struct ry_stats *stats = open_stats("eth0", NULL);
	ck_assert_int_eq(prctl(PR_SET_DUMPABLE, 0), 0);
	pid_t child = fork();
	if (!child)
		_exit(geteuid() == 0 && setuid(NOBODY) ? RY_READ_DENIED + 100
						       : (int)obstacle_of(getppid()));
	int status;
	ck_assert_int_eq(waitpid(child, &status, 0), child);
	ck_assert_int_eq(prctl(PR_SET_DUMPABLE, 1), 0);
	ry_stats_close(stats);
	RY_SKIP_UNLESS(WEXITSTATUS(status) < 100, "there is no other user to become");
	ck_assert_int_eq(WEXITSTATUS(status), RY_READ_DENIED);
}
END_TEST

START_TEST(a_child_neither_shows_nor_changes_its_parents_page)
{
	struct ry_stats *stats = open_stats("eth0", NULL);
	struct ry_peer_stats peer_stats = meet(stats, "there", 7);
	ry_stats_eager_sent(&peer_stats, 5);
	pid_t child = fork();
	if (!child) {
		ry_stats_eager_sent(&peer_stats, 100);
		_exit(fcntl(stats->fd, F_GETFD) < 0 ? (int)obstacle_of(getpid()) : 100);
	}
	expect_child_status(child, RY_READ_NO_PAGE);
	ck_assert_uint_eq(peer_stats.sending->eager_bytes, 5);
	ry_stats_close(stats);
}
END_TEST

START_TEST(without_shared_memory_counting_goes_on_in_private)
{
	int resource = _i ? RLIMIT_FSIZE : RLIMIT_NOFILE;
	struct rlimit old;
	ck_assert_int_eq(getrlimit(resource, &old), 0);
	ck_assert(!setrlimit(resource, &(struct rlimit){ _i ? RY_MIB : 0, old.rlim_max }));
	struct ry_stats *stats = open_stats("eth0", NULL);
	ck_assert_int_eq(setrlimit(resource, &old), 0);
	struct ry_peer_stats peer_stats = meet(stats, "there", 7);
	send_taking(&peer_stats, 0, 1000, RY_US);
	ck_assert_uint_eq(peer_stats.sending->bulk_bytes, 1000);
	ck_assert_int_eq(obstacle_of(getpid()), RY_READ_NO_PAGE);
	ry_stats_close(stats);
}
END_TEST

START_TEST(totals_outlive_engines_and_pages_do_not_pile_up)
{
	struct ry_stats *lasting = open_stats("eth0", NULL);
	for (int i = 0; i < 20; i++) {
		struct ry_stats *stats = open_stats("eth1", NULL);
		struct ry_peer_stats peer_stats = meet(stats, "there", 7);
		ry_stats_path(&peer_stats, 0, 0, RY_HEALTH_DOWN);
		ry_stats_eager_sent(&peer_stats, 10);
		ry_stats_close(stats);
	}
	struct ry_source source;
	ry_source_read(getpid(), &source);
	ck_assert_uint_eq(source.page_count, 2);
	ck_assert_uint_eq(source.pages[0]->peer_count + source.pages[1]->peer_count, 3);
	ry_source_free(&source);
	struct ry_snapshot snapshot = snapshot_self();
	ck_assert_uint_eq(snapshot.jobs->engines, 1);
	ck_assert_uint_eq(snapshot.jobs->rails[1].row.sent.eager_bytes, 200);
	ck_assert_int_eq(snapshot.jobs->peers->row.verdict, RY_VERDICT_GONE);
	ck_assert_uint_eq(snapshot.finding_count, 0);
	ry_snapshot_free(&snapshot);
	ry_stats_close(lasting);
}
END_TEST

START_TEST(totals_outlive_peers_and_only_the_latest_keep_their_names)
{
	struct ry_stats *stats = open_stats("eth0", NULL);
	struct ry_peer_stats lasting = meet(stats, "lasting", 1);
	for (uint32_t pid = 2; pid < 1002; pid++) {
		struct ry_peer_stats passing = meet(stats, "passing", pid);
		ck_assert_uint_ne(passing.index, lasting.index);
		ck_assert_uint_eq(passing.counters->rails[0].sent.eager_bytes, 0);
		ry_stats_eager_sent(&passing, 10);
		ry_stats_remove_peer(stats, passing.index);
	}
	const struct ry_page *page = stats->page;
	ck_assert_uint_lt(page->peer_count, 70);
	ck_assert_uint_eq(meet(stats, "passing", 990).counters->rails[0].sent.eager_bytes, 10);
	unsigned named_meetings = 0;
	for (uint64_t i = 0; i < page->event_count; i++)
		named_meetings += page->events[i].kind == RY_EVENT_PEER_MET &&
				  page->events[i].peer != RY_OTHER_PEERS;
	ck_assert_uint_eq(named_meetings, page->peer_count);
	struct ry_snapshot snapshot = snapshot_self();
	ck_assert_uint_eq(snapshot.jobs->rails[0].row.sent.eager_bytes, 10000);
	ry_snapshot_free(&snapshot);
	ry_stats_close(stats);
}
END_TEST

START_TEST(peers_past_the_limit_share_one_entry)
{
	struct ry_stats *stats = open_stats("eth0", NULL);
	for (uint32_t pid = 1; pid < RY_PAGE_PEERS + 10; pid++) {
		struct ry_peer_stats peer_stats = meet(stats, "there", pid);
		ry_stats_eager_received(&peer_stats, 3);
	}
	struct ry_snapshot snapshot = snapshot_self();
	ck_assert_uint_eq(snapshot.jobs->peer_count, RY_PAGE_PEERS);
	ck_assert_str_eq(snapshot.jobs->peers->row.name, "other peers");
	ck_assert_uint_eq(snapshot.jobs->peers->row.received.eager_messages, 10);
	ck_assert_uint_eq(snapshot.jobs->rails->row.received.eager_bytes, 3 * (RY_PAGE_PEERS + 9));
	ry_snapshot_free(&snapshot);
	ry_stats_close(stats);
}
END_TEST

START_TEST(a_full_list_keeps_the_oldest_waits)
{
	struct ry_stats *stats = open_stats("eth0", NULL);
	const uint64_t count = 3 * RY_PAGE_WAITS;
	ry_waits_begin(stats);
	for (uint64_t i = 0; i < count; i++)
		ry_waits_add(stats, &(struct ry_wait){ .age = i * 7 % count * RY_SECOND });
	ry_waits_end(stats);
	struct ry_waits *waits = &stats->page->waits;
	ry_waits_sort(waits);
	ck_assert_uint_eq(waits->total, count);
	for (uint64_t i = 0; i < RY_PAGE_WAITS; i++)
		ck_assert_uint_eq(waits->list[i].age / RY_SECOND, count - 1 - i);
	char text[500];
	ry_waits_summarize(stats->page, 1, text, sizeof(text));
	ck_assert_ptr_nonnull(strstr(text, "; and 1533 more."));
	ry_waits_summarize(stats->page, 1, text, 20);
	ck_assert_uint_lt(strlen(text), 20);
	ry_stats_close(stats);
}
END_TEST

static const struct {
	size_t offset;
	uint32_t value;
	enum ry_read_error error;
} damages[] = {
	{ offsetof(struct ry_page, magic), 1, RY_READ_DAMAGED },
	{ offsetof(struct ry_page, version), RY_PAGE_VERSION + 1, RY_READ_VERSION },
	{ offsetof(struct ry_page, pid), 0, RY_READ_NO_PAGE },
	{ offsetof(struct ry_page, rail_count), 0, RY_READ_DAMAGED },
	{ offsetof(struct ry_page, rail_count), RY_PAGE_RAILS + 1, RY_READ_DAMAGED },
	{ offsetof(struct ry_page, peer_count), 0, RY_READ_DAMAGED },
	{ offsetof(struct ry_page, peer_count), UINT32_MAX, RY_READ_DAMAGED },
};

START_TEST(a_page_that_makes_no_sense_is_refused)
{
	struct ry_stats *stats = open_stats("eth0", NULL);
	struct ry_page sound = *stats->page;
	memcpy((char *)stats->page + damages[_i].offset, &damages[_i].value, sizeof(uint32_t));
	ck_assert_int_eq(obstacle_of(getpid()), damages[_i].error);
	*stats->page = sound;
	ry_stats_close(stats);
}
END_TEST

/* Small values make valid indices and kinds, and large ones the rest. */
static void scribble(unsigned char *at, const unsigned char *end, unsigned seed)
{
	for (unsigned variety = seed % 4; at < end; at++) {
		unsigned value = (unsigned)rand_r(&seed);
		*at = variety == 0 ? 0xff : variety == 1 ? value : value % 5 ? 0 : value / 5 % 16;
	}
}

START_TEST(any_contents_give_output_that_only_shows)
{
	struct ry_stats *stats = open_stats("eth0", "eth1");
	struct ry_page *page = stats->page;
	for (uint32_t pid = 1; pid < 8; pid++)
		meet(stats, "there", pid);
	scribble((unsigned char *)&page->now, (unsigned char *)&page->peers[8], (unsigned)_i);
	for (enum output output = TABLES; output < OUTPUTS; output++) {
		char *text = print_self(output);
		ck_assert_uint_gt(strlen(text), 100);
		for (const char *at = text; *at; at++)
			if ((unsigned char)*at < ' ' && *at != '\n')
				ck_abort_msg("output %d has the byte %d", output, *at);
		free(text);
	}
	ry_stats_close(stats);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("pages");
	TCase *cases = tcase_create("pages");
	tcase_set_timeout(cases, 60);
	tcase_add_test(cases, only_the_user_can_read_it_and_nobody_can_shrink_it);
	tcase_add_test(cases, a_process_that_may_not_be_read_is_reported_so);
	tcase_add_test(cases, a_child_neither_shows_nor_changes_its_parents_page);
	tcase_add_loop_test(cases, without_shared_memory_counting_goes_on_in_private, 0, 2);
	tcase_add_test(cases, totals_outlive_engines_and_pages_do_not_pile_up);
	tcase_add_test(cases, totals_outlive_peers_and_only_the_latest_keep_their_names);
	tcase_add_test(cases, peers_past_the_limit_share_one_entry);
	tcase_add_test(cases, a_full_list_keeps_the_oldest_waits);
	tcase_add_loop_test(cases, a_page_that_makes_no_sense_is_refused, 0, RY_ROWS(damages));
	tcase_add_loop_test(cases, any_contents_give_output_that_only_shows, 0, 8);
	suite_add_tcase(suite, cases);
	return ry_run_suite(suite);
}
