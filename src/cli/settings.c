#include "config.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/settings.h"
#include "base/spelling.h"
#include "cli/commands.h"

/* Both manuals say this, so it must be plain text in Markdown and in roff alike. */
#define INTRODUCTION \
	"Railyard reads these environment variables when NCCL initialises the plugin.\n" \
	"None needs to be set. An empty value, auto or default means the default.\n" \
	"A bad value makes the plugin fail to start, with a message that says what is accepted.\n" \
	"An unknown name that starts with RAILYARD_ draws a warning.\n"
#define SYNTAX \
	"Letter case does not matter, nor do spaces or quotes around a value.\n" \
	"A size is written as 65536, 0x10000, 64K, 64KB, 64KiB or 1.5M; K is always 1024.\n" \
	"A time is written as 200us, 1ms, 30s, 2m or 1h, and is rounded up to the setting's unit.\n" \
	"Yes is also true, on or 1, and no is also false, off or 0.\n" \
	"Where a number may be 0, off means 0.\n"

struct row {
	const struct ry_setting *setting;
	bool valid;
	char value[RY_SETTING_TEXT_MAX];
	char fallback[RY_SETTING_TEXT_MAX];
	char accepted[RY_SETTING_TEXT_MAX];
};

struct format {
	const char *option;
	bool shows_values;
	const char *head, *separator, *tail;
	void (*print_row)(const struct row *row);
};

static void print_text_row(const struct row *row)
{
	printf("%s = %s (default: %s)\n    %s\n    Accepts %s.\n", row->setting->name,
	       row->valid ? row->value : "invalid", row->fallback, row->setting->help,
	       row->accepted);
}

/* Only the table's own text is printed, never the environment's. */
static void print_json_member(const char *key, const char *text, const char *after)
{
	printf("\"%s\": \"", key);
	for (; *text; text++)
		printf("%s%c", strchr("\"\\", *text) ? "\\" : "", *text);
	printf("\"%s", after);
}

static void print_json_row(const struct row *row)
{
	printf("  {");
	print_json_member("name", row->setting->name, ", ");
	if (row->valid)
		print_json_member("value", row->value, ", ");
	else
		printf("\"value\": null, ");
	print_json_member("default", row->fallback, ", ");
	print_json_member("accepts", row->accepted, ", ");
	print_json_member("help", row->setting->help, "}");
}

static void print_markdown_row(const struct row *row)
{
	printf("| `%s` | %s | %s | %s |\n", row->setting->name, row->fallback, row->accepted,
	       row->setting->help);
}

static void print_man_row(const struct row *row)
{
	printf(".TP\n.B %s\n%s\nAccepts %s.\nThe default is %s.\n", row->setting->name,
	       row->setting->help, row->accepted, row->fallback);
}

static const struct format text_format = {
	.shows_values = true, .head = "", .separator = "\n", .tail = "", .print_row = print_text_row
};

static const struct format formats[] = {
	{
		.option = "--json",
		.shows_values = true,
		.head = "{\"settings\": [\n",
		.separator = ",\n",
		.tail = "\n]}\n",
		.print_row = print_json_row,
	},
	{
		.option = "--markdown",
		.head = "<!-- Made from include/base/settings.h by `make update-docs`. -->\n"
			"# Settings\n\n" INTRODUCTION "\n"
			"`railyard settings` checks the environment and shows the values in force, "
			"also with `--json`.\n\n"
			"| Variable | Default | Accepts | Meaning |\n|---|---|---|---|\n",
		.separator = "",
		.tail = "\n## Writing values\n\n" SYNTAX,
		.print_row = print_markdown_row,
	},
	{
		.option = "--man",
		.head = ".TH RAILYARD-SETTINGS 7 \"\" \"" PACKAGE_STRING "\"\n"
			".SH NAME\n"
			"railyard-settings \\- environment variables of the Railyard NCCL plugin\n"
			".SH DESCRIPTION\n" INTRODUCTION ".PP\n" SYNTAX ".SH ENVIRONMENT\n",
		.separator = "",
		.tail = ".SH SEE ALSO\n.B railyard settings\n"
			"checks the environment and shows the values in force.\n",
		.print_row = print_man_row,
	},
	{ 0 },
};

static int print_settings(const struct format *format)
{
	printf("%s", format->head);
	for (const struct ry_setting *setting = ry_settings_table; setting->name; setting++) {
		uint64_t value = setting->fallback;
		struct row row = { .setting = setting };
		row.valid = ry_setting_find(setting, environ, &value) == 0;
		ry_setting_format(setting, value, row.value);
		ry_setting_format(setting, setting->fallback, row.fallback);
		ry_setting_describe(setting, row.accepted);
		format->print_row(&row);
		printf("%s", setting[1].name ? format->separator : format->tail);
	}
	if (!format->shows_values)
		return EXIT_SUCCESS;

	(void)fflush(stdout); /* Complaints come last, where they are seen. */
	struct ry_settings settings;
	return ry_settings_read(&settings, environ) ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int print_usage(void)
{
	printf("Usage: railyard settings [--json | --markdown | --man]\n\n"
	       "Shows each RAILYARD_* variable: its value here, its default and what it accepts.\n"
	       "Fails if the environment holds a bad value.\n\n"
	       "  --json      the same as JSON, where a bad value is null\n"
	       "  --markdown  the manual, in Markdown\n"
	       "  --man       the manual page, railyard-settings(7)\n");
	return EXIT_SUCCESS;
}

int ry_settings_main(int argc, char **argv)
{
	if (argc == 1)
		return print_settings(&text_format);
	if (ry_asks_for_help(argv[argc - 1]))
		return print_usage();
	if (argc > 2) {
		RY_WARN("settings takes one option at most: --json, --markdown or --man.");
		return RY_EXIT_USAGE;
	}
	struct ry_spelling spelling = { .typed = argv[1] };
	for (const struct format *format = formats; format->option; format++) {
		if (strcmp(argv[1], format->option) == 0)
			return print_settings(format);
		ry_spelling_offer(&spelling, format->option);
	}
	RY_WARN("settings has no option '%.64s'; did you mean '%s'?", argv[1], spelling.nearest);
	return RY_EXIT_USAGE;
}
