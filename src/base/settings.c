/* Reads, checks and describes the RAILYARD_* variables, from their table. */
#include "base/settings.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/aliases.h"
#include "base/log.h"
#include "base/parse.h"
#include "base/spelling.h"
#include "base/system.h"

#define PREFIX "RAILYARD_"
#define ROW(field, ...) { .offset = offsetof(struct ry_settings, field), __VA_ARGS__ },

const struct ry_setting ry_settings_table[] = { RY_SETTINGS(ROW){ 0 } };

static uint64_t *field_of(struct ry_settings *settings, const struct ry_setting *setting)
{
	return (uint64_t *)((char *)settings + setting->offset);
}

static bool takes_numbers(const struct ry_setting *setting)
{
	return setting->kind != RY_SETTING_SWITCH && setting->kind != RY_SETTING_WORD;
}

static bool is_text(const struct ry_setting *setting)
{
	return setting->kind == RY_SETTING_NAMES || setting->kind == RY_SETTING_FOLDER;
}

/* In nanoseconds; 0 if the setting is not a time. */
static uint64_t time_unit(const struct ry_setting *setting)
{
	if (setting->kind == RY_SETTING_SECONDS)
		return RY_SECOND;
	return setting->kind == RY_SETTING_MICROSECONDS ? RY_US : 0;
}

static const char *word_for(const struct ry_setting *setting, uint64_t value)
{
	if (value == RY_AUTO)
		return "auto";
	return value < RY_SETTING_WORDS_MAX ? setting->words[value] : NULL;
}

static int parse_number(const struct ry_setting *setting, const char *text, uint64_t *number)
{
	uint64_t unit = time_unit(setting);
	if (!unit)
		return setting->kind == RY_SETTING_BYTES ? ry_parse_size(text, number)
							 : ry_parse_count(text, number);
	uint64_t nanoseconds;
	int err = ry_parse_duration(text, unit, &nanoseconds);
	if (!err) /* Rounded up, or a timeout of 500 ms would mean never. */
		*number = nanoseconds / unit + (nanoseconds % unit != 0);
	return err;
}

static bool asks_for_default(const char *text)
{
	return ry_is_word(text, "") || ry_is_word(text, "auto") || ry_is_word(text, "default");
}

static bool parse(const struct ry_setting *setting, const char *text, uint64_t *value)
{
	*value = setting->fallback;
	if (asks_for_default(text))
		return true;
	if (setting->kind == RY_SETTING_REQUIREMENTS)
		return ry_requirements_parse(text, value);
	if (is_text(setting)) {
		*value = !word_for(setting, 0) || !ry_is_word(text, word_for(setting, 0));
		return true;
	}
	for (*value = 0; word_for(setting, *value); ++*value)
		if (ry_is_word(text, word_for(setting, *value)))
			return true;

	bool on = false;
	bool is_switch = ry_parse_bool(text, &on) == 0;
	*value = on;
	if (!takes_numbers(setting))
		return is_switch && setting->kind == RY_SETTING_SWITCH;
	bool is_off = is_switch && !on; /* "off" is plainly 0, but "on" is no number. */
	return (is_off || parse_number(setting, text, value) == 0) && *value >= setting->least &&
	       *value <= setting->most;
}

/* The first entry counts, as with getenv. */
const char *ry_variable_text(const char *name, char *const *environment)
{
	size_t length = strlen(name);
	for (; environment && *environment; environment++)
		if (strncmp(*environment, name, length) == 0 && (*environment)[length] == '=')
			return *environment + length + 1;
	return "";
}

int ry_setting_find(const struct ry_setting *setting, char *const *environment, uint64_t *value)
{
	uint64_t parsed;
	if (!ry_alias_find(setting, environment, &parsed) &&
	    !parse(setting, ry_variable_text(setting->name, environment), &parsed))
		return -EINVAL;
	*value = parsed;
	return 0;
}

bool ry_setting_text(const char *name, char *const *environment, char *text, size_t size)
{
	const struct ry_setting *setting = ry_settings_table;
	while (setting->name && strcmp(setting->name, name) != 0)
		setting++;
	uint64_t value;
	if (!setting->name || !is_text(setting) || ry_setting_find(setting, environment, &value) ||
	    value != 1)
		return false;
	ry_trim(ry_variable_text(name, environment), text, size);
	return true;
}

static void format_number(const struct ry_setting *setting, uint64_t number,
			  char text[static RY_FORMAT_MAX])
{
	if (setting->kind == RY_SETTING_BYTES)
		ry_format_size(number, text, RY_FORMAT_MAX);
	else if (time_unit(setting))
		ry_format_duration(number * time_unit(setting), text, RY_FORMAT_MAX);
	else
		(void)snprintf(text, RY_FORMAT_MAX, "%" PRIu64, number);
}

