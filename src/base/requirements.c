/* Parses and formats RAILYARD_REQUIRE. */
#include "base/settings.h"

#include "base/parse.h"

#include <string.h>

#define PROVIDER_SHIFT 8
#define RAILS_SHIFT 16
#define FIELD 0xff
#define MOST_RAILS 64
#define SPACES " \t\r\n\"'"

/* As RY_REQUIREMENTS_ACCEPTED lists them. */
static const char *const providers[] = { NULL,	"efa", "cxi", "opx", "verbs",  "psm3",
					 "tcp", "shm", "ucx", "udp", "sockets" };
#define PROVIDERS (sizeof(providers) / sizeof(*providers))

/* 0 for one that is not listed. */
static unsigned provider_number(const char *provider)
{
	struct ry_words core = ry_phrase("%.*s", (int)strcspn(provider, ";"), provider);
	const char *name =
		ry_is_word(core.text, "net") ? "tcp" : core.text; /* libfabric 1.17's name */
	for (unsigned i = 1; i < PROVIDERS; i++)
		if (ry_is_word(name, providers[i]))
			return i;
	return 0;
}

/* Two different requirements of one kind are a mistake. */
static bool set_field(uint64_t *requirements, unsigned shift, uint64_t value)
{
	uint64_t earlier = *requirements >> shift & FIELD;
	*requirements |= value << shift;
	return value && (!earlier || earlier == value);
}

static bool add_requirement(uint64_t *requirements, const char *key, const char *value)
{
	uint64_t rails;
	if (!value && ry_is_word(key, "gpudirect")) {
		*requirements |= RY_REQUIRE_GPUDIRECT;
		return true;
	}
	if (!value || ry_is_word(key, "provider"))
		return set_field(requirements, PROVIDER_SHIFT,
				 provider_number(value ? value : key));
	return ry_is_word(key, "rails") && !ry_parse_count(value, &rails) && rails <= MOST_RAILS &&
	       set_field(requirements, RAILS_SHIFT, rails);
}

static struct ry_words take_word(const char **text)
{
	const char *word = *text + strspn(*text, SPACES);
	size_t length = strcspn(word, ",=>:" SPACES);
	*text = word + length + strspn(word + length, SPACES);
	return ry_phrase("%.*s", (int)length, word);
}

bool ry_requirements_parse(const char *text, uint64_t *requirements)
{
	bool on;
	*requirements = 0;
	if (ry_is_word(text, "none") || (ry_parse_bool(text, &on) == 0 && !on))
		return true;
	while (*(text += strspn(text, "," SPACES))) {
		struct ry_words key = take_word(&text);
		size_t sign = strncmp(text, ">=", 2) ? *text == '=' || *text == ':' : 2;
		text += sign;
		if (!add_requirement(requirements, key.text, sign ? take_word(&text).text : NULL))
			return false;
	}
	return true;
}

const char *ry_required_provider(uint64_t requirements)
{
	return providers[(requirements >> PROVIDER_SHIFT & FIELD) % PROVIDERS];
}

unsigned ry_required_rails(uint64_t requirements)
{
	return requirements >> RAILS_SHIFT & FIELD;
}

bool ry_requirements_allow(uint64_t requirements, const char *provider)
{
	const char *required = ry_required_provider(requirements);
	return !required || required == providers[provider_number(provider)];
}

struct ry_words ry_say_requirements(uint64_t requirements)
{
	char text[64] = "";
	if (requirements & RY_REQUIRE_GPUDIRECT)
		ry_text_add(text, sizeof(text), ",", "gpudirect");
	if (ry_required_provider(requirements))
		ry_text_add(text, sizeof(text), ",", "provider=%s",
			    ry_required_provider(requirements));
	if (ry_required_rails(requirements))
		ry_text_add(text, sizeof(text), ",", "rails=%u", ry_required_rails(requirements));
	return ry_phrase("%s", requirements ? text : "none");
}
