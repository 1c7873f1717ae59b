#include "base/environment.h"

#include "base/system.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A string or an array that readers may have seen. It lives for ever, and is used again. */
struct published {
	struct published *next;
	size_t size;
	char *content[];
};

static struct published *strings, *arrays;

static struct published *draft(size_t size)
{
	struct published *made = ry_allocate(sizeof(*made) + size);
	if (made)
		made->size = size;
	return made;
}

/* Takes the draft. Returns its content, or that of an equal one from before. */
static void *keep_once(struct published **list, struct published *made)
{
	for (struct published *kept = *list; kept; kept = kept->next) {
		if (kept->size == made->size && !memcmp(kept->content, made->content, made->size)) {
			free(made);
			return kept->content;
		}
	}
	made->next = *list;
	*list = made;
	return made->content;
}

/* By address: a user who sets the very text that we chose still owns it. */
static bool is_ours(const char *entry)
{
	for (const struct published *kept = strings; kept; kept = kept->next)
		if (entry == (const char *)kept->content)
			return true;
	return false;
}

static bool defines(const char *entry, const char *name)
{
	size_t length = strlen(name);
	return !strncmp(entry, name, length) && entry[length] == '=';
}

static char **current_environment(void)
{
	return __atomic_load_n(&environ, __ATOMIC_ACQUIRE);
}

static char *find(const char *name)
{
	for (char **entry = current_environment(); entry && *entry; entry++)
		if (defines(*entry, name))
			return *entry;
	return NULL;
}

static char **edited_copy(char **original, const char *dropped_name, char *added)
{
	size_t count = 0, kept = 0;
	while (original && original[count])
		count++;
	struct published *made = draft((count + 2) * sizeof(char *));
	if (!made)
		return NULL;
	for (size_t i = 0; i < count && original[i]; i++)
		if (dropped_name ? !defines(original[i], dropped_name) : !is_ours(original[i]))
			made->content[kept++] = original[i];
	if (added)
		made->content[kept++] = added;
	made->content[kept++] = NULL;
	made->size = kept * sizeof(char *);
	return keep_once(&arrays, made);
}

/* Drops one variable, or all of our defaults if its name is NULL. */
static int publish(const char *dropped_name, char *added)
{
	char **original = current_environment(), **copy;
	do {
		copy = edited_copy(original, dropped_name, added);
		if (!copy)
			return -ENOMEM;
	} while (!__atomic_compare_exchange_n(&environ, &original, copy, false, __ATOMIC_ACQ_REL,
					      __ATOMIC_ACQUIRE));
	return 0;
}

int ry_environment_default(const char *name, const char *value)
{
	if (!*name || strchr(name, '='))
		return -EINVAL;
	const char *present = find(name);
	if (present && !is_ours(present))
		return -EEXIST;
	if (!value)
		return present ? publish(name, NULL) : 0;

	struct published *made = draft(strlen(name) + strlen(value) + sizeof("="));
	if (!made)
		return -ENOMEM;
	(void)snprintf((char *)made->content, made->size, "%s=%s", name, value);
	char *entry = keep_once(&strings, made);
	return entry == present ? 0 : publish(name, entry);
}

int ry_environment_drop(const char *name)
{
	return find(name) ? publish(name, NULL) : 0;
}

const char *ry_environment_user_value(const char *name)
{
	const char *entry = find(name);
	return entry && !is_ours(entry) ? entry + strlen(name) + 1 : NULL;
}

int ry_environment_withdraw_all(void)
{
	for (char **entry = current_environment(); entry && *entry; entry++)
		if (is_ours(*entry))
			return publish(NULL, NULL);
	return 0;
}
