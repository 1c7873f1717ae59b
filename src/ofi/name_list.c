/* Parses and matches lists of device names. */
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

bool ry_name_list_pop(struct ry_name_list *list, struct ry_name_entry *entry)
{
	const char *text = list->entries;
	if (!text)
		return false;
	entry->excludes = skip_mark(&text, '^') || list->excludes;
	entry->exact = skip_mark(&text, '=') || list->exact;
	entry->text = text += strspn(text, SPACES);
	entry->length = (int)strcspn(text, SEPARATORS);
	text += entry->length + strspn(text + entry->length, SEPARATORS);
	list->entries = *text ? text : NULL;
	return true;
}

/* efa calls the domain of device rdmap0s0 "rdmap0s0-rdm", and people know it by either name. */
static size_t without_efa_suffix(const char *name, size_t length)
{
	size_t suffix = strlen("-rdm");
	return length > suffix && !strncmp(name + length - suffix, "-rdm", suffix) ? length - suffix
										   : length;
}

bool ry_name_entry_matches(const struct ry_name_entry *entry, const char *name, int port)
{
	size_t length = strcspn(entry->text, ":" SEPARATORS);
	size_t stem = without_efa_suffix(entry->text, length);
	if (!length || strncmp(entry->text, name, stem) != 0 ||
	    ((entry->exact || stem < length) &&
	     without_efa_suffix(name, strcspn(name, ":")) != stem))
		return false;
	return port == RY_ANY_PORT || entry->text[length] != ':' ||
	       strtol(entry->text + length + 1, NULL, 10) == port;
}

bool ry_name_list_takes(const struct ry_name_list *list, const char *name, int port)
{
	bool taken = !list->entries || list->excludes;
	struct ry_name_entry entry;
	for (struct ry_name_list rest = *list; ry_name_list_pop(&rest, &entry);) {
		if (!ry_name_entry_matches(&entry, name, port))
			continue;
		if (entry.excludes)
			return false;
		taken = true;
	}
	return taken;
}
