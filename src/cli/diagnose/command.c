/* The command line of diagnose, and the order in which a job is judged. */
#include "cli/commands.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "cli/diagnose/verdict.h"

static const char help[] =
	"Usage: railyard diagnose [OPTION]... FILE|FOLDER|-...\n"
	"\n"
	"Names the NIC, host, link or rank that makes a job slow or hung. It reads the snapshots that\n"
	"'railyard dump --json' prints on each host, or that ranks leave in RAILYARD_TRACE_DIR. Lines\n"
	"may have a launcher's prefixes, and hosts may be mixed. The first line is the verdict.\n"
	"\n"
	"  --job NAME  judge only this job\n"
	"  --json      print JSON instead of text\n"
	"  --svg FILE  also draw the hosts' rates as a heat map; a FILE of - prints that alone\n"
	"\n"
	"Example: srun --overlap --jobid 812 --ntasks-per-node 1 railyard dump --json |\n"
	"           railyard diagnose -\n";

static struct ry_evidence evidence;
static struct ry_diagnosis *diagnoses;
static const char **paths;
static size_t path_count;

static void add_path(const struct ry_option *option, const char *text)
{
	(void)option;
	*RY_APPEND(paths, path_count) = text;
}

static void judge(struct ry_diagnosis *diagnosis)
{
	static void (*const judges[])(struct ry_diagnosis *) = {
		ry_judge_mismatches, ry_judge_absent,  ry_judge_accepts,
		ry_judge_stalls,     ry_judge_endings, ry_judge_idling,
	};
	for (size_t i = 0; i < RY_COUNT(judges) && !diagnosis->count; i++)
		judges[i](diagnosis);
	ry_judge_network(diagnosis);
	if (!diagnosis->count)
		ry_judge_holding(diagnosis);
	ry_weigh_missing(diagnosis);
	bool has_history = false;
	RY_EACH_OF (member, diagnosis->job->members, diagnosis->job->count)
		has_history |= ry_member_history(member) >= RY_ENOUGH_HISTORY;
	if (!diagnosis->count && !has_history)
		ry_note_that(
			diagnosis,
			ry_say("The snapshots hold too little history to show a late rank: they "
			       "are of a job that has just begun, or of Railyard 0.2.0."));
}

static bool save_heat_map(const char *path)
{
	FILE *file = fopen(path, "we");
	if (file)
		ry_print_heat_map(diagnoses, evidence.job_count, file);
	if (file && !(ferror(file) | fclose(file)))
		return true;
	RY_WARN("cannot write the heat map to %s: %m", path);
	return false;
}

static _Noreturn void refuse_evidence(const char *job)
{
	for (size_t i = 0; i < json_array_size(evidence.damage) && i < 8; i++)
		RY_WARN("%s", json_string_value(json_array_get(evidence.damage, i)));
	if (job && (evidence.count || json_object_size(evidence.empty_hosts)))
		RY_DIE("no snapshot is of job '%.64s'; without --job, all jobs are judged.", job);
	RY_DIE("there is no snapshot to judge. 'railyard dump --json' prints them, on the job's "
	       "hosts and as its user.");
}

int ry_diagnose_main(int argc, char **argv)
{
	const char *job = NULL, *svg = NULL;
	bool json = false;
	const struct ry_option options[] = {
		{ "job", &job, .read = ry_option_text },
		{ "json", .target = &json },
		{ "svg", &svg, .read = ry_option_text },
		{ "", .read = add_path },
		{ 0 },
	};
	ry_read_options("diagnose", argc, argv, options, help);
	bool draws_alone = svg && strcmp(svg, "-") == 0;
	if (!path_count)
		RY_REFUSE(
			"diagnose takes files or folders of snapshots, or - for the standard input");
	if (draws_alone && json)
		RY_REFUSE("only one of --json and --svg - can have the standard output");
	evidence = (struct ry_evidence){ json_object(), json_object(), .empty_hosts = json_object(),
					 .bare_files = json_object(), .damage = json_array() };
	for (size_t i = 0; i < path_count; i++)
		ry_evidence_read(&evidence, paths[i]);
	/* Records are ASCII. */
	struct ry_words name = ry_say("%s", job ?: "");
	for (char *letter = name.text; *letter; letter++)
		if (!isascii(*letter))
			*letter = '?';
	ry_evidence_find_jobs(&evidence, job ? name.text : NULL);
	if (!evidence.job_count)
		refuse_evidence(job);
	diagnoses = ry_zeroed(evidence.job_count, sizeof(*diagnoses));
	for (size_t i = 0; i < evidence.job_count; i++) {
		diagnoses[i] = (struct ry_diagnosis){ &evidence.jobs[i], .notes = json_array() };
		judge(&diagnoses[i]);
	}
	/* First, since a reader such as head may end us while we print. */
	bool failed = svg && !draws_alone && !save_heat_map(svg);
	if (draws_alone)
		ry_print_heat_map(diagnoses, evidence.job_count, stdout);
	else
		ry_print_diagnoses(diagnoses, &evidence, json);
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
