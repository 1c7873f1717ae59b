/* Prints the diagnoses, as text and as JSON. */
#include <stdlib.h>
#include <string.h>

#include "cli/diagnose/verdict.h"

#define MOST_FAULTS 8
#define MOST_LINES 8 /* of one fault's evidence, or of one list */

/* Those that gave a snapshot, which come first in their place. */
static size_t count_hosts(const struct ry_job *job)
{
	size_t count = 0;
	RY_EACH_IN (place, job->places, job->place_count)
		count += (*place->members)->has_snapshot;
	return count;
}

/* A sum of these may not fit an integer. */
static double count_missing(const struct ry_job *job)
{
	return (double)job->missing + (double)job->absent_count;
}

static struct ry_words say_missing(double count)
{
	return ry_say("%.0f snapshot%s missing", count, count > 1 ? "s are" : " is");
}

static struct ry_words say_doubt(const struct ry_job *job, const struct ry_blame *blame)
{
	return blame->partial
		       ? ry_say(" This is uncertain: %s.", say_missing(count_missing(job)).text)
		       : (struct ry_words){ "" };
}

struct ry_words ry_say_verdict(const struct ry_diagnosis *diagnoses, size_t count)
{
	const char *first = NULL;
	struct ry_words doubt = { "" };
	size_t faults = 0, snapshots = 0, hosts = 0;
	double missing = 0;
	RY_EACH_IN (diagnosis, diagnoses, count) {
		snapshots += diagnosis->job->snapshots;
		hosts += count_hosts(diagnosis->job);
		missing += count_missing(diagnosis->job);
		RY_EACH_IN (blame, diagnosis->culprits, diagnosis->count) {
			if (!first)
				doubt = say_doubt(diagnosis->job, blame);
			first = first ?: blame->headline;
			faults += blame->headline != NULL;
		}
	}
	if (!first)
		return ry_say("No culprit in the snapshots of %zu process%s on %zu host%s%s%s.",
			      snapshots, snapshots == 1 ? "" : "es", hosts, RY_PLURAL(hosts),
			      missing > 0 ? ", but " : "",
			      missing > 0 ? say_missing(missing).text : "");
	return faults == 1 ? ry_say("%.440s.%s", first, doubt.text)
			   : ry_say("%.400s (and %zu more fault%s).%s", first, faults - 1,
				    RY_PLURAL(faults - 1), doubt.text);
}

static json_t *rank_json(json_int_t rank)
{
	return rank < 0 ? json_null() : json_integer(rank);
}

static json_t *missing_json(const struct ry_job *job, const char *host, json_int_t rank,
			    json_int_t pid)
{
	return RY_JSON_OBJECT({ "job", ry_json_text_or_null(job->name) },
			      { "rank", rank_json(rank) }, { "host", ry_json_text(host) },
			      { "pid", rank_json(pid) });
}

static json_t *list_missing(const struct ry_job *job)
{
	json_t *missing = json_array();
	RY_EACH_OF (member, job->members, job->count)
		if (member->missing)
			json_array_append_new(missing, missing_json(job, member->host, member->rank,
								    member->pid));
	RY_EACH_IN (rank, job->absent_ranks, job->absent_listed)
		json_array_append_new(missing, missing_json(job, NULL, *rank, -1));
	return missing;
}

static json_t *culprit_json(const struct ry_job *job, const struct ry_blame *blame,
			    const char *headline)
{
	const struct ry_member *member = blame->member;
	return RY_JSON_OBJECT(
		{ "kind", ry_json_text(ry_kind_name(blame->kind)) },
		{ "host",
		  ry_json_text(blame->place ? (*blame->place->members)->host : blame->host) },
		{ "rank", rank_json(member	  ? member->rank
				    : blame->rank ? *blame->rank
						  : -1) },
		{ "pid", rank_json(member ? member->pid : -1) },
		{ "rail", ry_json_text(blame->rail) }, { "job", ry_json_text_or_null(job->name) },
		{ "certain", json_boolean(!blame->uncertain) }, { "fault", ry_json_text(headline) },
		{ "evidence", ry_json_text(blame->evidence) },
		{ "next_step", ry_json_text(ry_say_next_step(blame).text) });
}

