/* The file of --report, which leaves the site. Free text could hold a name or an address, so it
 * takes only numbers, our own words, and facts that are marked public. */
#include "config.h"

#include <stdlib.h>
#include <string.h>

#include "cli/doctor/job/job.h"

static void add_to(json_t *counts, const char *key, size_t amount)
{
	json_object_set_new(counts, key,
			    json_integer(json_integer_value(json_object_get(counts, key)) +
					 (json_int_t)amount));
}

static json_t *object_at(json_t *object, const char *key)
{
	if (!json_object_get(object, key))
		json_object_set_new(object, key, json_object());
	return json_object_get(object, key);
}

/* For each, how many hosts have each value. A setting shows its value only if that is a number. */
static json_t *facts_json(const struct ry_fleet *job)
{
	json_t *facts = json_object();
	size_t count;
	struct ry_held_fact *all = ry_job_sort_facts(job, &count);
	for (const struct ry_held_fact *at = all; at < all + count; at++) {
		const char *value = at->fact->value;
		bool is_setting = at->fact->rule >= RY_FACT_SHARED && strcmp(value, "unset") != 0;
		if (at->fact->is_public)
			add_to(object_at(facts, at->fact->name),
			       is_setting && value[strspn(value, "0123456789")] ? "set" : value, 1);
	}
	free(all);
	return facts;
}

static json_t *spread_json(const struct ry_fleet *job, unsigned kind,
			   float (*figure)(const struct ry_tested_path *))
{
	struct ry_spread spread = ry_job_spread(job, kind, figure);
	if (spread.rank_of_least == RY_NO_RANK)
		return json_null();
	return RY_JSON_OBJECT({ "least", ry_json_number(spread.least) },
			      { "median", ry_json_number(spread.median) },
			      { "most", ry_json_number(spread.most) });
}

static float gpu_rate_of(const struct ry_tested_path *path)
{
	return path->gpu_mbps;
}

static float abort_time_of(const struct ry_tested_path *path)
{
	return path->abort_ms;
}

static json_t *rail_json(const struct ry_fleet *job, unsigned kind)
{
	json_t *states = json_object();
	for (const struct ry_job_host *host = job->hosts; host < job->hosts + job->size; host++)
		for (const struct ry_standing *rail = host->rails;
		     rail && rail < host->rails + ry_job_rail_count(host); rail++)
			if (rail->kind == kind)
				add_to(states,
				       rail->meeting ? ry_path_state_name(rail->state) : "untested",
				       1);
	const struct ry_rail_entry *rail = &job->model->rails[kind];
	return RY_JSON_OBJECT({ "speed_mbps", rail->speed_is_known ? json_integer(rail->speed_mbps)
								   : json_null() },
			      { "mtu", rail->mtu ? json_integer(rail->mtu) : json_null() },
			      { "states", states },
			      { "latency_us", spread_json(job, kind, ry_latency_of) },
			      { "host_memory_mbps", spread_json(job, kind, ry_slower_direction) },
			      { "gpu_memory_mbps", spread_json(job, kind, gpu_rate_of) },
			      { "abort_ms", spread_json(job, kind, abort_time_of) });
}

static const char *cause_of(const struct ry_tested_path *path)
{
	static const char *const causes[] = {
		"written after deregMr",
		"wrong data",
		"wrong size",
		"init failed",
		"listen failed",
		"connect failed",
		"accept failed",
		"deregMr failed",
		"regMr failed",
		"regMrDmaBuf failed",
		"isend failed",
		"irecv failed",
		"iflush failed",
		"test of a send failed",
		"test of a receive failed",
		"test of a flush failed",
		"for a comm to connect",
		"for a message",
		"for a flush",
		"cannot call",
		"has gone",
		"did not answer",
		"crashed",
	};
	for (size_t i = 0; i < RY_COUNT(causes); i++)
		if (strstr(path->error, causes[i]))
			return causes[i];
	return "other";
}

static void count_test(struct ry_fleet *job, const struct ry_meeting *meeting,
		       const struct ry_tested_path *path, void *tests)
{
	static const char *const stages[RY_TEST_STAGES] = { "host_memory", "abort", "gpu_memory" };
	(void)job, (void)meeting;
	for (unsigned stage = 0; stage <= path->stage && stage < RY_TEST_STAGES; stage++)
		add_to(object_at(tests, stages[stage]),
		       stage == path->stage && path->state >= RY_PATH_DEAD ? cause_of(path)
									   : "passed",
		       1);
}

json_t *ry_job_qualification(struct ry_fleet *job)
{
	json_t *hosts = json_object(), *rails = json_array(), *tests = json_object(),
	       *findings = json_object();
	for (const struct ry_job_host *host = job->hosts; host < job->hosts + job->size; host++)
		if (ry_stands_for_a_host(host))
			add_to(hosts,
			       host->attendance == RY_ABSENT ? "missing"
			       : host->is_unfit		     ? "unfit"
			       : host->is_unproven	     ? "unproven"
							     : "fit",
			       1);
	for (unsigned kind = 0; job->model && kind < job->model->count; kind++)
		json_array_append_new(rails, rail_json(job, kind));
	ry_job_each_path(job, count_test, tests);
	for (const struct ry_job_finding *finding = job->findings;
	     finding < job->findings + job->finding_count; finding++)
		if (finding->severity >= RY_WARNING)
			add_to(object_at(findings, finding->check),
			       ry_severity_name(finding->severity), finding->rank_count ?: 1);
	return RY_JSON_OBJECT({ "version", ry_json_text(PACKAGE_VERSION) },
			      { "passed", json_boolean(!job->has_failed) }, { "hosts", hosts },
			      { "rounds", json_integer(job->rounds) }, { "facts", facts_json(job) },
			      { "rails", rails }, { "tests", tests }, { "findings", findings });
}
