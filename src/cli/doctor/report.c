/* The exam, as text and as JSON. */
#include "config.h"

#include <stdio.h>

#include "cli/doctor/exam.h"
#include "cli/output.h"

static const struct {
	const char *key, *label;
} severities[RY_SEVERITIES] = {
	{ "ok", "ok" },
	{ "note", "note" },
	{ "warning", "WARN" },
	{ "failure", "FAIL" },
}, path_states[RY_PATH_STATES] = {
	{ "ok", "ok" },	    { "slow", "SLOW" },	      { "diverted", "DIVERTED" },
	{ "dead", "DEAD" }, { "corrupt", "CORRUPT" },
};

static const char *const link_states[RY_LINK_STATES] = { "unknown", "up", "down" };

bool ry_exam_passed(const struct ry_exam *exam)
{
	const size_t *tally = exam->findings.tally;
	return !tally[RY_FAILURE] && !(exam->options.strict && tally[RY_WARNING]);
}

size_t ry_exam_print_findings(const struct ry_exam *exam, size_t first)
{
	const struct ry_findings *findings = &exam->findings;
	for (size_t i = first; i < findings->count; i++) {
		const struct ry_finding *finding = &findings->list[i];
		(void)printf("%-4s  %-9s  %s\n", severities[finding->severity].label,
			     finding->check, finding->message);
		if (*finding->fix)
			(void)printf("%16s %s\n", "fix:", finding->fix);
	}
	(void)fflush(stdout);
	return findings->count;
}

static const char *standby_of(const struct ry_inventory *host, const struct ry_rail_entry *rail)
{
	return rail->standby == RY_NO_NIC ? NULL : host->rails[rail->standby].name;
}

static const char *or_dash(const char *text)
{
	return text && *text ? text : "-";
}

static void print_rails(const struct ry_inventory *host)
{
	struct ry_cli_table table = { .alignment = "lllrll" };
	RY_TABLE_CELLS(&table, "rail", "address", "link", "Mbit/s", "device", "standby");
	for (const struct ry_rail_entry *rail = host->rails; rail < host->rails + host->count;
	     rail++) {
		RY_TABLE_CELLS(&table, rail->name, or_dash(rail->address), link_states[rail->link]);
		ry_table_cell(&table, "%u", rail->speed_mbps);
		RY_TABLE_CELLS(&table, rail->device, or_dash(standby_of(host, rail)));
	}
	(void)putchar('\n');
	ry_table_finish(&table, stdout);
}

static void print_paths(const struct ry_exam *exam)
{
	struct ry_cli_table table = { .alignment = "llrrrl" };
	RY_TABLE_CELLS(&table, exam->here.host, exam->there.host, "latency us", "Mbit/s out",
		       "Mbit/s in", "state");
	for (unsigned i = 0; i < exam->paths.count; i++) {
		const struct ry_path *path = &exam->paths.list[i];
		RY_TABLE_CELLS(&table, exam->here.rails[path->rails[RY_HERE]].name,
			       exam->there.rails[path->rails[RY_THERE]].name);
		ry_table_number(&table, path->latency_us);
		ry_table_number(&table, path->mbps_from[RY_HERE]);
		ry_table_number(&table, path->mbps_from[RY_THERE]);
		ry_table_cell(&table, "%s", path_states[path->state].label);
	}
	(void)putchar('\n');
	ry_table_finish(&table, stdout);
}

void ry_exam_print_summary(const struct ry_exam *exam)
{
	if (exam->here.count)
		print_rails(&exam->here);
	if (exam->has_met && exam->paths.count)
		print_paths(exam);
	size_t failures = exam->findings.tally[RY_FAILURE],
	       warnings = exam->findings.tally[RY_WARNING];
	(void)printf("\n%s: %zu failure%s, %zu warning%s.\n",
		     ry_exam_passed(exam) ? "Passed" : "Failed", failures, failures == 1 ? "" : "s",
		     warnings, warnings == 1 ? "" : "s");
}

static const char *or_null(const char *text)
{
	return *text ? text : NULL;
}

static json_t *rails_json(const struct ry_inventory *host)
{
	json_t *rails = json_array();
	for (unsigned i = 0; i < host->count; i++) {
		const struct ry_rail_entry *rail = &host->rails[i];
		json_t *entry = RY_JSON_OBJECT({ "name", ry_json_text(rail->name) },
					       { "address", ry_json_text(or_null(rail->address)) },
					       { "link", ry_json_text(link_states[rail->link]) },
					       { "speed_mbps", json_integer(rail->speed_mbps) },
					       { "device", ry_json_text(rail->device) },
					       { "standby", ry_json_text(standby_of(host, rail)) });
		json_array_append_new(rails, entry);
	}
	return rails;
}

static json_t *peer_json(const struct ry_exam *exam)
{
	const struct ry_inventory *here = &exam->here, *there = &exam->there;
	json_t *paths = json_array();
	for (unsigned i = 0; i < exam->paths.count; i++) {
		const struct ry_path *path = &exam->paths.list[i];
		json_t *entry = RY_JSON_OBJECT(
			{ "rail", ry_json_text(here->rails[path->rails[RY_HERE]].name) },
			{ "peer_rail", ry_json_text(there->rails[path->rails[RY_THERE]].name) },
			{ "state", ry_json_text(path_states[path->state].key) },
			{ "latency_us", ry_json_number(path->latency_us) },
			{ "out_mbps", ry_json_number(path->mbps_from[RY_HERE]) },
			{ "in_mbps", ry_json_number(path->mbps_from[RY_THERE]) },
			{ "error", ry_json_text(or_null(path->error)) });
		json_array_append_new(paths, entry);
	}
	return RY_JSON_OBJECT({ "host", ry_json_text(there->host) },
			      { "provider", ry_json_text(or_null(there->provider)) },
			      { "rails", rails_json(there) }, { "paths", paths });
}

void ry_exam_print_json(const struct ry_exam *exam)
{
	json_t *findings = json_array();
	for (size_t i = 0; i < exam->findings.count; i++) {
		const struct ry_finding *finding = &exam->findings.list[i];
		json_t *entry = RY_JSON_OBJECT(
			{ "check", ry_json_text(finding->check) },
			{ "status", ry_json_text(severities[finding->severity].key) },
			{ "message", ry_json_text(finding->message) },
			{ "fix", ry_json_text(or_null(finding->fix)) });
		json_array_append_new(findings, entry);
	}
	json_t *all =
		RY_JSON_OBJECT({ "version", ry_json_text(PACKAGE_VERSION) },
			       { "passed", json_boolean(ry_exam_passed(exam)) },
			       { "findings", findings }, { "host", ry_json_text(exam->here.host) },
			       { "provider", ry_json_text(or_null(exam->here.provider)) },
			       { "rails", rails_json(&exam->here) },
			       { "peer", exam->has_met ? peer_json(exam) : json_null() });
	ry_json_finish(all, stdout);
}
