/* Reads a command line by a table of options. */
#include "cli/arguments.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/parse.h"
#include "base/spelling.h"
#include "base/system.h"
#include "cli/output.h"

#define MOST_OPTIONS 32
#define OPERAND 1 /* getopt_long's key for an argument that is no option */
#define FIRST_KEY 256

bool ry_read_count(const char *option, const char *text, uint64_t least, uint64_t most,
		   uint64_t *count)
{
	if (ry_parse_count(text, count) == 0 && *count >= least && *count <= most)
		return true;
	RY_WARN("--%s takes a number from %" PRIu64 " to %" PRIu64 ", not '%s'", option, least,
		most, text);
	return false;
}

bool ry_option_count(const struct ry_option *option, const char *text)
{
	return ry_read_count(option->name, text, option->least, option->most, option->target);
}

bool ry_option_size(const struct ry_option *option, const char *text)
{
	uint64_t *bytes = option->target;
	if (ry_parse_size(text, bytes) == 0 && *bytes >= option->least && *bytes <= option->most)
		return true;
	return RY_REFUSE("--%s takes sizes from %s to %s, such as 8 or 64K, not '%s'", option->name,
			 ry_say_size(option->least).text, ry_say_size(option->most).text, text);
}

bool ry_option_time(const struct ry_option *option, const char *text)
{
	uint64_t *time = option->target;
	if (ry_parse_duration(text, RY_SECOND, time) == 0 && *time > 0 && *time <= option->most)
		return true;
	return RY_REFUSE(
		"--%s takes a time above zero and up to %s, such as 200ms or 30s, not '%s'",
		option->name, ry_say_duration(option->most).text, text);
}

bool ry_option_text(const struct ry_option *option, const char *text)
{
	*(const char **)option->target = text;
	return true;
}

bool ry_read_list(const struct ry_option *option, const char *list, ry_option_reader *read)
{
	bool is_good;
	do {
		size_t length = strcspn(list, ",");
		char *item = ry_format("%.*s", (int)length, list);
		is_good = read(option, item);
		free(item);
		list += length + (list[length] == ',');
	} while (*list && is_good);
	return is_good;
}

static bool add_size(const struct ry_option *option, const char *text)
{
	struct ry_size_list *list = option->target;
	uint64_t bytes;
	struct ry_option one = *option;
	one.target = &bytes;
	if (!ry_option_size(&one, text))
		return false;
	for (size_t i = 0; i < list->count; i++)
		if (list->bytes[i] == bytes)
			return true;
	if (list->count == RY_SIZE_LIST_MAX)
		return RY_REFUSE("--%s takes at most %d sizes", option->name, RY_SIZE_LIST_MAX);
	list->bytes[list->count++] = bytes;
	return true;
}

bool ry_option_sizes(const struct ry_option *option, const char *text)
{
	return ry_read_list(option, text, add_size);
}

bool ry_reject_argument(const char *command, const char *argument, const struct option *options)
{
	struct ry_spelling spelling = { .typed = argument + strspn(argument, "-") };
	for (const struct option *option = options; option->name; option++)
		ry_spelling_offer(&spelling, option->name);
	RY_WARN("%s does not take '%s'; did you mean --%s? --help lists the options.", command,
		argument, spelling.nearest);
	return false;
}

/* Makes getopt_long's table, and returns the entry for operands, if there is one. */
static const struct ry_option *translate(const struct ry_option *options, struct option *known)
{
	const struct ry_option *operands = NULL;
	for (int i = 0; options[i].name; i++) {
		int value = options[i].value_is_optional ? optional_argument : required_argument;
		if (*options[i].name)
			*known++ = (struct option){ options[i].name,
						    options[i].read ? value : no_argument, NULL,
						    FIRST_KEY + i };
		else
			operands = &options[i];
	}
	*known = (struct option){ "help", no_argument, NULL, 'h' };
	return operands;
}

static bool apply(const struct ry_option *option, int argc, char **argv)
{
	if (!option->read)
		return *(bool *)option->target = true;
	/* getopt_long takes an optional value only after '='. */
	if (!optarg && optind < argc && *argv[optind] != '-')
		return option->read(option, argv[optind++]);
	return option->read(option, optarg ? optarg : "");
}

int ry_read_options(const char *command, int argc, char **argv, const struct ry_option *options,
		    const char *help)
{
	struct option known[MOST_OPTIONS] = { 0 };
	const struct ry_option *operands = translate(options, known);
	bool is_good = true;
	optind = 0;
	/* The leading '-' keeps the arguments in order, so `at` is the one being read. */
	for (int at = 1, key; is_good && (key = getopt_long(argc, argv, "-:h", known, NULL)) != -1;
	     at = optind) {
		if (key == 'h') {
			(void)fputs(help, stdout);
			return EXIT_SUCCESS;
		}
		if (key >= FIRST_KEY)
			is_good = apply(&options[key - FIRST_KEY], argc, argv);
		else if (key == OPERAND && operands)
			is_good = operands->read(operands, optarg);
		else if (key == ':')
			is_good = RY_REFUSE("%s needs a value", argv[at]);
		else
			is_good = ry_reject_argument(command, argv[at], known);
	}
	for (; is_good && optind < argc; optind++) /* after "--" */
		is_good = operands ? operands->read(operands, argv[optind])
				   : ry_reject_argument(command, argv[optind], known);
	return is_good ? RY_OPTIONS_READ : RY_EXIT_USAGE;
}
