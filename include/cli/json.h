/* json.h: writes indented JSON to a stream, as it goes.
 * `key` names the value inside an object, and is NULL inside an array and at the top. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* Start with { .stream = stdout }. */
struct ry_json {
	FILE *stream;
	int depth;
	bool follows_value;
};

void ry_json_begin_object(struct ry_json *json, const char *key);
void ry_json_end_object(struct ry_json *json);
void ry_json_begin_array(struct ry_json *json, const char *key);
void ry_json_end_array(struct ry_json *json);

/* Bytes that are not UTF-8 become U+FFFD; NULL becomes null. */
void ry_json_string(struct ry_json *json, const char *key, const char *text);
void ry_json_integer(struct ry_json *json, const char *key, int64_t value);
/* NaN and the infinities become null. */
void ry_json_number(struct ry_json *json, const char *key, double value);
void ry_json_bool(struct ry_json *json, const char *key, bool value);
