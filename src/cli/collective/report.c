#include <math.h>
#include <string.h>

#include "base/log.h"
#include "base/parse.h"
#include "cli/collective/comparison.h"
#include "cli/json.h"
#include "cli/median.h"
#include "cli/table.h"

_Static_assert(RY_CONTENDERS_MAX + 2 <= RY_TABLE_MAX_COLUMNS, "each contender gets a column");

enum figure {
	MICROSECONDS,
	BANDWIDTH,
	CPU,
	FIGURES,
};

static const struct {
	const char *key, *title;
} figures[FIGURES] = {
	{ "time_us",
	  "Time per iteration, microseconds (and as a multiple of the first network's)" },
	{ "bus_gb_per_s", "Bus bandwidth, GB/s" },
	{ "cpu_s_per_gb", "CPU seconds per GB sent" },
};

static double figure_of_run(const struct ry_job *job, const struct ry_sample *samples, size_t index,
			    enum figure figure)
{
	if (figure == MICROSECONDS)
		return samples[index].seconds * 1e6;
	double gigabytes = 0;
	for (int rank = 0; rank < job->ranks; rank++) {
		struct ry_plan plan;
		ry_plan_make(&plan, &job->cases[index], rank, job->ranks);
		gigabytes += plan.bytes_sent / 1e9;
	}
	return figure == CPU ? samples[index].cpu_seconds / gigabytes
			     : gigabytes / job->ranks / samples[index].seconds;
}

/* NaN for a contender that failed. */
static double median_of(const struct ry_comparison *comparison, size_t contender, size_t index,
			enum figure figure)
{
	if (comparison->contenders[contender].error[0])
		return NAN;
	double values[RY_RUNS_MAX];
	for (int run = 0; run < comparison->runs; run++)
		values[run] = figure_of_run(&comparison->job,
					    comparison->contenders[contender].samples[run], index,
					    figure);
	return ry_median(values, (size_t)comparison->runs);
}

static double time_ratio(const struct ry_comparison *comparison, size_t contender, size_t index)
{
	return median_of(comparison, contender, index, MICROSECONDS) /
	       median_of(comparison, 0, index, MICROSECONDS);
}

static double start_seconds(const struct ry_comparison *comparison,
			    const struct ry_contender *contender)
{
	double values[RY_RUNS_MAX];
	memcpy(values, contender->start_seconds, sizeof(values));
	return contender->error[0] ? NAN : ry_median(values, (size_t)comparison->runs);
}

static void add_row(struct ry_table *table, const struct ry_comparison *comparison, size_t index,
		    enum figure figure)
{
	const struct ry_case *work = &comparison->job.cases[index];
	char size[RY_FORMAT_MAX];
	ry_format_size(work->size, size, sizeof(size));
	ry_table_cell(table, "%s", ry_pattern_names[work->pattern]);
	ry_table_cell(table, "%s", size);
	for (size_t i = 0; i < comparison->contender_count; i++) {
		double value = median_of(comparison, i, index, figure);
		double ratio = time_ratio(comparison, i, index);
		if (figure != MICROSECONDS || isnan(value))
			ry_table_number(table, value);
		else if (i == 0 || isnan(ratio))
			ry_table_cell(table, "%.1f", value);
		else
			ry_table_cell(table, "%.1f (%.2fx)", value, ratio);
	}
}

static bool print_figure(const struct ry_comparison *comparison, enum figure figure, FILE *stream)
{
	char alignment[RY_TABLE_MAX_COLUMNS + 1] = "l";
	memset(alignment + 1, 'r', comparison->contender_count + 1);
	struct ry_table table = { .alignment = alignment };
	ry_table_cell(&table, "pattern");
	ry_table_cell(&table, "size");
	for (size_t i = 0; i < comparison->contender_count; i++)
		ry_table_cell(&table, "%s", comparison->contenders[i].network.label);
	for (size_t index = 0; index < comparison->job.case_count; index++)
		add_row(&table, comparison, index, figure);
	(void)fprintf(stream, "\n%s\n", figures[figure].title);
	return ry_table_finish(&table, stream) == 0;
}

static void add_outcome(struct ry_table *table, const struct ry_job *job,
			const struct ry_contender *contender)
{
	const struct ry_nccl_evidence *evidence = &contender->evidence;
	char abi[16] = "", gpudirect[80] = "", registered[80] = "";
	if (evidence->abi)
		(void)snprintf(abi, sizeof(abi), " v%d", evidence->abi);
	if (evidence->gpudirect_connections)
		(void)snprintf(gpudirect, sizeof(gpudirect),
			       ", GPUDirect on %zu of %zu connections",
			       evidence->gpudirect_connections, evidence->connections);
	if (job->registered || evidence->user_registrations)
		(void)snprintf(registered, sizeof(registered), ", %zu user-buffer registrations",
			       evidence->user_registrations);
	ry_table_cell(table, "every element right, over %s%s%s%s", contender->nccl_name, abi,
		      gpudirect, registered);
}

