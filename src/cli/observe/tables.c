#include <stdlib.h>

#include "base/system.h"
#include "cli/observe/output.h"
#include "cli/observe/units.h"
#include "cli/output.h"

static struct ry_cli_table begin_table(const char *subject)
{
	struct ry_cli_table table = { .alignment = "llrrrrrrrrrrrrr" };
	RY_TABLE_CELLS(&table, subject, "HEALTH", "SENT", "RECEIVED", "OUT", "IN", "WHILE BUSY",
		       "MESSAGES", "EAGER", "P50", "P99", "WAITED", "RETRIES", "FAILOVERS",
		       "ERRORS");
	return table;
}

static void add_row(struct ry_cli_table *table, const struct ry_row *row)
{
	RY_TABLE_CELLS(
		table, row->name, ry_verdict_name(row->verdict),
		ry_say_bytes((double)ry_bytes_of(&row->sent)).text,
		ry_say_bytes((double)ry_bytes_of(&row->received)).text,
		ry_say_rate(row->sending).text, ry_say_rate(row->receiving).text,
		ry_say_rate(ry_busy_speed(row)).text,
		ry_say_count((double)(ry_messages_of(&row->sent) + ry_messages_of(&row->received)))
			.text,
		ry_say_share(ry_eager_share(row)).text,
		ry_say_time(ry_quantile(&row->completion, 0.5)).text,
		ry_say_time(ry_quantile(&row->completion, 0.99)).text,
		ry_say_time((double)row->waiting_time / RY_SECOND).text,
		ry_say_count((double)row->retries).text, ry_say_count((double)row->failovers).text,
		ry_say_count((double)row->errors).text);
}

static void print_job(const struct ry_job *job, FILE *out)
{
	(void)fprintf(out, "Process %d (%s) on %s: %u engine%s over %s\n\n", job->pid, job->command,
		      job->host, job->engines, job->engines == 1 ? "" : "s", job->provider);
	struct ry_cli_table table = begin_table("RAIL");
	for (size_t i = 0; i < job->rail_count; i++)
		add_row(&table, &job->rails[i].row);
	ry_table_finish(&table, out);
	uint64_t unplaced = ry_bytes_of(&job->received_on_unknown_rail);
	if (unplaced)
		(void)fprintf(out, "%s more arrived without telling on which rail.\n",
			      ry_say_bytes((double)unplaced).text);
	if (!job->peer_count)
		return;

	(void)fputc('\n', out);
	size_t count;
	struct ry_ranked_peer *ranked = ry_rank_peers(job, 1, &count);
	table = begin_table("PEER");
	for (size_t i = 0; i < count; i++)
		add_row(&table, &ranked[i].peer->row);
	ry_table_finish(&table, out);
	free(ranked);
}

/* The findings come last, where a long listing leaves them in sight. */
void ry_print_tables(const struct ry_survey *survey, FILE *out)
{
	if (!survey->job_count && !survey->finding_count)
		(void)fputs(RY_NO_JOBS "\n", out);
	for (size_t i = 0; i < survey->job_count; i++) {
		print_job(&survey->jobs[i], out);
		if (i + 1 < survey->job_count || survey->finding_count)
			(void)fputc('\n', out);
	}
	for (size_t i = 0; i < survey->finding_count; i++)
		(void)fprintf(out, "! %s\n", survey->findings[i].text);
}
