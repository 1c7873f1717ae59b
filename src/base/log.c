#include "base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#define SUBSYSTEMS_INIT_AND_NET 0x11UL
#define SUBSYSTEMS_ALL (~0UL)

static _Atomic(ry_logger) current_logger;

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

void ry_log(enum ry_log_level level, const char *file, int line, const char *format, ...)
{
	char text[900]; /* NCCL cuts a line at 1024 bytes, its own prefix included. */
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	ry_make_printable(text);

	ry_logger logger = current_logger;
	if (logger)
		logger((int)level, level == RY_LOG_WARN ? SUBSYSTEMS_ALL : SUBSYSTEMS_INIT_AND_NET,
		       file, line, "NET/Railyard: %s", text);
	else if (level == RY_LOG_WARN)
		(void)fprintf(stderr, "railyard: %s\n", text);
}
