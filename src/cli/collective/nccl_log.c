/* Reads NCCL's log for evidence of what ran, and for why it failed. */
#include "cli/collective/comparison.h"

#include <stdlib.h>
#include <string.h>

#define LINE_BYTES 1100 /* NCCL's own lines end at 1024. */
#define WARNINGS_MAX 12
#define LOADED "NCCL INFO NET/Plugin: Loaded net plugin "

#define PROBLEM(...) ((void)snprintf(problem, RY_MESSAGE_MAX, __VA_ARGS__), false)

static bool next_line(const char **log, char line[LINE_BYTES])
{
	if (!**log)
		return false;
	size_t length = strcspn(*log, "\n");
	(void)snprintf(line, LINE_BYTES, "%.*s", (int)length, *log);
	*log += length + ((*log)[length] == '\n');
	return true;
}

static const char *after(const char *line, const char *marker)
{
	const char *at = line ? strstr(line, marker) : NULL;
	return at ? at + strlen(marker) : NULL;
}

static const char *route_in(const char *line)
{
	return after(after(line, "NCCL INFO Channel "), " via ");
}

bool ry_nccl_log_shows_network(const char *log, size_t communicators, char name[RY_NCCL_NAME_MAX],
			       char problem[RY_MESSAGE_MAX])
{
	const char *loaded = strstr(log, LOADED);
	const char *end = loaded ? strstr(loaded += strlen(LOADED), " (v") : NULL;
	if (!name[0] && !end)
		return PROBLEM("NCCL did not load the plugin");
	if (!name[0])
		(void)snprintf(name, RY_NCCL_NAME_MAX, "%.*s", (int)(end - loaded), loaded);
	char line[LINE_BYTES];
	struct ry_words route = ry_phrase("NET/%s/", name);
	size_t named = 0, connections = 0;
	while (next_line(&log, line)) {
		const char *network = after(line, "NCCL INFO Using network ");
		const char *via = route_in(line);
		if ((network && strcmp(network, name) != 0) ||
		    (via && strncmp(via, route.text, strlen(route.text)) != 0))
			return PROBLEM("NCCL used %.200s instead of %s", network ? network : via,
				       name);
		named += network != NULL;
		connections += via != NULL;
	}
	return (named >= communicators && connections) ||
	       PROBLEM("NCCL's log shows %s on only %zu of %zu communicators, and on %zu connections",
		       name, named, communicators, connections);
}

/* NCCL and the loader both carry on after these. */
static const char *fault_in(const char *line)
{
	if (after(after(line, "failed to NET register userbuff "), "GDR flag 1"))
		return "the plugin refused to register a user buffer";
	if (after(after(line, "ld.so: "), "cannot be preloaded"))
		return "a library in LD_PRELOAD could not be loaded";
	return NULL;
}

bool ry_nccl_log_read_evidence(const char *log, int abi, struct ry_nccl_evidence *evidence,
			       char problem[RY_MESSAGE_MAX])
{
	char line[LINE_BYTES];
	*evidence = (struct ry_nccl_evidence){ 0 };
	while (next_line(&log, line)) {
		if (fault_in(line))
			return PROBLEM("%s", fault_in(line));
		const char *version = after(after(line, LOADED), " (v");
		if (version)
			evidence->abi = (int)strtol(version, NULL, 10);
		if (version && abi && evidence->abi != abi)
			break;
		const char *tuner = after(line, "NCCL INFO TUNER/Plugin: Using ");
		if (after(tuner, " (v"))
			RY_PRINT(evidence->tuner, "%.*s", (int)(strstr(tuner, " (v") - tuner),
				 tuner);
		evidence->connections += route_in(line) != NULL;
		evidence->gpudirect_connections += after(route_in(line), "/GDRDMA") != NULL;
		evidence->user_registrations += after(line, " - NET register userbuff ") != NULL;
	}
	if (!abi || evidence->abi == abi)
		return true;
	return evidence->abi ? PROBLEM("NCCL loaded ABI v%d instead of v%d", evidence->abi, abi)
			     : PROBLEM("NCCL did not load ABI v%d", abi);
}

/* NCCL tells why a plugin did not load only at INFO. Lines that are not NCCL's come from the
 * loader, a provider or a crash. */
static const char *warning_in(const char *line)
{
	const char *info = after(line, "NCCL INFO ");
	if (!info && after(line, "NCCL WARN "))
		return strstr(line, "NCCL WARN ");
	if (!info)
		return line[0] && !after(line, "NCCL version ") ? line : NULL;
	if (after(info, "Loaded ") || after(info, "Failed to find nccl") ||
	    after(info, "plugin IB"))
		return NULL;
	bool explains = after(info, "NET/Plugin: ") || after(info, "TUNER/Plugin: Could not") ||
			after(info, "Failed to initialize NET") || after(info, "is unsupported");
	return explains ? info : NULL;
}

void ry_nccl_log_print_warnings(const char *log, FILE *stream)
{
	char shown[WARNINGS_MAX][LINE_BYTES];
	char line[LINE_BYTES];
	size_t count = 0;
	while (count < WARNINGS_MAX && next_line(&log, line)) {
		ry_make_printable(line);
		const char *warning = warning_in(line);
		for (size_t i = 0; warning && i < count; i++)
			if (strcmp(shown[i], warning) == 0)
				warning = NULL;
		if (!warning)
			continue;
		(void)snprintf(shown[count++], LINE_BYTES, "%s", warning);
		(void)fprintf(stream, "    %s\n", warning);
	}
}