void ry_setting_format(const struct ry_setting *setting, uint64_t value,
		       char text[static RY_SETTING_TEXT_MAX])
{
	if (setting->kind == RY_SETTING_REQUIREMENTS)
		ry_requirements_format(value, text, RY_SETTING_TEXT_MAX);
	else if (is_text(setting) && value == 1)
		(void)snprintf(text, RY_SETTING_TEXT_MAX, "set");
	else if (word_for(setting, value))
		(void)snprintf(text, RY_SETTING_TEXT_MAX, "%s", word_for(setting, value));
	else
		format_number(setting, value, text);
}

static void describe_range(const struct ry_setting *setting, char text[static RY_SETTING_TEXT_MAX])
{
	static const struct {
		const char *noun, *note;
	} phrases[] = {
		[RY_SETTING_BYTES] = { "a size", "" },
		[RY_SETTING_COUNT] = { "a whole number", "" },
		[RY_SETTING_MICROSECONDS] = { "a time", " (microseconds if it has no unit)" },
		[RY_SETTING_SECONDS] = { "a time", " (seconds if it has no unit)" },
	};
	char least[RY_FORMAT_MAX] = "0";
	char most[RY_FORMAT_MAX];
	if (setting->least)
		format_number(setting, setting->least, least);
	format_number(setting, setting->most, most);
	(void)snprintf(text, RY_SETTING_TEXT_MAX, "%s from %s to %s%s", phrases[setting->kind].noun,
		       least, most, phrases[setting->kind].note);
}

void ry_setting_describe(const struct ry_setting *setting, char text[static RY_SETTING_TEXT_MAX])
{
	if (setting->kind == RY_SETTING_REQUIREMENTS) {
		ry_requirements_describe(text, RY_SETTING_TEXT_MAX);
		return;
	}
	if (setting->kind == RY_SETTING_NAMES) {
		(void)snprintf(text, RY_SETTING_TEXT_MAX,
			       "auto, or the beginnings of names, joined by commas; whole names "
			       "after =, and all others after ^ or ^=");
		return;
	}
	if (setting->kind == RY_SETTING_FOLDER) {
		(void)snprintf(text, RY_SETTING_TEXT_MAX, "none or the path of a folder");
		return;
	}
	const char *choices[RY_SETTING_WORDS_MAX + 2];
	size_t count = 0;
	if (setting->fallback == RY_AUTO)
		choices[count++] = word_for(setting, RY_AUTO);
	for (uint64_t value = 0; word_for(setting, value); value++)
		choices[count++] = word_for(setting, value);

	char range[RY_SETTING_TEXT_MAX];
	if (takes_numbers(setting)) {
		describe_range(setting, range);
		choices[count++] = range;
	}

	text[0] = '\0';
	for (size_t i = 0; i < count; i++) {
		size_t used = strlen(text);
		const char *joint = i + 1 == count ? " or " : ", ";
		(void)snprintf(text + used, RY_SETTING_TEXT_MAX - used, "%s%s", i ? joint : "",
			       choices[i]);
	}
}

/* Kubernetes gives every pod these for each service whose name starts with "railyard". */
static bool describes_a_service(const char *entry)
{
	static const char *const patterns[] = { "*_SERVICE_HOST=*", "*_SERVICE_PORT*=*",
						"*_PORT=*://*", "*_PORT_[0-9]*=*" };
	for (size_t i = 0; i < sizeof(patterns) / sizeof(*patterns); i++)
		if (fnmatch(patterns[i], entry, 0) == 0)
			return true;
	return false;
}

static void warn_if_unknown(const char *entry)
{
	if (strncasecmp(entry, PREFIX, strlen(PREFIX)) != 0 || describes_a_service(entry))
		return;
	char name[80];
	(void)snprintf(name, sizeof(name), "%.*s", (int)strcspn(entry, "="), entry);
	struct ry_spelling spelling = { .typed = name };
	for (const struct ry_setting *setting = ry_settings_table; setting->name; setting++) {
		if (strcmp(name, setting->name) == 0)
			return;
		ry_spelling_offer(&spelling, setting->name);
	}
	RY_WARN("%s is not a setting and is ignored; did you mean %s?", name, spelling.nearest);
}

void ry_settings_default(struct ry_settings *settings)
{
	memset(settings, 0, sizeof(*settings));
	for (const struct ry_setting *setting = ry_settings_table; setting->name; setting++)
		*field_of(settings, setting) = setting->fallback;
}

int ry_settings_read(struct ry_settings *settings, char *const *environment)
{
	int err = 0;
	ry_settings_default(settings);
	for (const struct ry_setting *setting = ry_settings_table; setting->name; setting++) {
		if (ry_setting_find(setting, environment, field_of(settings, setting)) == 0)
			continue;
		char accepted[RY_SETTING_TEXT_MAX];
		ry_setting_describe(setting, accepted);
		RY_WARN("%s cannot be '%.80s': it accepts %s.", setting->name,
			ry_variable_text(setting->name, environment), accepted);
		err = -EINVAL;
	}
	settings->peer_timeout_is_set =
		!err && !asks_for_default(ry_variable_text("RAILYARD_PEER_TIMEOUT", environment));
	for (; environment && *environment; environment++)
		warn_if_unknown(*environment);
	return err;
}
