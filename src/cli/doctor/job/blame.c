/* Keeps a job's findings, and says which hosts they make unfit: none, for a fault that all share.
 */
#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "cli/doctor/job/job.h"

static bool fails(const struct ry_fleet *job, enum ry_severity severity)
{
	return severity == RY_FAILURE || (severity == RY_WARNING && job->strict);
}

/* The message without what differs between hosts that have one fault: their names, and numbers such
 * as addresses. A number within a word stays, as eth0 is not eth1. */
static char *cause_of(const char *check, const char *message, const char *host)
{
	char cause[RY_FINDING_TEXT_BYTES], *end = cause;
	bool in_word = false;
	for (size_t name_length = strlen(host); *message;) {
		unsigned char next = (unsigned char)*message;
		if (!in_word && name_length && strncmp(message, host, name_length) == 0) {
			message += name_length;
			continue;
		}
		in_word = isalpha(next) || next == '_' || (in_word && isdigit(next));
		if (in_word || !isdigit(next))
			*end++ = *message;
		message++;
	}
	return ry_format("%s %.*s", check, (int)(end - cause), cause);
}

struct ry_job_finding *ry_job_report(struct ry_fleet *job, uint32_t rank, const char *check,
				     enum ry_severity severity, const char *fix, const char *format,
				     ...)
{
	char message[RY_FINDING_TEXT_BYTES];
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	job->finding_numbers = job->finding_numbers ?: json_object();
	char *key = ry_format("%d %s %s", severity, check, message);
	json_t *known = json_object_get(job->finding_numbers, key);
	size_t number = known ? (size_t)json_integer_value(known) : job->finding_count;
	if (!known) {
		json_object_set_new_nocheck(job->finding_numbers, key,
					    json_integer((json_int_t)number));
		*RY_APPEND(job->findings, job->finding_count) = (struct ry_job_finding){
			ry_format("%s", check), ry_format("%s", message), ry_format("%s", fix),
			cause_of(check, message, rank == RY_NO_RANK ? "" : job->hosts[rank].name),
			.severity = severity
		};
	}
	free(key);
	struct ry_job_finding *finding = &job->findings[number];
	job->has_failed |= fails(job, severity);
	if (rank == RY_NO_RANK ||
	    (finding->rank_count && finding->ranks[finding->rank_count - 1] == rank))
		return finding;
	uint32_t *at = RY_APPEND(finding->ranks, finding->rank_count);
	for (; at > finding->ranks && at[-1] > rank; at--)
		*at = at[-1];
	*at = rank;
	job->hosts[rank].is_unfit |= fails(job, severity);
	return finding;
}

static bool blames(const struct ry_fleet *job, const struct ry_job_finding *finding)
{
	return fails(job, finding->severity) && !finding->spares_its_hosts;
}

/* Returns whether any host that is present is left fit. */
static bool mark_hosts(struct ry_fleet *job)
{
	for (uint32_t rank = 0; rank < job->size; rank++)
		job->hosts[rank].is_unfit = false;
	for (const struct ry_job_finding *finding = job->findings;
	     finding < job->findings + job->finding_count; finding++) {
		for (size_t i = 0; i < finding->rank_count; i++) {
			struct ry_job_host *host = &job->hosts[finding->ranks[i]];
			host->is_unfit |= blames(job, finding);
			host->is_unproven |=
				fails(job, finding->severity) && finding->spares_its_hosts;
		}
	}
	for (uint32_t rank = 0; rank < job->size; rank++)
		if (job->hosts[rank].attendance == RY_PRESENT && !job->hosts[rank].is_unfit)
			return true;
	return false;
}

/* The cause that makes the most hosts unfit, if those are more than `least`; or NULL. */
static const char *widest_cause(const struct ry_fleet *job, size_t least)
{
	json_t *counts = json_object(), *counted = json_object();
	const char *widest = NULL;
	for (const struct ry_job_finding *finding = job->findings;
	     finding < job->findings + job->finding_count; finding++) {
		size_t count = (size_t)json_integer_value(json_object_get(counts, finding->cause));
		for (size_t i = 0; blames(job, finding) && i < finding->rank_count; i++) {
			char *key = ry_format("%u %s", finding->ranks[i], finding->cause);
			count += job->hosts[finding->ranks[i]].attendance == RY_PRESENT &&
				 !json_object_get(counted, key);
			json_object_set_new_nocheck(counted, key, json_true());
			free(key);
		}
		json_object_set_new_nocheck(counts, finding->cause,
					    json_integer((json_int_t)count));
		if (count > least) {
			least = count;
			widest = finding->cause;
		}
	}
	json_decref(counted);
	json_decref(counts);
	return widest;
}

/* Most hosts are enough while none is fit, as a fault of a host's own may hide the shared one. */
void ry_job_assign_blame(struct ry_fleet *job, size_t present)
{
	const char *cause;
	while (!mark_hosts(job) && present > 1 && (cause = widest_cause(job, present / 2))) {
		const char *check = "";
		for (struct ry_job_finding *finding = job->findings;
		     finding < job->findings + job->finding_count; finding++) {
			if (strcmp(finding->cause, cause) != 0)
				continue;
			finding->spares_its_hosts = true;
			check = finding->check;
		}
		ry_job_report(
			job, RY_NO_RANK, check, RY_FAILURE,
			"Correct the job's settings, image or network: other hosts may well fail alike.",
			"the hosts share a fault of this check, so it is the job's, and excludes none");
	}
}
