/* A finished comparison, as tables and as JSON. */
#include <math.h>
#include <string.h>

#include "cli/collective/comparison.h"

_Static_assert(RY_CONTENDERS_MAX + 2 <= RY_TABLE_MAX_COLUMNS, "each contender gets a column");

enum figure {
	MICROSECONDS,
	BANDWIDTH,
	CPU,
	FIGURES,
};

static const char *const titles[FIGURES] = {
	"Time per iteration, microseconds (and as a multiple of the first network's)",
	"Bus bandwidth, GB/s",
	"CPU seconds per GB sent",
};

static double figure_of_run(const struct ry_nccl_job *job, const struct ry_sample *samples,
			    size_t index, enum figure figure)
{
	if (figure == MICROSECONDS)
		return samples[index].seconds * 1e6;
	double gigabytes = 0;
	for (int rank = 0; rank < job->ranks; rank++) {
		struct ry_collective_plan plan;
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

static struct ry_words say_figure(const struct ry_comparison *comparison, size_t contender,
				  size_t index, enum figure figure)
{
	double value = median_of(comparison, contender, index, figure);
	double ratio = time_ratio(comparison, contender, index);
	if (figure != MICROSECONDS || isnan(value))
		return ry_say_number(value);
	return ry_say(contender == 0 || isnan(ratio) ? "%.1f" : "%.1f (%.2fx)", value, ratio);
}

static void print_figure(const struct ry_comparison *comparison, enum figure figure)
{
	char alignment[RY_TABLE_MAX_COLUMNS + 1] = "l";
	memset(alignment + 1, 'r', comparison->contender_count + 1);
	struct ry_cli_table table = { .alignment = alignment };
	RY_TABLE_CELLS(&table, "pattern", "size");
	for (size_t i = 0; i < comparison->contender_count; i++)
		RY_TABLE_CELLS(&table, comparison->contenders[i].network.label);
	for (size_t index = 0; index < comparison->job.case_count; index++) {
		const struct ry_nccl_case *work = &comparison->job.cases[index];
		RY_TABLE_CELLS(&table, ry_pattern_names[work->pattern],
			       ry_say_size(work->size).text);
		for (size_t i = 0; i < comparison->contender_count; i++)
			RY_TABLE_CELLS(&table, say_figure(comparison, i, index, figure).text);
	}
	printf("\n%s\n", titles[figure]);
	ry_table_finish(&table, stdout);
}

static struct ry_words say_outcome(const struct ry_nccl_job *job,
				   const struct ry_contender *contender)
{
	const struct ry_nccl_evidence *seen = &contender->evidence;
	if (contender->error[0])
		return ry_say("FAILED: %s", contender->error);
	struct ry_words words = ry_say("every element right, over %s", contender->nccl_name);
	if (seen->abi)
		words = ry_say("%s v%d", words.text, seen->abi);
	if (*seen->tuner)
		words = ry_say("%s, tuner %s", words.text, seen->tuner);
	if (seen->gpudirect_connections)
		words = ry_say("%s, GPUDirect on %zu of %zu connections", words.text,
			       seen->gpudirect_connections, seen->connections);
	if (job->registered || seen->user_registrations)
		words = ry_say("%s, %zu user-buffer registrations", words.text,
			       seen->user_registrations);
	return words;
}

void ry_comparison_print_tables(const struct ry_comparison *comparison)
{
	printf("NCCL %s, %d ranks on %d x %s, median of %d run%s%s%s\n\n", comparison->nccl_version,
	       comparison->job.ranks, comparison->job.gpus, comparison->gpu_name, comparison->runs,
	       RY_PLURAL(comparison->runs),
	       comparison->job.registered ? ", registered buffers" : "",
	       comparison->job.graphs ? ", graph replay" : "");
	struct ry_cli_table table = { .alignment = "llrl" };
	RY_TABLE_CELLS(&table, "network", "given as", "start, s", "outcome");
	bool any_finished = false;
	for (size_t i = 0; i < comparison->contender_count; i++) {
		const struct ry_contender *contender = &comparison->contenders[i];
		RY_TABLE_CELLS(&table, contender->network.label, contender->network.spec,
			       ry_say_number(start_seconds(comparison, contender)).text,
			       say_outcome(&comparison->job, contender).text);
		any_finished |= !contender->error[0];
	}
	ry_table_finish(&table, stdout);
	for (enum figure figure = 0; any_finished && figure < FIGURES; figure++)
		print_figure(comparison, figure);
}

static json_t *result_json(const struct ry_comparison *comparison, size_t contender, size_t index)
{
	const struct ry_nccl_job *job = &comparison->job;
	json_t *times = json_array();
	for (int run = 0; run < comparison->runs; run++) {
		const struct ry_sample *samples = comparison->contenders[contender].samples[run];
		json_array_append_new(
			times, ry_json_number(figure_of_run(job, samples, index, MICROSECONDS)));
	}
	return RY_JSON_OBJECT(
		{ "pattern", ry_json_text(ry_pattern_names[job->cases[index].pattern]) },
		{ "size", ry_json_count(job->cases[index].size) },
		{ "time_us",
		  ry_json_number(median_of(comparison, contender, index, MICROSECONDS)) },
		{ "bus_gb_per_s",
		  ry_json_number(median_of(comparison, contender, index, BANDWIDTH)) },
		{ "cpu_s_per_gb", ry_json_number(median_of(comparison, contender, index, CPU)) },
		{ "time_ratio", ry_json_number(time_ratio(comparison, contender, index)) },
		{ "run_times_us", times });
}

static json_t *contender_json(const struct ry_comparison *comparison, size_t i)
{
	const struct ry_contender *contender = &comparison->contenders[i];
	const struct ry_nccl_evidence *evidence = &contender->evidence;
	bool failed = contender->error[0];
	json_t *results = json_array();
	for (size_t index = 0; !failed && index < comparison->job.case_count; index++)
		json_array_append_new(results, result_json(comparison, i, index));
	return RY_JSON_OBJECT(
		{ "label", ry_json_text(contender->network.label) },
		{ "spec", ry_json_text(contender->network.spec) },
		{ "nccl_name", ry_json_text(failed ? NULL : contender->nccl_name) },
		{ "error", ry_json_text_or_null(contender->error) },
		{ "start_s", ry_json_number(start_seconds(comparison, contender)) },
		{ "workers", json_integer(contender->workers) },
		{ "abi", evidence->abi ? json_integer(evidence->abi) : json_null() },
		{ "tuner", ry_json_text_or_null(evidence->tuner) },
		{ "connections", ry_json_count(evidence->connections) },
		{ "gpudirect_connections", ry_json_count(evidence->gpudirect_connections) },
		{ "user_registrations", ry_json_count(evidence->user_registrations) },
		{ "results", results });
}

void ry_comparison_print_json(const struct ry_comparison *comparison)
{
	const struct ry_nccl_job *job = &comparison->job;
	json_t *networks = json_array();
	for (size_t i = 0; i < comparison->contender_count; i++)
		json_array_append_new(networks, contender_json(comparison, i));
	RY_JSON_PRINT({ "nccl_version", ry_json_text(comparison->nccl_version) },
		      { "nccl_path", ry_json_text(job->nccl_path) },
		      { "gpu", ry_json_text(comparison->gpu_name) },
		      { "gpus", json_integer(job->gpus) }, { "ranks", json_integer(job->ranks) },
		      { "runs", json_integer(comparison->runs) },
		      { "register", json_boolean(job->registered) },
		      { "graph", json_boolean(job->graphs) }, { "networks", networks });
}