static void print_json(const struct ry_diagnosis *diagnoses, const struct ry_evidence *evidence)
{
	json_t *culprits = json_array(), *missing = json_array(), *notes = json_array();
	size_t snapshots = 0;
	RY_EACH_IN (diagnosis, diagnoses, evidence->job_count) {
		const char *headline = NULL;
		RY_EACH_IN (blame, diagnosis->culprits, diagnosis->count) {
			headline = blame->headline ?: headline;
			json_array_append_new(culprits,
					      culprit_json(diagnosis->job, blame, headline));
		}
		json_t *own = list_missing(diagnosis->job);
		json_array_extend(missing, own);
		json_decref(own);
		json_array_extend(notes, diagnosis->notes);
		snapshots += diagnosis->job->snapshots;
	}
	RY_JSON_PRINT(
		{ "verdict", ry_json_text(ry_say_verdict(diagnoses, evidence->job_count).text) },
		{ "culprits", culprits }, { "notes", notes },
		{ "snapshots", ry_json_count(snapshots) }, { "missing", missing },
		{ "damaged", json_incref(evidence->damage) });
}

static void print_sentences(const char *label, const json_t *sentences)
{
	size_t count = json_array_size(sentences);
	for (size_t i = 0; i < count && i < MOST_LINES; i++)
		printf("%s: %s\n", label, json_string_value(json_array_get(sentences, i)));
	if (count > MOST_LINES)
		printf("%s: and %zu more, which --json lists.\n", label, count - MOST_LINES);
}

static void print_missing(const struct ry_job *job)
{
	json_t *missing = list_missing(job);
	char list[400] = "";
	for (size_t i = 0; i < json_array_size(missing); i++) {
		const json_t *item = json_array_get(missing, i),
			     *rank = json_object_get(item, "rank");
		const char *host = json_string_value(json_object_get(item, "host"));
		if (json_is_integer(rank))
			ry_text_add(list, sizeof(list), ", ", "rank %lld%s%s",
				    json_integer_value(rank), host ? " on " : "", host ?: "");
		else
			ry_text_add(list, sizeof(list), ", ", "%s (process %lld)", host,
				    json_integer_value(json_object_get(item, "pid")));
	}
	if (*list)
		printf("Missing snapshots (%lld): %s\n",
		       (json_int_t)(json_array_size(missing) - job->absent_listed) +
			       job->absent_count,
		       list);
	json_decref(missing);
}

/* Returns the first culprit of the next fault. */
static const struct ry_blame *print_fault(const struct ry_blame *first, const struct ry_blame *end)
{
	const struct ry_blame *blame = first;
	do {
		if (blame - first < MOST_LINES &&
		    (blame == first || strcmp(blame->evidence, first->evidence) != 0))
			printf("%s %s\n", blame == first ? "Evidence: " : "          ",
			       blame->evidence);
	} while (++blame < end && !blame->headline);
	printf("Next step: %s\n", ry_say_next_step(first).text);
	return blame;
}

static void print_job(const struct ry_diagnosis *diagnosis, size_t *faults)
{
	const struct ry_job *job = diagnosis->job;
	for (size_t next = 0, shown = 0; next < diagnosis->count; shown++) {
		if (shown == MOST_FAULTS) {
			printf("\n--json lists the other faults.\n");
			break;
		}
		const struct ry_blame *blame = &diagnosis->culprits[next];
		putchar('\n');
		if ((*faults)++)
			printf("%s.%s\n", blame->headline, say_doubt(job, blame).text);
		next += (size_t)(print_fault(blame, diagnosis->culprits + diagnosis->count) -
				 blame);
	}
	printf("\nJudged: %zu process%s%s%s on %zu host%s\n", job->snapshots,
	       job->snapshots == 1 ? "" : "es", *job->name ? " of job " : "", job->name,
	       count_hosts(job), RY_PLURAL(count_hosts(job)));
	print_missing(job);
	print_sentences("Note", diagnosis->notes);
}

void ry_print_diagnoses(const struct ry_diagnosis *diagnoses, const struct ry_evidence *evidence,
			bool json)
{
	if (json) {
		print_json(diagnoses, evidence);
		return;
	}
	size_t faults = 0;
	puts(ry_say_verdict(diagnoses, evidence->job_count).text);
	/* The verdict's own evidence comes next to it. */
	for (int healthy = 0; healthy <= 1; healthy++)
		RY_EACH_IN (diagnosis, diagnoses, evidence->job_count)
			if ((diagnosis->count == 0) == healthy)
				print_job(diagnosis, &faults);
	print_sentences("Damaged", evidence->damage);
}
