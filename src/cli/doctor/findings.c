/* Collects findings, and makes them of Railyard's own log. */
#include "cli/doctor/findings.h"

#include <ctype.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"

__attribute__((format(printf, 2, 0))) static void write_text(char text[RY_FINDING_TEXT_BYTES],
							     const char *format, va_list arguments)
{
	(void)vsnprintf(text, RY_FINDING_TEXT_BYTES, format, arguments);
	ry_make_printable(text);
}

static struct ry_findings *findings;

void ry_findings_use(struct ry_findings *list)
{
	findings = list;
}

void ry_report(enum ry_severity severity, const char *format, ...)
{
	findings->counts[severity]++;
	if (findings->count == RY_FINDINGS_MAX)
		findings->count--; /* The last place goes to the latest, whose fix comes next. */
	struct ry_finding *finding = &findings->list[findings->count];
	*finding = (struct ry_finding){ .check = findings->check, .severity = severity };
	va_list arguments;
	va_start(arguments, format);
	write_text(finding->message, format, arguments);
	va_end(arguments);
	findings->count++;
}

void ry_advise(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	write_text(findings->list[findings->count - 1].fix, format, arguments);
	va_end(arguments);
}

/* The end of the first sentence; or, if that is all, its last semicolon outside brackets. */
static size_t length_of_cause(const char *message)
{
	size_t semicolon = 0, at = 0;
	for (int depth = 0; message[at]; at++) {
		depth += (message[at] == '(') - (message[at] == ')');
		if (message[at] == ';' && message[at + 1] == ' ' && depth <= 0)
			semicolon = at;
		bool is_ellipsis = at && message[at - 1] == '.';
		if (message[at] == '.' && message[at + 1] == ' ' && !is_ellipsis)
			return at;
	}
	return semicolon ? semicolon : at - (at && message[at - 1] == '.');
}

void ry_report_logged(enum ry_severity severity, const char *message, const char *fix)
{
	size_t length = length_of_cause(message);
	for (size_t i = 0; i < findings->count; i++) {
		const struct ry_finding *known = &findings->list[i];
		if (known->severity >= severity && strlen(known->message) == length &&
		    strncmp(known->message, message, length) == 0)
			return;
	}
	ry_report(severity, "%.*s", (int)length, message);
	const char *remedy = message + length + strspn(message + length, ".; ");
	if (!*remedy)
		remedy = fix;
	if (remedy)
		ry_advise("%c%s", toupper((unsigned char)*remedy), remedy + 1);
}

#define LOG_PREFIX "NET/Railyard: "

static struct ry_captured_log captured;

const struct ry_captured_log *ry_capture_log(void)
{
	captured.count = 0;
	ry_log_use(ry_capturing_logger);
	return &captured;
}

void ry_capturing_logger(int level, unsigned long subsystems, const char *file, int line,
			 const char *format, ...)
{
	(void)subsystems, (void)file, (void)line;
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	pthread_mutex_lock(&lock);
	if (captured.count < RY_CAPTURED_MAX) {
		char *text = captured.lines[captured.count].text;
		va_list arguments;
		va_start(arguments, format);
		write_text(text, format, arguments);
		va_end(arguments);
		if (strncmp(text, LOG_PREFIX, strlen(LOG_PREFIX)) == 0)
			memmove(text, text + strlen(LOG_PREFIX),
				strlen(text) - strlen(LOG_PREFIX) + 1);
		captured.lines[captured.count].is_warning = level == RY_LOG_WARN;
		captured.count++;
	}
	pthread_mutex_unlock(&lock);
}