static bool print_contenders(const struct ry_comparison *comparison, FILE *stream)
{
	struct ry_table table = { .alignment = "llrl" };
	ry_table_cell(&table, "network");
	ry_table_cell(&table, "given as");
	ry_table_cell(&table, "start, s");
	ry_table_cell(&table, "outcome");
	for (size_t i = 0; i < comparison->contender_count; i++) {
		const struct ry_contender *contender = &comparison->contenders[i];
		ry_table_cell(&table, "%s", contender->network.label);
		ry_table_cell(&table, "%s", contender->network.spec);
		ry_table_number(&table, start_seconds(comparison, contender));
		if (contender->error[0])
			ry_table_cell(&table, "FAILED: %s", contender->error);
		else
			add_outcome(&table, &comparison->job, contender);
	}
	return ry_table_finish(&table, stream) == 0;
}

bool ry_comparison_print_tables(const struct ry_comparison *comparison, FILE *stream)
{
	(void)fprintf(stream, "NCCL %s, %d ranks on %d x %s, median of %d run%s%s%s\n\n",
		      comparison->nccl_version, comparison->job.ranks, comparison->job.gpus,
		      comparison->gpu_name, comparison->runs, comparison->runs == 1 ? "" : "s",
		      comparison->job.registered ? ", registered buffers" : "",
		      comparison->job.graphs ? ", graph replay" : "");
	bool printed = print_contenders(comparison, stream);
	bool any_finished = false;
	for (size_t i = 0; i < comparison->contender_count; i++)
		any_finished |= !comparison->contenders[i].error[0];
	for (enum figure figure = 0; printed && any_finished && figure < FIGURES; figure++)
		printed = print_figure(comparison, figure, stream);
	if (!printed)
		RY_WARN("out of memory for the report");
	return printed;
}

static void write_result(struct ry_json *json, const struct ry_comparison *comparison,
			 size_t contender, size_t index)
{
	const struct ry_job *job = &comparison->job;
	ry_json_begin_object(json, NULL);
	ry_json_string(json, "pattern", ry_pattern_names[job->cases[index].pattern]);
	ry_json_integer(json, "size", (int64_t)job->cases[index].size);
	for (enum figure figure = 0; figure < FIGURES; figure++)
		ry_json_number(json, figures[figure].key,
			       median_of(comparison, contender, index, figure));
	ry_json_number(json, "time_ratio", time_ratio(comparison, contender, index));
	ry_json_begin_array(json, "run_times_us");
	for (int run = 0; run < comparison->runs; run++)
		ry_json_number(json, NULL,
			       figure_of_run(job, comparison->contenders[contender].samples[run],
					     index, MICROSECONDS));
	ry_json_end_array(json);
	ry_json_end_object(json);
}

static void write_evidence(struct ry_json *json, const struct ry_contender *contender)
{
	const struct ry_nccl_evidence *evidence = &contender->evidence;
	ry_json_number(json, "abi", evidence->abi ? (double)evidence->abi : (double)NAN);
	ry_json_integer(json, "connections", (int64_t)evidence->connections);
	ry_json_integer(json, "gpudirect_connections", (int64_t)evidence->gpudirect_connections);
	ry_json_integer(json, "user_registrations", (int64_t)evidence->user_registrations);
}

static void write_contender(struct ry_json *json, const struct ry_comparison *comparison, size_t i)
{
	const struct ry_contender *contender = &comparison->contenders[i];
	bool failed = contender->error[0];
	ry_json_begin_object(json, NULL);
	ry_json_string(json, "label", contender->network.label);
	ry_json_string(json, "spec", contender->network.spec);
	ry_json_string(json, "nccl_name", failed ? NULL : contender->nccl_name);
	ry_json_string(json, "error", failed ? contender->error : NULL);
	ry_json_number(json, "start_s", start_seconds(comparison, contender));
	ry_json_integer(json, "workers", contender->workers);
	write_evidence(json, contender);
	ry_json_begin_array(json, "results");
	for (size_t index = 0; !failed && index < comparison->job.case_count; index++)
		write_result(json, comparison, i, index);
	ry_json_end_array(json);
	ry_json_end_object(json);
}

void ry_comparison_print_json(const struct ry_comparison *comparison, FILE *stream)
{
	struct ry_json json = { .stream = stream };
	ry_json_begin_object(&json, NULL);
	ry_json_string(&json, "nccl_version", comparison->nccl_version);
	ry_json_string(&json, "nccl_path", comparison->nccl_path);
	ry_json_string(&json, "gpu", comparison->gpu_name);
	ry_json_integer(&json, "gpus", comparison->job.gpus);
	ry_json_integer(&json, "ranks", comparison->job.ranks);
	ry_json_integer(&json, "runs", comparison->runs);
	ry_json_bool(&json, "register", comparison->job.registered);
	ry_json_bool(&json, "graph", comparison->job.graphs);
	ry_json_begin_array(&json, "networks");
	for (size_t i = 0; i < comparison->contender_count; i++)
		write_contender(&json, comparison, i);
	ry_json_end_array(&json);
	ry_json_end_object(&json);
}
