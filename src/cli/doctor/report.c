/* The doctor's findings, rails and paths, as text and as JSON. */
#include "config.h"

#include "cli/doctor/doctor.h"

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

static bool has_passed(const struct ry_doctor *doctor)
{
	const size_t *counts = doctor->findings.counts;
	return !counts[RY_FAILURE] && !(doctor->strict && counts[RY_WARNING]);
}

const char *ry_severity_name(enum ry_severity severity)
{
	return severities[severity].key;
}

const char *ry_path_state_name(enum ry_path_result state)
{
	return path_states[state].key;
}

void ry_print_finding(const struct ry_finding *finding)
{
	printf("%-4s  %-9s  %s\n", severities[finding->severity].label, finding->check,
	       finding->message);
	if (*finding->fix)
		printf("%16s %s\n", "fix:", finding->fix);
}

void ry_doctor_print_findings(const struct ry_doctor *doctor)
{
	static size_t shown;
	for (; !doctor->json && doctor->remote.mode != RY_JOB && shown < doctor->findings.count;
	     shown++)
		ry_print_finding(&doctor->findings.list[shown]);
	(void)fflush(stdout);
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
	     rail++)
		RY_TABLE_CELLS(&table, rail->name, or_dash(rail->address), link_states[rail->link],
			       ry_say("%u", rail->speed_mbps).text, rail->device,
			       or_dash(standby_of(host, rail)));
	(void)putchar('\n');
	ry_table_finish(&table, stdout);
}

static void print_paths(const struct ry_doctor *doctor)
{
	struct ry_cli_table table = { .alignment = "llrrrl" };
	RY_TABLE_CELLS(&table, doctor->here.host, doctor->there.host, "latency us", "Mbit/s out",
		       "Mbit/s in", "state");
	for (unsigned i = 0; i < doctor->paths.count; i++) {
		const struct ry_tested_path *path = &doctor->paths.list[i];
		RY_TABLE_CELLS(&table, doctor->here.rails[path->rails[RY_HERE]].name,
			       doctor->there.rails[path->rails[RY_THERE]].name,
			       ry_say_number(path->latency_us).text,
			       ry_say_number(path->mbps_from[RY_HERE]).text,
			       ry_say_number(path->mbps_from[RY_THERE]).text,
			       path_states[path->state].label);
	}
	(void)putchar('\n');
	ry_table_finish(&table, stdout);
}

static void print_summary(const struct ry_doctor *doctor)
{
	if (doctor->here.count)
		print_rails(&doctor->here);
	if (doctor->has_peer && doctor->paths.count)
		print_paths(doctor);
	size_t failures = doctor->findings.counts[RY_FAILURE],
	       warnings = doctor->findings.counts[RY_WARNING];
	(void)printf("\n%s: %zu failure%s, %zu warning%s.\n",
		     has_passed(doctor) ? "Passed" : "Failed", failures, RY_PLURAL(failures),
		     warnings, RY_PLURAL(warnings));
}

static json_t *rails_json(const struct ry_inventory *host)
{
	json_t *rails = json_array();
	for (unsigned i = 0; i < host->count; i++) {
		const struct ry_rail_entry *rail = &host->rails[i];
		RY_JSON_APPEND(rails, { "name", ry_json_text(rail->name) },
			       { "address", ry_json_text_or_null(rail->address) },
			       { "link", ry_json_text(link_states[rail->link]) },
			       { "speed_mbps", json_integer(rail->speed_mbps) },
			       { "device", ry_json_text(rail->device) },
			       { "standby", ry_json_text(standby_of(host, rail)) });
	}
	return rails;
}

static json_t *peer_json(const struct ry_doctor *doctor)
{
	const struct ry_inventory *here = &doctor->here, *there = &doctor->there;
	json_t *paths = json_array();
	for (unsigned i = 0; i < doctor->paths.count; i++) {
		const struct ry_tested_path *path = &doctor->paths.list[i];
		RY_JSON_APPEND(
			paths, { "rail", ry_json_text(here->rails[path->rails[RY_HERE]].name) },
			{ "peer_rail", ry_json_text(there->rails[path->rails[RY_THERE]].name) },
			{ "state", ry_json_text(path_states[path->state].key) },
			{ "latency_us", ry_json_number(path->latency_us) },
			{ "out_mbps", ry_json_number(path->mbps_from[RY_HERE]) },
			{ "in_mbps", ry_json_number(path->mbps_from[RY_THERE]) },
			{ "error", ry_json_text_or_null(path->error) });
	}
	return RY_JSON_OBJECT({ "host", ry_json_text(there->host) },
			      { "provider", ry_json_text_or_null(there->provider) },
			      { "rails", rails_json(there) }, { "paths", paths });
}

static void print_json(const struct ry_doctor *doctor)
{
	json_t *findings = json_array();
	for (size_t i = 0; i < doctor->findings.count; i++) {
		const struct ry_finding *finding = &doctor->findings.list[i];
		RY_JSON_APPEND(findings, { "check", ry_json_text(finding->check) },
			       { "status", ry_json_text(severities[finding->severity].key) },
			       { "message", ry_json_text(finding->message) },
			       { "fix", ry_json_text_or_null(finding->fix) });
	}
	RY_JSON_PRINT({ "version", ry_json_text(PACKAGE_VERSION) },
		      { "passed", json_boolean(has_passed(doctor)) }, { "findings", findings },
		      { "host", ry_json_text(doctor->here.host) },
		      { "provider", ry_json_text_or_null(doctor->here.provider) },
		      { "rails", rails_json(&doctor->here) },
		      { "peer", doctor->has_peer ? peer_json(doctor) : json_null() });
}

void ry_doctor_finish(const struct ry_doctor *doctor)
{
	ry_doctor_print_findings(doctor);
	(doctor->json ? print_json : print_summary)(doctor);
	ry_exit(has_passed(doctor) ? 0 : 1);
}
