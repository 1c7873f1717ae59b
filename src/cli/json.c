#include "cli/json.h"

#include <inttypes.h>
#include <math.h>

#define REPLACEMENT_CHARACTER 0xfffd

/* Decodes one character and steps past it; or past one byte, if that starts no valid one. */
static uint32_t next_character(const unsigned char **text)
{
	static const uint32_t smallest[] = { 0, 0x80, 0x800, 0x10000 };
	const unsigned char *at = (*text)++;
	if (*at < 0x80)
		return *at;
	if (*at < 0xc0 || *at >= 0xf8)
		return REPLACEMENT_CHARACTER;

	int following = 1 + (*at >= 0xe0) + (*at >= 0xf0);
	uint32_t character = *at & 0x3fU >> following;
	for (int i = 1; i <= following; i++) {
		if ((at[i] & 0xc0) != 0x80)
			return REPLACEMENT_CHARACTER;
		character = character << 6 | (at[i] & 0x3fU);
	}
	bool is_surrogate = character >= 0xd800 && character <= 0xdfff;
	if (character < smallest[following] || character > 0x10ffff || is_surrogate)
		return REPLACEMENT_CHARACTER;
	*text += following;
	return character;
}

/* The output is plain ASCII, so that nothing in it can act on a terminal. */
static void write_string(FILE *stream, const char *text)
{
	(void)fputc('"', stream);
	for (const unsigned char *at = (const unsigned char *)text; *at;) {
		uint32_t character = next_character(&at);
		if (character == '"' || character == '\\')
			(void)fprintf(stream, "\\%c", (int)character);
		else if (character >= ' ' && character <= '~')
			(void)fputc((int)character, stream);
		else if (character <= 0xffff)
			(void)fprintf(stream, "\\u%04" PRIx32, character);
		else
			(void)fprintf(stream, "\\u%04" PRIx32 "\\u%04" PRIx32,
				      0xd800 + ((character - 0x10000) >> 10),
				      0xdc00 + (character & 0x3ff));
	}
	(void)fputc('"', stream);
}

static void new_line(const struct ry_json *json)
{
	(void)fprintf(json->stream, "\n%*s", 2 * json->depth, "");
}

static void begin_value(struct ry_json *json, const char *key)
{
	if (json->follows_value)
		(void)fputc(',', json->stream);
	if (json->depth)
		new_line(json);
	if (key) {
		write_string(json->stream, key);
		(void)fputs(": ", json->stream);
	}
	json->follows_value = true;
}

static void begin_container(struct ry_json *json, const char *key, char bracket)
{
	begin_value(json, key);
	(void)fputc(bracket, json->stream);
	json->depth++;
	json->follows_value = false;
}

static void end_container(struct ry_json *json, char bracket)
{
	json->depth--;
	if (json->follows_value)
		new_line(json);
	(void)fputc(bracket, json->stream);
	json->follows_value = json->depth > 0;
	if (!json->depth)
		(void)fputc('\n', json->stream);
}

void ry_json_begin_object(struct ry_json *json, const char *key)
{
	begin_container(json, key, '{');
}

void ry_json_end_object(struct ry_json *json)
{
	end_container(json, '}');
}

void ry_json_begin_array(struct ry_json *json, const char *key)
{
	begin_container(json, key, '[');
}

void ry_json_end_array(struct ry_json *json)
{
	end_container(json, ']');
}

void ry_json_string(struct ry_json *json, const char *key, const char *text)
{
	begin_value(json, key);
	if (text)
		write_string(json->stream, text);
	else
		(void)fputs("null", json->stream);
}

void ry_json_integer(struct ry_json *json, const char *key, int64_t value)
{
	begin_value(json, key);
	(void)fprintf(json->stream, "%" PRId64, value);
}

void ry_json_number(struct ry_json *json, const char *key, double value)
{
	begin_value(json, key);
	if (isfinite(value))
		(void)fprintf(json->stream, "%.9g", value);
	else
		(void)fputs("null", json->stream);
}

void ry_json_bool(struct ry_json *json, const char *key, bool value)
{
	begin_value(json, key);
	(void)fputs(value ? "true" : "false", json->stream);
}
