/* `railyard settings`: the RAILYARD_* variables, as text, JSON or a page of the manual. */
#include "config.h"

#include <stdlib.h>

#include "base/settings.h"
#include "cli/commands.h"

/* Both manuals say this, so it must be plain text in Markdown and in roff alike. */
#define INTRODUCTION \
	"Railyard reads these environment variables when NCCL initialises the plugin.\n" \
	"None needs to be set. An empty value, auto or default means the default.\n" \
	"A bad value makes the plugin fail to start, with a message that says what is accepted.\n" \
	"An unknown name that starts with RAILYARD_ draws a warning.\n"
#define SYNTAX \
	"Letter case matters only in names and paths. Spaces or quotes around a value do not.\n" \
	"A size is written as 65536, 0x10000, 64K, 64KB, 64KiB or 1.5M; K is always 1024.\n" \
	"A time is written as 200us, 1ms, 30s, 2m or 1h, and is rounded up to the setting's unit.\n" \
	"Yes is also true, on or 1, and no is also false, off or 0.\n" \
	"Where a number may be 0, off means 0.\n"

static const char help[] =
	"Usage: railyard settings [--json | --markdown | --man]\n\n"
	"Shows each RAILYARD_* variable: its value here, its default and what it accepts.\n"
	"Fails if the environment holds a bad value.\n\n"
	"  --json      the same as JSON, where a bad value is null\n"
	"  --markdown  the manual, in Markdown\n"
	"  --man       the manual page, railyard-settings(7)\n";

/* Both manuals list the settings between these. */
static const char markdown_start[] =
	"<!-- Made from include/base/settings.h by `make update-docs`. -->\n"
	"# Settings\n\n" INTRODUCTION "\n"
	"`railyard settings` checks the environment and shows the values in force.\n"
	"With `--json` it prints `{\"settings\": [...]}`, each with the strings `name`,\n"
	"`value` (null if bad), `default`, `accepts` and `help`.\n\n"
	"| Variable | Default | Accepts | Meaning |\n|---|---|---|---|\n";
static const char markdown_end[] =
	"\n## Writing values\n\n" SYNTAX
	"\n[run.md](run.md#choose-nics) has more on choosing NICs, and\n"
	"[migrating.md](migrating.md) the `OFI_NCCL_*` variables that stand in for settings.\n";
static const char man_start[] =
	".TH RAILYARD-SETTINGS 7 \"\" \"" PACKAGE_STRING "\"\n.nh\n.ad l\n"
	".SH NAME\n"
	"railyard-settings \\- environment variables of the Railyard NCCL plugin\n"
	".SH DESCRIPTION\n" INTRODUCTION ".PP\n" SYNTAX ".SH ENVIRONMENT\n";
static const char man_end[] = ".SH SEE ALSO\n.B railyard settings\n"
			      "checks the environment and shows the values in force.\n";

static void print_manual(bool is_man_page)
{
	(void)fputs(is_man_page ? man_start : markdown_start, stdout);
	for (const struct ry_setting *setting = ry_settings_table; setting->name; setting++)
		printf(is_man_page ? ".TP\n.B %1$s\n%4$s\nAccepts %3$s.\nThe default is %2$s.\n"
				   : "| `%1$s` | %2$s | %3$s | %4$s |\n",
		       setting->name, ry_say_value(setting, setting->fallback).text,
		       ry_say_accepted(setting).text, setting->help);
	(void)fputs(is_man_page ? man_end : markdown_end, stdout);
}

/* Adds it to the list, or without one prints it. */
static void show_setting(const struct ry_setting *setting, json_t *list)
{
	uint64_t number = setting->fallback;
	bool is_valid = ry_setting_find(setting, environ, &number) == 0;
	struct ry_words value = ry_say_value(setting, number), accepted = ry_say_accepted(setting);
	struct ry_words fallback = ry_say_value(setting, setting->fallback);
	if (ry_setting_text(setting->name, environ, value.text, sizeof(value.text)))
		ry_make_printable(value.text);
	if (list)
		RY_JSON_APPEND(list, { "name", ry_json_text(setting->name) },
			       { "value", ry_json_text(is_valid ? value.text : NULL) },
			       { "default", ry_json_text(fallback.text) },
			       { "accepts", ry_json_text(accepted.text) },
			       { "help", ry_json_text(setting->help) });
	else
		printf("%s%s = %s (default: %s)\n    %s\n    Accepts %s.\n",
		       setting == ry_settings_table ? "" : "\n", setting->name,
		       is_valid ? value.text : "invalid", fallback.text, setting->help,
		       accepted.text);
}

int ry_settings_main(int argc, char **argv)
{
	bool json = false, markdown = false, man = false;
	const struct ry_option options[] = {
		{ "json", .target = &json },
		{ "markdown", .target = &markdown },
		{ "man", .target = &man },
		{ 0 },
	};
	ry_read_options("settings", argc, argv, options, help);
	if (json + markdown + man > 1)
		RY_REFUSE("settings takes one option at most: --json, --markdown or --man.");
	if (markdown || man) {
		print_manual(man);
		return EXIT_SUCCESS;
	}
	json_t *list = json ? json_array() : NULL;
	for (const struct ry_setting *setting = ry_settings_table; setting->name; setting++)
		show_setting(setting, list);
	if (json)
		RY_JSON_PRINT({ "settings", list });
	(void)fflush(stdout); /* Complaints come last, where they are seen. */
	ry_aliases_log(environ);
	struct ry_settings settings;
	return ry_settings_read(&settings, environ) ? EXIT_FAILURE : EXIT_SUCCESS;
}
