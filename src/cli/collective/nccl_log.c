#include "cli/collective/nccl_log.h"

#include <string.h>

#include "base/log.h"

#define LINE_BYTES 1100 /* NCCL's own lines end at 1024. */
#define WARNINGS_MAX 12

static bool next_line(const char **log, char line[LINE_BYTES])
{
	if (!**log)
		return false;
	size_t length = strcspn(*log, "\n");
	size_t kept = length < LINE_BYTES ? length : LINE_BYTES - 1;
	memcpy(line, *log, kept);
	line[kept] = '\0';
	*log += length + ((*log)[length] == '\n');
	return true;
}

static const char *after(const char *line, const char *marker)
{
	const char *at = line ? strstr(line, marker) : NULL;
	return at ? at + strlen(marker) : NULL;
}

static bool find_plugin_name(const char *log, char name[RY_NCCL_NAME_MAX])
{
	char line[LINE_BYTES];
	while (next_line(&log, line)) {
		const char *loaded = after(line, "NCCL INFO NET/Plugin: Loaded net plugin ");
		const char *version = loaded ? strstr(loaded, " (v") : NULL;
		if (version) {
			(void)snprintf(name, RY_NCCL_NAME_MAX, "%.*s", (int)(version - loaded),
				       loaded);
			return true;
		}
	}
	return false;
}

bool ry_nccl_log_shows_network(const char *log, size_t communicators, char name[RY_NCCL_NAME_MAX],
			       char problem[RY_MESSAGE_MAX])
{
	if (!name[0] && !find_plugin_name(log, name)) {
		(void)snprintf(problem, RY_MESSAGE_MAX, "NCCL did not load the plugin");
		return false;
	}
	char line[LINE_BYTES];
	char route[RY_NCCL_NAME_MAX + 8];
	(void)snprintf(route, sizeof(route), "NET/%s/", name);
	size_t named = 0;
	size_t connections = 0;
	while (next_line(&log, line)) {
		const char *network = after(line, "NCCL INFO Using network ");
		const char *via = after(after(line, "NCCL INFO Channel "), " via ");
		if ((network && strcmp(network, name) != 0) ||
		    (via && strncmp(via, route, strlen(route)) != 0)) {
			(void)snprintf(problem, RY_MESSAGE_MAX, "NCCL used %.200s instead of %s",
				       network ? network : via, name);
			return false;
		}
		named += network != NULL;
		connections += via != NULL;
	}
	if (named >= communicators && connections)
		return true;
	(void)snprintf(
		problem, RY_MESSAGE_MAX,
		"NCCL's log shows %s on only %zu of %zu communicators, and on %zu connections",
		name, named, communicators, connections);
	return false;
}

/* NCCL tells why a plugin did not load only at INFO. Lines that are not NCCL's come from the
 * loader, a provider or a crash. */
static const char *warning_in(const char *line)
{
	const char *info = after(line, "NCCL INFO ");
	if (!info) {
		const char *warning = strstr(line, "NCCL WARN ");
		if (warning)
			return warning;
		return line[0] && !strstr(line, "NCCL version ") ? line : NULL;
	}
	if (after(info, "Loaded ") || after(info, "Failed to find nccl") ||
	    after(info, "plugin IB"))
		return NULL;
	return after(info, "NET/Plugin: ") || after(info, "Failed to initialize NET") ||
			       after(info, "is unsupported")
		       ? info
		       : NULL;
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
