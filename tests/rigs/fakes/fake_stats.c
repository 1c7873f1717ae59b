/* Fills a stats page with made-up traffic, and prints it. */
#include "rigs/fakes/fake_stats.h"

#include "cli/observe/output.h"
#include "stats/trace.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct ry_stats *open_stats(const char *first, const char *second)
{
	struct ry_stats_config config = {
		.host = "here",
		.provider = "tcp",
		.rail_count = second ? 2 : 1,
		.rails = { { first, 1000, false },
			   { second, 1000, second && strcmp(second, "spare") == 0 } },
	};
	struct ry_stats *stats = NULL;
	ry_stats_publish();
	ck_assert_int_eq(ry_stats_open(&config, &stats), 0);
	/* A stats's clock never runs backwards, so from here on only the test moves it. */
	stats->page->now += 3600 * RY_SECOND;
	return stats;
}

struct ry_peer_stats meet(struct ry_stats *stats, const char *host, uint32_t pid)
{
	struct ry_peer_stats peer_stats;
	ry_peer_stats_init(&peer_stats, stats);
	ry_peer_stats_name(&peer_stats, host, pid, &(struct ry_launch){ 0 }, "10.0.0.1:7");
	return peer_stats;
}

void send_taking(struct ry_peer_stats *peer_stats, unsigned rail, uint32_t size, uint64_t time)
{
	struct ry_send_stats send;
	ry_stats_send_began(peer_stats, &send, size, 0);
	uint64_t began = ry_stats_chunk_began(peer_stats, &send, rail, 0);
	peer_stats->stats->page->now += time;
	ry_stats_chunk_ended(peer_stats, &send, rail, size, true, began, 0);
	ry_stats_send_ended(peer_stats, &send);
	ry_stats_tick(peer_stats->stats, peer_stats->stats->page->now);
}

struct ry_snapshot snapshot_self(void)
{
	struct ry_snapshot snapshot = { 0 };
	ry_snapshot_renew(&snapshot,
			  &(struct ry_pid_list){ .pids = (pid_t[]){ getpid() }, .count = 1 });
	return snapshot;
}

static void print_screen(const struct ry_snapshot *snapshot)
{
	struct ry_screen screen = { .width = 120 };
	ry_screen_draw(&screen, snapshot);
	for (size_t i = 0; i < screen.count; i++)
		puts(screen.lines[i].words.text);
	free(screen.lines);
}

static void print_dump(enum output output)
{
	struct ry_dump dump = { .now = ry_now() };
	ry_source_read(getpid(), &dump.source);
	if (output == TRACE)
		ry_trace_write(stdout, (const struct ry_page *const *)dump.source.pages,
			       dump.source.page_count);
	else if (dump.source.page_count)
		(output == DUMP ? ry_dump_print : ry_dump_print_json)(&dump);
	ry_source_free(&dump.source);
}

char *print_self(enum output output)
{
	static void (*const printers[])(const struct ry_snapshot *) = {
		ry_print_tables, ry_print_json, ry_print_prometheus, print_screen
	};
	char *text = NULL;
	size_t size;
	FILE *real_stdout = stdout;
	stdout = open_memstream(&text, &size);
	ck_assert_ptr_nonnull(stdout);
	if (output < DUMP) {
		struct ry_snapshot snapshot = snapshot_self();
		printers[output](&snapshot);
		ry_snapshot_free(&snapshot);
	} else {
		print_dump(output);
	}
	ck_assert_int_eq(fclose(stdout), 0);
	stdout = real_stdout;
	return text;
}
