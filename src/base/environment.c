/* Edits the environment by copy-on-write, and marks the values that are ours. */
#include "base/environment.h"

#include "base/system.h"

#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A marker's value is ours, followed by '|' and the user's if ours overrides that. */
#define MARKER "_RAILYARD_"

/* A string or an array that readers may have seen. It is never freed, but is reused. */
struct published {
	struct published *next;
	size_t size;
	char *content[];
};

static struct published *strings, *arrays;

static void *publish(struct published **list, const void *content, size_t size)
{
	struct published *item = *list;
	while (item && (item->size != size || memcmp(item->content, content, size) != 0))
		item = item->next;
	if (!item && (item = ry_allocate(sizeof(*item) + size))) {
		*item = (struct published){ *list, size };
		memcpy(item->content, content, size);
		*list = item;
	}
	return item ? item->content : NULL;
}

static bool is_published(const char *entry)
{
	for (const struct published *item = strings; item; item = item->next)
		if (entry == (const char *)item->content)
			return true;
	return false;
}

static char **current(void)
{
	return __atomic_load_n(&environ, __ATOMIC_ACQUIRE);
}

/* `name` may be a whole entry. */
static char *find(char **array, const char *prefix, const char *name)
{
	size_t skip = strlen(prefix), length = strcspn(name, "=");
	for (; array && *array; array++)
		if (!strncmp(*array, prefix, skip) && !strncmp(*array + skip, name, length) &&
		    (*array)[skip + length] == '=')
			return *array;
	return NULL;
}

/* This changes nothing, but takes libc's lock, so edits in progress end first. */
static bool stays_current(char **array)
{
	(void)unsetenv(MARKER);
	return current() == array;
}

/* Swaps in a copy of `array` that has `new` in the place of `old`. `seen` gets what it held. */
static char **swap_in(char *old, char *new, char **array, size_t count, char **seen, char **draft)
{
	size_t kept = 0;
	for (size_t i = 0; i < count && (seen[i] = array[i]); i++)
		if ((draft[kept] = seen[i] == old ? new : seen[i]))
			kept++;
	if (!old)
		draft[kept++] = new;
	char **copy = publish(&arrays, draft, (kept + 1) * sizeof(char *));
	if (copy)
		__atomic_compare_exchange_n(&environ, &array, copy, false, __ATOMIC_ACQ_REL,
					    __ATOMIC_ACQUIRE);
	return copy;
}

/* Either entry may be NULL. Another thread's setenv() or unsetenv() may meanwhile edit the old
 * array in place, and that edit is then repeated on the new one. */
static int replace(char *old, char *new) /* NOLINT(misc-no-recursion): once for each such edit */
{
	int error = 0;
	for (bool done = old == new; !done && !error;) {
		char **array = current();
		size_t count = 0;
		while (array && array[count])
			count++;
		char **seen = ry_allocate((2 * count + 3) * sizeof(char *));
		if (!seen)
			return -ENOMEM;
		char **later = seen + count + 1,
		     **copy = swap_in(old, new, array, count, seen, later);
		error = copy ? 0 : -ENOMEM;
		/* A setenv() that adds a variable replaces the array, and may free the old one. */
		if (array && stays_current(copy))
			memcpy((void *)later, (void *)array, (count + 1) * sizeof(char *));
		bool intact = stays_current(copy);
		for (size_t i = 0; intact && !error && seen[i]; i++)
			if (later[i] != seen[i] && seen[i] != old)
				error = replace(seen[i], find(later, "", seen[i]));
		done = intact || find(current(), "", old ? old : new) != old;
		free(seen);
	}
	return error;
}

__attribute__((format(printf, 2, 3))) static int set(char *old, const char *format, ...)
{
	char *text;
	va_list arguments;
	va_start(arguments, format);
	int length = vasprintf(&text, format, arguments);
	va_end(arguments);
	if (length < 0)
		return -ENOMEM;
	char *entry = publish(&strings, text, (size_t)length + 1);
	free(text);
	return entry ? replace(old, entry) : -ENOMEM;
}

const char *ry_environment_user_value(const char *name)
{
	const char *entry = find(current(), "", name), *marker = find(current(), MARKER, name);
	if (!entry)
		return NULL;
	/* The addresses tell if the application has since set the same text itself. */
	if (marker && is_published(entry) == is_published(marker) &&
	    !strncmp(marker + strlen(MARKER), entry, strlen(entry))) {
		const char *rest = marker + strlen(MARKER) + strlen(entry);
		if (!*rest || *rest == '|')
			return *rest ? rest + 1 : NULL;
	}
	return strchr(entry, '=') + 1;
}

int ry_environment_drop(const char *name)
{
	int error = replace(find(current(), "", name), NULL);
	return error ? error : replace(find(current(), MARKER, name), NULL);
}

static int withdraw(const char *name)
{
	const char *users = ry_environment_user_value(name);
	char *entry = find(current(), "", name);
	int length = (int)strcspn(name, "="), error = 0;
	if (!users)
		return ry_environment_drop(name);
	if (users != entry + length + 1)
		error = set(entry, "%.*s=%s", length, name, users);
	return error ? error : replace(find(current(), MARKER, name), NULL);
}

int ry_environment_override(const char *name, const char *value)
{
	if (!*name || strchr(name, '='))
		return -EINVAL;
	if (!value)
		return withdraw(name);
	const char *users = ry_environment_user_value(name);
	int error = set(find(current(), MARKER, name), MARKER "%s=%s%s%s", name, value,
			users ? "|" : "", users ? users : "");
	return error ? error : set(find(current(), "", name), "%s=%s", name, value);
}

int ry_environment_default(const char *name, const char *value)
{
	if (strchr(name, '=') || !ry_environment_user_value(name))
		return ry_environment_override(name, value);
	return withdraw(name) ? -ENOMEM : -EEXIST;
}

int ry_environment_withdraw_all(const char *kept)
{
	int error = 0;
	for (char **entry = current(); !error && entry && *entry; entry++)
		if (!strncmp(*entry, MARKER, strlen(MARKER)) &&
		    !(kept && !strncmp(*entry + strlen(MARKER), kept, strlen(kept))))
			error = withdraw(*entry + strlen(MARKER));
	return error;
}
