#include "cli/json.h"

#include <inttypes.h>
#include <math.h>

#include "cli/text.h"

/* The output is plain ASCII, so that nothing in it can act on a terminal. */
static void write_string(FILE *stream, const char *text)
{
	(void)fputc('"', stream);
	for (const unsigned char *at = (const unsigned char *)text; *at;) {
		uint32_t character = ry_next_character(&at);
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
