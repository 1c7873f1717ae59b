#include "cli/arguments.h"

#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/parse.h"
#include "base/spelling.h"
#include "base/system.h"

bool ry_read_count(const char *option, const char *text, uint64_t least, uint64_t most,
		   uint64_t *count)
{
	if (ry_parse_count(text, count) == 0 && *count >= least && *count <= most)
		return true;
	RY_WARN("--%s takes a number from %" PRIu64 " to %" PRIu64 ", not '%s'", option, least,
		most, text);
	return false;
}

bool ry_read_size(const char *option, const char *text, uint64_t least, uint64_t most,
		  uint64_t *bytes)
{
	if (ry_parse_size(text, bytes) == 0 && *bytes >= least && *bytes <= most)
		return true;
	char smallest[RY_FORMAT_MAX], largest[RY_FORMAT_MAX];
	ry_format_size(least, smallest, sizeof(smallest));
	ry_format_size(most, largest, sizeof(largest));
	RY_WARN("--%s takes sizes from %s to %s, such as 8 or 64K, not '%s'", option, smallest,
		largest, text);
	return false;
}

bool ry_read_time(const char *option, const char *text, uint64_t most, uint64_t *nanoseconds)
{
	if (ry_parse_duration(text, RY_SECOND, nanoseconds) == 0 && *nanoseconds > 0 &&
	    *nanoseconds <= most)
		return true;
	char longest[RY_FORMAT_MAX];
	ry_format_duration(most, longest, sizeof(longest));
	RY_WARN("--%s takes a time above zero and up to %s, such as 200ms or 30s, not '%s'", option,
		longest, text);
	return false;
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

const struct option *ry_next_option(int argc, char **argv, const struct option *options,
				    const char **value)
{
	const char *argument = argv[optind];
	int key = getopt_long(argc, argv, "+:h", options, NULL);
	const struct option *option = options;
	while (option->name && option->val != key)
		option++;
	if (key == ':')
		RY_WARN("%s needs a value", argument);
	else if (!option->name)
		ry_reject_argument(argv[0], argument, options);
	if (!option->name)
		return NULL;
	*value = optarg ? optarg : "";
	/* getopt_long takes an optional value only after '='. */
	if (option->has_arg == optional_argument && !optarg && optind < argc &&
	    *argv[optind] != '-')
		*value = argv[optind++];
	return option;
}
