/* Reads a command line by a table of options. */
#include "cli/arguments.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/spelling.h"
#include "cli/net_plugin.h"

#define OPERAND 1 /* getopt_long's key for an argument that is no option */
#define FIRST_KEY 256

uint64_t ry_read_count(const char *option, const char *text, uint64_t least, uint64_t most)
{
	uint64_t count;
	if (ry_parse_count(text, &count) || count < least || count > most)
		RY_REFUSE("--%s takes a number from %" PRIu64 " to %" PRIu64 ", not '%s'", option,
			  least, most, text);
	return count;
}

void ry_option_count(const struct ry_option *option, const char *text)
{
	*(uint64_t *)option->target =
		ry_read_count(option->name, text, option->least, option->most);
}

void ry_option_abi(const struct ry_option *option, const char *text)
{
	text += *text == 'v' || *text == 'V';
	*(uint64_t *)option->target =
		ry_read_count(option->name, text, RY_NET_ABI_OLDEST, RY_NET_ABI_NEWEST);
}

static uint64_t read_size(const struct ry_option *option, const char *text)
{
	uint64_t bytes;
	if (ry_parse_size(text, &bytes) || bytes < option->least || bytes > option->most)
		RY_REFUSE("--%s takes sizes from %s to %s, such as 8 or 64K, not '%s'",
			  option->name, ry_say_size(option->least).text,
			  ry_say_size(option->most).text, text);
	return bytes;
}

void ry_option_size(const struct ry_option *option, const char *text)
{
	*(uint64_t *)option->target = read_size(option, text);
}

void ry_option_add_size(const struct ry_option *option, const char *text)
{
	struct ry_size_list *list = option->target;
	uint64_t bytes = read_size(option, text);
	for (size_t i = 0; i < list->count; i++)
		if (list->bytes[i] == bytes)
			return;
	if (list->count == RY_SIZE_LIST_MAX)
		RY_REFUSE("--%s takes at most %d sizes", option->name, RY_SIZE_LIST_MAX);
	list->bytes[list->count++] = bytes;
}

void ry_option_time(const struct ry_option *option, const char *text)
{
	uint64_t *time = option->target;
	if (ry_parse_duration(text, RY_SECOND, time) || !*time || *time > RY_LONGEST_TIME)
		RY_REFUSE(
			"--%s takes a time above zero and up to %s, such as 200ms or 30s, not '%s'",
			option->name, ry_say_duration(RY_LONGEST_TIME).text, text);
}

void ry_option_text(const struct ry_option *option, const char *text)
{
	/* In "--svg --json", nobody means a file of that name. */
	if (!*text || strncmp(text, "--", 2) == 0)
		RY_REFUSE("--%s needs a value", option->name);
	*(const char **)option->target = text;
}

void ry_read_option(const struct ry_option *option, const char *text)
{
	if (!option->is_list) {
		option->read(option, text);
		return;
	}
	char *copy = ry_format("%s", text), *rest = copy;
	do
		option->read(option, strsep(&rest, ","));
	while (rest && *rest);
	free(copy);
}

static _Noreturn void reject(const char *command, const char *argument,
			     const struct option *options)
{
	struct ry_spelling spelling = { .typed = argument + strspn(argument, "-") };
	for (const struct option *option = options; option->name; option++)
		ry_spelling_offer(&spelling, option->name);
	RY_REFUSE("%s does not take '%s'; did you mean --%s? --help lists the options.", command,
		  argument, spelling.nearest);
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

static void apply(const struct ry_option *option, int argc, char **argv)
{
	if (!option->read)
		*(bool *)option->target = true;
	else if (optarg)
		ry_read_option(option, optarg);
	else /* getopt_long takes an optional value only after '='. */
		ry_read_option(option, optind < argc && *argv[optind] != '-' ? argv[optind++] : "");
}

void ry_read_options(const char *command, int argc, char **argv, const struct ry_option *options,
		     const char *help)
{
	struct option known[RY_OPTIONS_MAX] = { 0 };
	const struct ry_option *operands = translate(options, known);
	optind = 0;
	/* The leading '-' keeps the arguments in order, so `at` is the one being read. */
	for (int at = 1, key; (key = getopt_long(argc, argv, "-:h", known, NULL)) != -1;
	     at = optind) {
		if (key == 'h' || (key == OPERAND && ry_is_word(argv[at], "help")))
			ry_exit(fputs(help, stdout) < 0);
		else if (key >= FIRST_KEY)
			apply(&options[key - FIRST_KEY], argc, argv);
		else if (key == OPERAND && operands)
			ry_read_option(operands, argv[at]);
		else if (key == ':')
			RY_REFUSE("%s needs a value", argv[at]);
		else
			reject(command, argv[at], known);
	}
	for (; optind < argc; optind++) { /* after "--" */
		if (!operands)
			reject(command, argv[optind], known);
		ry_read_option(operands, argv[optind]);
	}
}
