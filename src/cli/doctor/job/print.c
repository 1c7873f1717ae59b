/* The findings about a job, and the hosts to leave out, as text and as JSON. */
#include "config.h"

#include <math.h>
#include <string.h>

#include "cli/doctor/job/job.h"

#define MOST_HOSTS_SHOWN 4
#define MOST_FINDINGS_SHOWN 20 /* of each severity */

static struct ry_words say_host(const struct ry_fleet *job, uint32_t rank)
{
	return *job->hosts[rank].name ? ry_say("%s", job->hosts[rank].name)
				      : ry_say("rank %u", rank);
}

static struct ry_words say_hosts(const struct ry_fleet *job, const struct ry_job_finding *finding)
{
	char list[sizeof(struct ry_words) - 32] = "";
	if (finding->rank_count > 2 && finding->rank_count == ry_job_host_count(job))
		return ry_say("all %zu hosts: ", finding->rank_count);
	for (size_t i = 0; i < finding->rank_count && i < MOST_HOSTS_SHOWN; i++)
		ry_text_add(list, sizeof(list), ", ", "%s", say_host(job, finding->ranks[i]).text);
	if (finding->rank_count > MOST_HOSTS_SHOWN)
		return ry_say("%s and %zu more: ", list, finding->rank_count - MOST_HOSTS_SHOWN);
	return ry_say("%s%s", list, *list ? ": " : "");
}

/* The worst come last, beside the verdict. */
static void print_findings(const struct ry_fleet *job)
{
	for (enum ry_severity severity = 0; severity < RY_SEVERITIES; severity++) {
		size_t count = 0;
		for (const struct ry_job_finding *finding = job->findings;
		     finding < job->findings + job->finding_count; finding++) {
			if (finding->severity != severity || count++ >= MOST_FINDINGS_SHOWN)
				continue;
			struct ry_words check = ry_say("%s", finding->check);
			struct ry_finding line = { check.text, .severity = severity };
			RY_PRINT(line.message, "%s%s", say_hosts(job, finding).text,
				 finding->message);
			RY_PRINT(line.fix, "%s", finding->fix);
			ry_make_plain(line.message);
			ry_make_plain(line.fix);
			ry_print_finding(&line);
		}
		if (count > MOST_FINDINGS_SHOWN)
			printf("%16s %zu more; --json has them all\n", "and",
			       count - MOST_FINDINGS_SHOWN);
	}
}

static void print_rates(const struct ry_fleet *job)
{
	struct ry_cli_table table = { .alignment = "lrrrrl" };
	RY_TABLE_CELLS(&table, "rail", "latency us", "best Mbit/s", "median", "worst", "on");
	for (unsigned kind = 0; kind < job->model->count; kind++) {
		struct ry_spread rate = ry_job_spread(job, kind, ry_slower_direction);
		RY_TABLE_CELLS(&table, job->model->rails[kind].name,
			       ry_say_number(ry_job_spread(job, kind, ry_latency_of).median).text,
			       ry_say_number(rate.most).text, ry_say_number(rate.median).text,
			       ry_say_number(rate.least).text,
			       rate.rank_of_least == RY_NO_RANK
				       ? "-"
				       : job->hosts[rate.rank_of_least].name);
	}
	(void)putchar('\n');
	ry_table_finish(&table, stdout);
}

/* Each name once. */
static json_t *hosts_to_exclude(const struct ry_fleet *job)
{
	json_t *names = json_array(), *seen = json_object();
	for (const struct ry_job_host *host = job->hosts; host < job->hosts + job->size; host++) {
		if (!host->is_unfit || !*host->name || json_object_get(seen, host->name))
			continue;
		json_object_set_new_nocheck(seen, host->name, json_true());
		json_array_append_new(names, ry_json_text(host->name));
	}
	json_decref(seen);
	return names;
}

