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

struct setting_row {
	const char *name, *help;
	bool valid;
	char value[RY_SETTING_TEXT_MAX];
	char fallback[RY_SETTING_TEXT_MAX];
	char accepted[RY_SETTING_TEXT_MAX];
};

/* False past the last setting. */
static bool fill_row(struct setting_row *row, size_t index)
{
	const struct ry_setting *setting = &ry_settings_table[index];
	if (!setting->name)
		return false;
	uint64_t value = setting->fallback;
	row->name = setting->name;
	row->help = setting->help;
	row->valid = ry_setting_find(setting, environ, &value) == 0;
	ry_setting_format(setting, value, row->value);
	if (ry_setting_text(setting->name, environ, row->value, sizeof(row->value)))
		ry_make_printable(row->value);
	ry_setting_format(setting, setting->fallback, row->fallback);
	ry_setting_describe(setting, row->accepted);
	return true;
}

static void print_text(void)
{
	struct setting_row row;
	for (size_t i = 0; fill_row(&row, i); i++)
		printf("%s%s = %s (default: %s)\n    %s\n    Accepts %s.\n", i ? "\n" : "",
		       row.name, row.valid ? row.value : "invalid", row.fallback, row.help,
		       row.accepted);
}

static void print_json(void)
{
	json_t *list = json_array();
	struct setting_row row;
	for (size_t i = 0; fill_row(&row, i); i++)
		json_array_append_new(
			list,
			RY_JSON_OBJECT({ "name", ry_json_text(row.name) },
				       { "value", ry_json_text(row.valid ? row.value : NULL) },
				       { "default", ry_json_text(row.fallback) },
				       { "accepts", ry_json_text(row.accepted) },
				       { "help", ry_json_text(row.help) }));
	ry_json_finish(RY_JSON_OBJECT({ "settings", list }), stdout);
}

static void print_markdown(void)
{
	printf("<!-- Made from include/base/settings.h by `make update-docs`. -->\n"
	       "# Settings\n\n" INTRODUCTION "\n"
	       "`railyard settings` checks the environment and shows the values in force.\n"
	       "With `--json` it prints `{\"settings\": [...]}`, each with the strings `name`,\n"
	       "`value` (null if bad), `default`, `accepts` and `help`.\n\n"
	       "| Variable | Default | Accepts | Meaning |\n|---|---|---|---|\n");
	struct setting_row row;
	for (size_t i = 0; fill_row(&row, i); i++)
		printf("| `%s` | %s | %s | %s |\n", row.name, row.fallback, row.accepted, row.help);
	printf("\n## Writing values\n\n" SYNTAX
	       "\n[run.md](run.md#choose-nics) has more on choosing NICs, and\n"
	       "[migrating.md](migrating.md) the `OFI_NCCL_*` variables that stand in for settings.\n");
}

static void print_man_page(void)
{
	printf(".TH RAILYARD-SETTINGS 7 \"\" \"" PACKAGE_STRING "\"\n.nh\n.ad l\n"
	       ".SH NAME\n"
	       "railyard-settings \\- environment variables of the Railyard NCCL plugin\n"
	       ".SH DESCRIPTION\n" INTRODUCTION ".PP\n" SYNTAX ".SH ENVIRONMENT\n");
	struct setting_row row;
	for (size_t i = 0; fill_row(&row, i); i++)
		printf(".TP\n.B %s\n%s\nAccepts %s.\nThe default is %s.\n", row.name, row.help,
		       row.accepted, row.fallback);
	printf(".SH SEE ALSO\n.B railyard settings\n"
	       "checks the environment and shows the values in force.\n");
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
		(man ? print_man_page : print_markdown)();
		return EXIT_SUCCESS;
	}
	(json ? print_json : print_text)();
	(void)fflush(stdout); /* Complaints come last, where they are seen. */
	ry_aliases_log(environ);
	struct ry_settings settings;
	return ry_settings_read(&settings, environ) ? EXIT_FAILURE : EXIT_SUCCESS;
}
