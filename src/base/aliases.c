/* Maps aws-ofi-nccl's variables to our settings, and logs those that are ignored. */
#include "base/aliases.h"

#include "base/log.h"
#include "base/numbers.h"
#include "base/parse.h"
#include "base/system.h"
#include "base/text.h"

#include <stdio.h>
#include <string.h>

#define PREFIX "OFI_NCCL_"

static bool read_eager_limit(const char *text, uint64_t *bytes)
{
	*bytes = 0;
	return ry_is_word(text, "-1") || !ry_parse_size(text, bytes);
}

static bool read_size(const char *text, uint64_t *bytes)
{
	return !ry_parse_size(text, bytes);
}

static bool read_copies(const char *text, uint64_t *count)
{
	return !ry_parse_count(text, count) && *count;
}

static bool read_microseconds(const char *text, uint64_t *microseconds)
{
	uint64_t nanoseconds = 0;
	bool valid = !ry_parse_duration(text, RY_US, &nanoseconds);
	*microseconds = nanoseconds / RY_US;
	return valid;
}

static bool read_opposite(const char *text, uint64_t *value)
{
	bool on = false;
	bool valid = !ry_parse_bool(text, &on);
	*value = !on;
	return valid;
}

static const struct alias {
	const char *name, *setting;
	bool (*read)(const char *text, uint64_t *value);
} aliases[] = {
	{ PREFIX "EAGER_MAX_SIZE", "RAILYARD_EAGER", read_eager_limit },
	{ PREFIX "MIN_STRIPE_SIZE", "RAILYARD_CHUNK", read_size },
	{ PREFIX "NIC_DUP_CONNS", "RAILYARD_LANES", read_copies },
	{ PREFIX "NET_LATENCY", "RAILYARD_LATENCY", read_microseconds },
	{ PREFIX "DISABLE_DMABUF", "RAILYARD_DMABUF", read_opposite },
	{ 0 },
};

static const struct alias *alias_of(const struct ry_setting *setting)
{
	for (const struct alias *alias = aliases; alias->name; alias++)
		if (!strcmp(alias->setting, setting->name))
			return alias;
	return NULL;
}

bool ry_alias_find(const struct ry_setting *setting, char *const *environment, uint64_t *value)
{
	const struct alias *alias = alias_of(setting);
	uint64_t found;
	if (!alias || !ry_is_word(ry_variable_text(setting->name, environment), "") ||
	    !alias->read(ry_variable_text(alias->name, environment), &found))
		return false;
	bool has_range = setting->most;
	*value = has_range ? ry_clamp(found, setting->least, setting->most) : found;
	return true;
}

static bool note_if_followed(const char *name, char *const *environment, char *list, size_t size)
{
	if (!strcmp(name, RY_ALIAS_OF_EXCLUDED_INTERFACES)) {
		ry_text_add(list, size, ", ", "%s", name);
		return true;
	}
	for (const struct ry_setting *setting = ry_settings_table; setting->name; setting++) {
		uint64_t value;
		char text[RY_SETTING_TEXT_MAX];
		if (!ry_alias_find(setting, environment, &value) ||
		    strcmp(alias_of(setting)->name, name) != 0)
			continue;
		ry_setting_format(setting, value, text);
		ry_text_add(list, size, ", ", "%s as %s=%s", name, setting->name, text);
		return true;
	}
	return false;
}

void ry_aliases_log(char *const *environment)
{
	char followed[400] = "", ignored[700] = "";
	for (char *const *entry = environment; entry && *entry; entry++) {
		char name[80];
		if (strncmp(*entry, PREFIX, strlen(PREFIX)) != 0)
			continue;
		(void)snprintf(name, sizeof(name), "%.*s", (int)strcspn(*entry, "="), *entry);
		if (!note_if_followed(name, environment, followed, sizeof(followed)))
			ry_text_add(ignored, sizeof(ignored), ", ", "%s", name);
	}
	if (*followed)
		RY_INFO("following aws-ofi-nccl's %s", followed);
	if (*ignored)
		RY_WARN("ignoring these variables of aws-ofi-nccl: %s. Railyard's migrating.md says "
			"why; unset them to be rid of this line.",
			ignored);
}