void ry_job_print_text(const struct ry_fleet *job)
{
	print_findings(job);
	if (job->model && job->rounds)
		print_rates(job);
	unsigned hosts = ry_job_host_count(job), unfit = 0;
	bool job_has_a_fault = false;
	for (uint32_t rank = 0; rank < job->size; rank++) {
		job_has_a_fault |= job->hosts[rank].is_unproven;
		unfit += job->hosts[rank].is_unfit;
	}
	printf("\n%s: %u of %u host%s unfit.%s\n", job->has_failed ? "Failed" : "Passed", unfit,
	       hosts, RY_PLURAL(hosts),
	       job_has_a_fault || (job->has_failed && !unfit)
		       ? " The job has a fault that no exclusion is known to cure."
		       : "");
	json_t *names = hosts_to_exclude(job);
	for (size_t i = 0; i < json_array_size(names); i++)
		printf("%s%s%s",
		       i ? "," : "sbatch --exclude=", json_string_value(json_array_get(names, i)),
		       i + 1 == json_array_size(names) ? "\n" : "");
	json_decref(names);
}

static json_t *rails_json(const struct ry_fleet *job, const struct ry_job_host *host)
{
	static const struct ry_tested_path untested = { .latency_us = NAN,
							.mbps_from = { NAN, NAN } };
	json_t *rails = json_array();
	for (unsigned i = 0; i < ry_job_rail_count(host); i++) {
		const struct ry_standing *rail = &host->rails[i];
		const struct ry_tested_path *path = rail->meeting ? rail->path : &untested;
		RY_JSON_APPEND(
			rails, { "name", ry_json_text(host->inventory->rails[i].name) },
			{ "state",
			  ry_json_text(rail->meeting ? ry_path_state_name(rail->state) : NULL) },
			{ "peer",
			  ry_json_text(rail->meeting
					       ? job->hosts[rail->meeting->ranks[!rail->end]].name
					       : NULL) },
			{ "latency_us", ry_json_number(path->latency_us) },
			{ "out_mbps", ry_json_number(path->mbps_from[rail->end]) },
			{ "in_mbps", ry_json_number(path->mbps_from[!rail->end]) });
	}
	return rails;
}

static json_t *findings_json(const struct ry_fleet *job)
{
	json_t *findings = json_array();
	for (const struct ry_job_finding *finding = job->findings;
	     finding < job->findings + job->finding_count; finding++) {
		json_t *hosts = json_array();
		for (size_t i = 0; i < finding->rank_count; i++)
			json_array_append_new(hosts,
					      ry_json_text(say_host(job, finding->ranks[i]).text));
		RY_JSON_APPEND(findings, { "check", ry_json_text(finding->check) },
			       { "status", ry_json_text(ry_severity_name(finding->severity)) },
			       { "hosts", hosts }, { "message", ry_json_text(finding->message) },
			       { "fix", ry_json_text_or_null(finding->fix) });
	}
	return findings;
}

void ry_job_print_json(const struct ry_fleet *job)
{
	json_t *hosts = json_array(), *missing = json_array();
	for (uint32_t rank = 0; rank < job->size; rank++) {
		const struct ry_job_host *host = &job->hosts[rank];
		if (ry_is_missing(host))
			json_array_append_new(missing, json_integer(rank));
		if (ry_stands_for_a_host(host))
			RY_JSON_APPEND(hosts, { "host", ry_json_text_or_null(host->name) },
				       { "rank", json_integer(rank) },
				       { "fit", host->is_unproven && !host->is_unfit
							? json_null()
							: json_boolean(!host->is_unfit) },
				       { "rails", rails_json(job, host) });
	}
	RY_JSON_PRINT({ "version", ry_json_text(PACKAGE_VERSION) },
		      { "passed", json_boolean(!job->has_failed) },
		      { "exclude", hosts_to_exclude(job) }, { "missing", missing },
		      { "rounds", json_integer(job->rounds) }, { "findings", findings_json(job) },
		      { "hosts", hosts });
}
