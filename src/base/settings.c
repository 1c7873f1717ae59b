/* Reads, checks and describes the RAILYARD_* variables and their aliases, from their table. */
#include "base/settings.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "base/numbers.h"
#include "base/parse.h"
#include "base/spelling.h"
#include "base/system.h"

#define PREFIX "RAILYARD_"
#define ALIAS_PREFIX "OFI_NCCL_"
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
	if (setting->kind == RY_SETTING_TEXT) {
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

/* The value that the alias gives the setting, brought within its range. False if there is none. */
static bool follow_alias(const struct ry_setting *setting, char *const *environment,
			 uint64_t *value)
{
	if (!setting->alias || !ry_is_word(ry_variable_text(setting->name, environment), ""))
		return false;
	const char *text = ry_variable_text(setting->alias, environment);
	if (setting->kind == RY_SETTING_SWITCH) {
		bool on = false;
		int err = ry_parse_bool(text, &on);
		*value = !on;
		return !err;
	}
	/* To aws-ofi-nccl, a size of -1 is none, and a count of 0 is the default. */
	uint64_t number = 0;
	bool none = setting->kind == RY_SETTING_BYTES && !setting->least && ry_is_word(text, "-1");
	if (!none && parse_number(setting, text, &number))
		return false;
	*value = ry_clamp(number, setting->least, setting->most);
	return number || setting->kind != RY_SETTING_COUNT;
}

int ry_setting_find(const struct ry_setting *setting, char *const *environment, uint64_t *value)
{
	uint64_t parsed;
	if (!follow_alias(setting, environment, &parsed) &&
	    !parse(setting, ry_variable_text(setting->name, environment), &parsed))
		return -EINVAL;
	*value = parsed;
	return 0;
}

/* The table's last row, which has no name, if there is none such. */
static const struct ry_setting *setting_named(const char *name)
{
	const struct ry_setting *setting = ry_settings_table;
	while (setting->name && strcmp(setting->name, name) != 0)
		setting++;
	return setting;
}

uint64_t ry_setting_value(const char *name, char *const *environment)
{
	const struct ry_setting *setting = setting_named(name);
	uint64_t value = setting->fallback;
	if (setting->name)
		(void)ry_setting_find(setting, environment, &value);
	return value;
}

bool ry_setting_text(const char *name, char *const *environment, char *text, size_t size)
{
	const struct ry_setting *setting = setting_named(name);
	uint64_t value;
	if (!setting->name || setting->kind != RY_SETTING_TEXT ||
	    ry_setting_find(setting, environment, &value) || value != 1)
		return false;
	ry_trim(ry_variable_text(name, environment), text, size);
	return true;
}

static struct ry_words say_number(const struct ry_setting *setting, uint64_t number)
{
	if (time_unit(setting))
		return ry_say_duration(number * time_unit(setting));
	return setting->kind == RY_SETTING_BYTES ? ry_say_size(number)
						 : ry_phrase("%" PRIu64, number);
}

struct ry_words ry_say_value(const struct ry_setting *setting, uint64_t value)
{
	if (setting->kind == RY_SETTING_REQUIREMENTS)
		return ry_say_requirements(value);
	const char *word =
		setting->kind == RY_SETTING_TEXT && value == 1 ? "set" : word_for(setting, value);
	return word ? ry_phrase("%s", word) : say_number(setting, value);
}

struct ry_words ry_say_accepted(const struct ry_setting *setting)
{
	static const struct {
		const char *noun, *note;
	} phrases[] = {
		[RY_SETTING_BYTES] = { "a size", "" },
		[RY_SETTING_COUNT] = { "a whole number", "" },
		[RY_SETTING_MICROSECONDS] = { "a time", " (microseconds if it has no unit)" },
		[RY_SETTING_SECONDS] = { "a time", " (seconds if it has no unit)" },
	};
	if (setting->accepts)
		return ry_phrase("%s", setting->accepts);
	struct ry_words list = ry_phrase("%s", setting->fallback == RY_AUTO ? "auto" : "");
	for (uint64_t value = 0; word_for(setting, value); value++) {
		bool last = !takes_numbers(setting) && !word_for(setting, value + 1);
		ry_text_add(list.text, sizeof(list.text), last ? " or " : ", ", "%s",
			    word_for(setting, value));
	}
	if (takes_numbers(setting))
		ry_text_add(list.text, sizeof(list.text), " or ", "%s from %s to %s%s",
			    phrases[setting->kind].noun,
			    setting->least ? say_number(setting, setting->least).text : "0",
			    say_number(setting, setting->most).text, phrases[setting->kind].note);
	return list;
}

/* Kubernetes gives every pod these for each service whose name starts with "railyard". */
static bool describes_a_service(const char *entry)
{
	return !fnmatch("*_@(SERVICE_HOST=|SERVICE_PORT*=|PORT=*://|PORT_[0-9]*=)*", entry,
			FNM_EXTMATCH);
}

/* Module files, Spack and image recipes set such names for every package. */
static bool describes_the_install(const char *entry)
{
	return !fnmatch(PREFIX "@(HOME|VERSION|ROOT|DIR|PREFIX)=*", entry, FNM_EXTMATCH);
}

static void warn_if_unknown(const char *entry)
{
	if (strncasecmp(entry, PREFIX, strlen(PREFIX)) != 0 || describes_a_service(entry) ||
	    describes_the_install(entry))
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
		RY_WARN("%s cannot be '%.80s': it accepts %s.", setting->name,
			ry_variable_text(setting->name, environment),
			ry_say_accepted(setting).text);
		err = -EINVAL;
	}
	settings->peer_timeout_is_set =
		!err && !asks_for_default(ry_variable_text("RAILYARD_PEER_TIMEOUT", environment));
	for (; environment && *environment; environment++)
		warn_if_unknown(*environment);
	return err;
}

static bool note_if_followed(const char *name, char *const *environment, char *list, size_t size)
{
	if (!strcmp(name, RY_ALIAS_OF_EXCLUDED_INTERFACES)) {
		ry_text_add(list, size, ", ", "%s", name);
		return true;
	}
	for (const struct ry_setting *setting = ry_settings_table; setting->name; setting++) {
		uint64_t value;
		if (!follow_alias(setting, environment, &value) ||
		    strcmp(setting->alias, name) != 0)
			continue;
		ry_text_add(list, size, ", ", "%s as %s=%s", name, setting->name,
			    ry_say_value(setting, value).text);
		return true;
	}
	return false;
}

void ry_aliases_log(char *const *environment)
{
	char followed[400] = "", ignored[700] = "";
	for (char *const *entry = environment; entry && *entry; entry++) {
		char name[80];
		if (strncmp(*entry, ALIAS_PREFIX, strlen(ALIAS_PREFIX)) != 0)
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
