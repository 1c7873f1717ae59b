#include "base/log.h"
#include "base/system.h"
#include "cli/commands.h"
#include "cli/observe/options.h"
#include "cli/observe/output.h"

#include <stdlib.h>
#include <string.h>

#define DEFAULT_INTERVAL (500 * RY_MS)

static const char usage[] =
	"Usage: railyard stats [OPTION]... [PID]...\n"
	"\n"
	"Prints the counters of every Railyard process on this host, or of those named, by rail\n"
	"and by peer. It points out rails that are slow or down, and peers that are slow or silent.\n"
	"\n"
	"  --interval TIME  measure the present rates over this long (default 500ms)\n"
	"  --json           print JSON instead of tables\n"
	"  --prometheus     print Prometheus's text format, at once\n"
	"\n"
	"Example: railyard stats --json | jq .findings\n";

/* A process that was asked for by name and cannot be shown is an error. */
static int complain_of_unreadable(const struct ry_survey *survey)
{
	int status = EXIT_SUCCESS;
	for (size_t i = 0; i < survey->finding_count; i++) {
		if (strcmp(survey->findings[i].kind, "unreadable") == 0) {
			RY_WARN("%s", survey->findings[i].text);
			status = EXIT_FAILURE;
		}
	}
	return status;
}

static int run(const struct ry_observe_options *options)
{
	if (options->json && options->prometheus) {
		RY_WARN("stats takes --json or --prometheus, not both");
		return RY_EXIT_USAGE;
	}
	struct ry_survey survey;
	ry_survey_take(&survey, &options->selection, NULL);
	if (survey.job_count && !options->prometheus) {
		struct ry_survey earlier = survey;
		ry_sleep(options->interval ? options->interval : DEFAULT_INTERVAL);
		ry_survey_take(&survey, &options->selection, &earlier);
		ry_survey_free(&earlier);
	}
	if (options->prometheus)
		ry_print_prometheus(&survey, stdout);
	else if (options->json)
		ry_print_json(&survey, stdout);
	else if (survey.job_count || !options->selection.count)
		ry_print_tables(&survey, stdout);
	int status = options->selection.count ? complain_of_unreadable(&survey) : EXIT_SUCCESS;
	ry_survey_free(&survey);
	return status;
}

int ry_stats_main(int argc, char **argv)
{
	static const struct option known[] = {
		{ "interval", required_argument, NULL, RY_OBSERVE_INTERVAL },
		{ "json", no_argument, NULL, RY_OBSERVE_JSON },
		{ "prometheus", no_argument, NULL, RY_OBSERVE_PROMETHEUS },
		{ "help", no_argument, NULL, RY_OBSERVE_HELP },
		{ 0 },
	};
	return ry_observe_main(argc, argv, known, usage, run);
}
