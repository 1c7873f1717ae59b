/* The exam, as text and as JSON. */
#include "config.h"

#include <stdio.h>

#include "base/log.h"
#include "cli/doctor/exam.h"
#include "cli/json.h"
#include "cli/table.h"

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

static void finish_table(struct ry_table *table)
{
	(void)putchar('\n');
	if (ry_table_finish(table, stdout))
		RY_WARN("out of memory for a table");
}

static void print_rails(const struct ry_inventory *host)
{
	static const char *const headings[] = { "rail",	  "address", "link",
						"Mbit/s", "device",  "standby" };
	struct ry_table table = { .alignment = "lllrll" };
	for (size_t i = 0; table.alignment[i]; i++)
		ry_table_cell(&table, "%s", headings[i]);
	for (const struct ry_rail_entry *rail = host->rails; rail < host->rails + host->count;
	     rail++) {
		ry_table_cell(&table, "%s", rail->name);
		ry_table_cell(&table, "%s", or_dash(rail->address));
		ry_table_cell(&table, "%s", link_states[rail->link]);
		ry_table_cell(&table, "%u", rail->speed_mbps);
		ry_table_cell(&table, "%s", rail->device);
		ry_table_cell(&table, "%s", or_dash(standby_of(host, rail)));
	}
	finish_table(&table);
}

static void print_paths(const struct ry_exam *exam)
{
	static const char *const headings[] = { "latency us", "Mbit/s out", "Mbit/s in", "state" };
	struct ry_table table = { .alignment = "llrrrl" };
	ry_table_cell(&table, "%s", exam->here.host);
	ry_table_cell(&table, "%s", exam->there.host);
	for (size_t i = 0; i < sizeof(headings) / sizeof(*headings); i++)
		ry_table_cell(&table, "%s", headings[i]);
	for (unsigned i = 0; i < exam->paths.count; i++) {
		const struct ry_path *path = &exam->paths.list[i];
		ry_table_cell(&table, "%s", exam->here.rails[path->rails[RY_HERE]].name);
		ry_table_cell(&table, "%s", exam->there.rails[path->rails[RY_THERE]].name);
		ry_table_number(&table, path->latency_us);
		ry_table_number(&table, path->mbps_from[RY_HERE]);
		ry_table_number(&table, path->mbps_from[RY_THERE]);
		ry_table_cell(&table, "%s", path_states[path->state].label);
	}
	finish_table(&table);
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

static void write_host(struct ry_json *json, const struct ry_inventory *host)
{
	ry_json_string(json, "host", host->host);
	ry_json_string(json, "provider", or_null(host->provider));
	ry_json_begin_array(json, "rails");
	for (const struct ry_rail_entry *rail = host->rails; rail < host->rails + host->count;
	     rail++) {
		ry_json_begin_object(json, NULL);
		ry_json_string(json, "name", rail->name);
		ry_json_string(json, "address", or_null(rail->address));
		ry_json_string(json, "link", link_states[rail->link]);
		ry_json_integer(json, "speed_mbps", rail->speed_mbps);
		ry_json_string(json, "device", rail->device);
		ry_json_string(json, "standby", standby_of(host, rail));
		ry_json_end_object(json);
	}
	ry_json_end_array(json);
}

static void write_peer(struct ry_json *json, const struct ry_exam *exam)
{
	ry_json_begin_object(json, "peer");
	write_host(json, &exam->there);
	ry_json_begin_array(json, "paths");
	for (unsigned i = 0; i < exam->paths.count; i++) {
		const struct ry_path *path = &exam->paths.list[i];
		ry_json_begin_object(json, NULL);
		ry_json_string(json, "rail", exam->here.rails[path->rails[RY_HERE]].name);
		ry_json_string(json, "peer_rail", exam->there.rails[path->rails[RY_THERE]].name);
		ry_json_string(json, "state", path_states[path->state].key);
		ry_json_number(json, "latency_us", path->latency_us);
		ry_json_number(json, "out_mbps", path->mbps_from[RY_HERE]);
		ry_json_number(json, "in_mbps", path->mbps_from[RY_THERE]);
		ry_json_string(json, "error", or_null(path->error));
		ry_json_end_object(json);
	}
	ry_json_end_array(json);
	ry_json_end_object(json);
}

void ry_exam_print_json(const struct ry_exam *exam)
{
	struct ry_json json = { .stream = stdout };
	ry_json_begin_object(&json, NULL);
	ry_json_string(&json, "version", PACKAGE_VERSION);
	ry_json_bool(&json, "passed", ry_exam_passed(exam));
	ry_json_begin_array(&json, "findings");
	for (size_t i = 0; i < exam->findings.count; i++) {
		const struct ry_finding *finding = &exam->findings.list[i];
		ry_json_begin_object(&json, NULL);
		ry_json_string(&json, "check", finding->check);
		ry_json_string(&json, "status", severities[finding->severity].key);
		ry_json_string(&json, "message", finding->message);
		ry_json_string(&json, "fix", or_null(finding->fix));
		ry_json_end_object(&json);
	}
	ry_json_end_array(&json);
	write_host(&json, &exam->here);
	if (exam->has_met)
		write_peer(&json, exam);
	else
		ry_json_string(&json, "peer", NULL);
	ry_json_end_object(&json);
}
