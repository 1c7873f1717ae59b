#include "ofi/name_list.h"

#include <stdlib.h>
#include <string.h>

#define SPACES " \t\r\n\"'"
#define SEPARATORS "," SPACES

static bool skip_mark(const char **text, char mark)
{
	*text += strspn(*text, SPACES);
	if (**text != mark)
		return false;
	++*text;
	return true;
}

struct ry_name_list ry_name_list_parse(const char *text)
{
	struct ry_name_list list = { 0 };
	if (!text)
		return list;
	list.excludes = skip_mark(&text, '^');
	list.exact = skip_mark(&text, '=');
	text += strspn(text, SEPARATORS);
	list.entries = *text ? text : NULL;
	return list;
}

static bool entry_matches(const char *entry, bool exact, const char *name, int port)
{
	size_t length = strcspn(entry, ":" SEPARATORS);
	if (!length || strncmp(entry, name, length) != 0 || (exact && name[length]))
		return false;
	return port == RY_ANY_PORT || entry[length] != ':' ||
	       strtol(entry + length + 1, NULL, 10) == port;
}

bool ry_name_list_takes(const struct ry_name_list *list, const char *name, int port)
{
	if (!list->entries)
		return true;
	for (const char *entry = list->entries; *entry; entry += strspn(entry, SEPARATORS)) {
		if (entry_matches(entry, list->exact, name, port))
			return !list->excludes;
		entry += strcspn(entry, SEPARATORS);
	}
	return list->excludes;
}
