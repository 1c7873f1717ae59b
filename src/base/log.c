/* Sends messages to NCCL's logger or stderr, and merges the warnings of a failed step. */
#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define SUBSYSTEMS_INIT_AND_NET 0x11UL
#define SUBSYSTEMS_ALL (~0UL)

static _Atomic(ry_logger) current_logger;
static _Thread_local struct ry_held_warnings *holding;

void ry_log_use(ry_logger logger)
{
	current_logger = logger;
}

void ry_make_printable(char *text)
{
	for (unsigned char *at = (unsigned char *)text; *at; at++) {
		if (*at < ' ' || *at == 0x7f)
			*at = '?';
		else if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] <= 0x9f) /* C1 controls in UTF-8 */
			at[0] = at[1] = '?';
	}
}

static void emit(enum ry_log_level level, const struct ry_log_line *line)
{
	ry_logger logger = current_logger;
	if (logger)
		logger((int)level, level == RY_LOG_WARN ? SUBSYSTEMS_ALL : SUBSYSTEMS_INIT_AND_NET,
		       line->file, line->number, "NET/Railyard: %s", line->text);
	else if (level == RY_LOG_WARN)
		(void)fprintf(stderr, "railyard: %s\n", line->text);
}

void ry_log(enum ry_log_level level, const char *file, int line, const char *format, ...)
{
	struct ry_log_line entry = { .file = file, .number = line };
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(entry.text, sizeof(entry.text), format, arguments);
	va_end(arguments);
	ry_make_printable(entry.text);
	if (!holding || level != RY_LOG_WARN) {
		emit(level, &entry);
		return;
	}
	/* The first warnings and the latest are kept: causes come first, and the verdict last. */
	if (holding->count == RY_HELD_MAX)
		emit(RY_LOG_INFO, &holding->lines[--holding->count]);
	holding->lines[holding->count++] = entry;
}

void ry_log_hold(struct ry_held_warnings *held)
{
	held->count = 0;
	holding = held;
}

/* Takes at most `room` bytes, and returns how many. */
static size_t add_sentence(char *text, const char *sentence, size_t room)
{
	size_t length = strnlen(sentence, room - strlen(". "));
	return (size_t)snprintf(text + strlen(text), room + 1, "%.*s%s", (int)length, sentence,
				length && sentence[length - 1] == '.' ? " " : ". ");
}

static void emit_as_one(const struct ry_held_warnings *held, const char *ending)
{
	const struct ry_log_line *last = &held->lines[held->count - 1];
	struct ry_log_line all = { .file = last->file, .number = last->number };
	size_t room = sizeof(all.text) - 1 - strlen(ending);
	for (const struct ry_log_line *line = held->lines; line < last; line++) {
		if (strlen(line->text) + strlen(last->text) + 2 * strlen(". ") <= room)
			room -= add_sentence(all.text, line->text, room);
		else
			emit(RY_LOG_INFO, line);
	}
	add_sentence(all.text, last->text, room);
	memcpy(all.text + strlen(all.text), ending, strlen(ending) + 1);
	emit(RY_LOG_WARN, &all);
}

void ry_log_release(const char *ending)
{
	const struct ry_held_warnings *held = holding;
	holding = NULL;
	if (!ending)
		for (unsigned i = 0; i < held->count; i++)
			emit(RY_LOG_WARN, &held->lines[i]);
	else if (held->count)
		emit_as_one(held, ending);
	else
		RY_WARN("%s", ending);
}
