#include "observe/books.h"

#include "cli/observe/output.h"
#include "stats/trace.h"

#include <string.h>
#include <unistd.h>

struct ry_ledger *open_ledger(const char *first, const char *second)
{
	struct ry_ledger_config config = {
		.host = "here",
		.provider = "tcp",
		.rail_count = second ? 2 : 1,
		.rails = { { first, 1000, false },
			   { second, 1000, second && strcmp(second, "spare") == 0 } },
	};
	struct ry_ledger *ledger = NULL;
	ry_ledgers_publish();
	ck_assert_int_eq(ry_ledger_open(&config, &ledger), 0);
	/* A ledger's clock never runs backwards, so from here on only the test moves it. */
	ledger->page->now += 3600 * RY_SECOND;
	return ledger;
}

struct ry_tally meet(struct ry_ledger *ledger, const char *host, uint32_t pid)
{
	struct ry_tally tally;
	ry_tally_init(&tally, ledger);
	ry_tally_name(&tally, host, pid, "10.0.0.1:7");
	return tally;
}

void send_taking(struct ry_tally *tally, unsigned rail, uint32_t size, uint64_t time)
{
	struct ry_send_tally send;
	ry_tally_send_began(tally, &send, size, 0);
	uint64_t began = ry_tally_chunk_began(tally, &send, rail, 0);
	tally->ledger->page->now += time;
	ry_tally_chunk_ended(tally, &send, rail, size, true, began, 0);
	ry_tally_send_ended(tally, &send);
	ry_ledger_tick(tally->ledger, tally->ledger->page->now);
}

struct ry_snapshot snapshot_self(void)
{
	struct ry_snapshot snapshot;
	ry_snapshot_take(&snapshot, &(struct ry_pid_list){ (pid_t[]){ getpid() }, 1 }, NULL);
	return snapshot;
}

static void print_screen(const struct ry_snapshot *snapshot, FILE *out)
{
	struct ry_screen screen = { .width = 120 };
	ry_screen_draw(&screen, snapshot);
	for (size_t i = 0; i < screen.count; i++)
		(void)fprintf(out, "%s\n", screen.lines[i].text);
	ry_screen_clear(&screen);
}

static void print_dump(enum output output, FILE *out)
{
	struct ry_dump dump = { .now = ry_now() };
	ry_source_read(getpid(), &dump.source);
	if (output == TRACE)
		ry_trace_write(out, (const struct ry_page *const *)dump.source.pages,
			       dump.source.page_count);
	else if (dump.source.page_count)
		(output == DUMP ? ry_dump_print : ry_dump_print_json)(&dump, out);
	ry_source_free(&dump.source);
}

char *print_self(enum output output)
{
	static void (*const printers[])(const struct ry_snapshot *,
					FILE *) = { ry_print_tables, ry_print_json,
						    ry_print_prometheus, print_screen };
	char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);
	ck_assert_ptr_nonnull(out);
	if (output < DUMP) {
		struct ry_snapshot snapshot = snapshot_self();
		printers[output](&snapshot, out);
		ry_snapshot_free(&snapshot);
	} else {
		print_dump(output, out);
	}
	ck_assert_int_eq(fclose(out), 0);
	return text;
}
