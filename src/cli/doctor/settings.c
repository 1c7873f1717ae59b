/* The environment that a job would have, and what is wrong in it. */
#include "base/settings.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/aliases.h"
#include "base/log.h"
#include "base/spelling.h"
#include "base/text.h"
#include "cli/doctor/exam.h"
#include "cli/doctor/heard.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define BLANKS " \t\r"
#define PREFIX "RAILYARD_"
#define MOST_LETTERS_AMISS 2

/* NCCL takes all before the first '=' as the name, and all after it as the value. */
static const char *flaw_in_line(const char *name, const char *value)
{
	size_t length = strlen(value);
	if (strncmp(name, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		return "the byte-order mark as part of the name";
	if (strpbrk(name, BLANKS))
		return "the spaces, and any 'export', as part of the name";
	if (length && value[length - 1] == '\r')
		return "the Windows line end as part of the value";
	if (length && (strchr(BLANKS "\"'", *value) || strchr(BLANKS, value[length - 1])))
		return "the quotes or spaces as part of the value";
	return NULL;
}

/* As NCCL does, flaws and all: a variable that is set stays as it is. */
static void adopt_file(struct ry_findings *findings, const char *path)
{
	FILE *file = fopen(path, "re");
	if (!file)
		return;
	ry_find(findings, RY_NOTE, "NCCL also takes variables from %s", path);
	char *line = NULL;
	size_t capacity = 0;
	for (unsigned number = 1; getline(&line, &capacity, file) > 0; number++) {
		line[strcspn(line, "\n")] = '\0';
		char *value = strchr(line, '=');
		if (!value || line[strspn(line, BLANKS BYTE_ORDER_MARK)] == '#')
			continue;
		*value++ = '\0';
		(void)setenv(line, value, 0);
		const char *flaw = flaw_in_line(line, value);
		if (flaw) {
			ry_find(findings, RY_WARNING, "in line %u of %s, NCCL takes %s", number,
				path, flaw);
			ry_advise(findings, "Write bare NAME=value lines, with Unix line ends.");
		}
	}
	free(line);
	(void)fclose(file);
}

static void adopt_files(struct ry_findings *findings)
{
	const char *chosen = getenv("NCCL_CONF_FILE");
	char path[PATH_MAX] = "";
	const struct passwd *user;
	if (chosen && *chosen) {
		(void)snprintf(path, sizeof(path), "%s", chosen);
		if (access(path, R_OK)) {
			ry_find(findings, RY_WARNING, "cannot read NCCL_CONF_FILE=%s: %m", path);
			ry_advise(findings,
				  "Correct or unset it; NCCL goes on without, in silence.");
		}
	} else if ((user = getpwuid(getuid()))) {
		(void)snprintf(path, sizeof(path), "%s/.nccl.conf", user->pw_dir);
	}
	adopt_file(findings, path);
	adopt_file(findings, "/etc/nccl.conf");
}

/* The plugin knows a misspelling only by its prefix. These are the rest that decide the network. */
static void check_spelling(struct ry_findings *findings, const char *entry)
{
	static const char *const others[] = { "NCCL_NET_PLUGIN", "NCCL_SOCKET_IFNAME",
					      "NCCL_SOCKET_FAMILY", "NCCL_IB_HCA", "FI_PROVIDER" };
	char name[80];
	(void)snprintf(name, sizeof(name), "%.*s", (int)strcspn(entry, "="), entry);
	struct ry_spelling spelling = { .typed = name };
	for (size_t i = 0; i < sizeof(others) / sizeof(*others); i++)
		ry_spelling_offer(&spelling, others[i]);
	for (const struct ry_setting *setting = ry_settings_table; setting->name; setting++)
		ry_spelling_offer(&spelling, setting->name);
	if (spelling.distance > MOST_LETTERS_AMISS || strcmp(name, spelling.nearest) == 0 ||
	    strncasecmp(name, PREFIX, strlen(PREFIX)) == 0)
		return;
	ry_find(findings, RY_WARNING, "%s is not a setting and is ignored", name);
	ry_advise(findings, "Did you mean %s?", spelling.nearest);
}

static void list_settings(struct ry_findings *findings)
{
	char list[RY_FINDING_TEXT_BYTES] = "";
	for (const struct ry_setting *setting = ry_settings_table; setting->name; setting++) {
		const char *text = ry_variable_text(setting->name, environ);
		if (*text)
			ry_text_add(list, sizeof(list), " ", "%s=%s", setting->name, text);
	}
	ry_find(findings, RY_FINE, "%s", *list ? list : "no RAILYARD_* setting is set");
}

void ry_check_settings(struct ry_exam *exam)
{
	struct ry_findings *findings = &exam->findings;
	adopt_files(findings);

	struct ry_settings settings;
	const struct ry_heard *heard = ry_start_hearing();
	ry_log_use(ry_hear);
	exam->settings_are_valid = ry_settings_read(&settings, environ) == 0;
	ry_aliases_log(environ);
	ry_log_use(NULL);
	exam->demands = settings.require;
	exam->here.demanded_rails = ry_required_rails(exam->demands);
	if (exam->settings_are_valid)
		list_settings(findings);

	/* Bad values come first in the log, one line for each. */
	size_t bad_values = 0;
	uint64_t value;
	for (const struct ry_setting *setting = ry_settings_table; setting->name; setting++)
		bad_values += ry_setting_find(setting, environ, &value) != 0;
	for (size_t i = 0; i < heard->count; i++) {
		if (heard->lines[i].is_warning)
			ry_find_logged(findings, i < bad_values ? RY_FAILURE : RY_WARNING,
				       heard->lines[i].text,
				       "Correct or unset it; `railyard settings` lists them all.");
		else
			ry_find(findings, RY_NOTE, "%s", heard->lines[i].text);
	}
	for (char **entry = environ; *entry; entry++)
		check_spelling(findings, *entry);
}
