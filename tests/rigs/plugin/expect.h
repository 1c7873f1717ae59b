/* expect.h: failing, and waiting with a deadline.
 * Check's assertions write to a file even when they hold, and belong to one process. These cost
 * nothing in a polling loop, and work in any thread and in a peer process. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "cli/net_plugin.h"

#define RY_COUNT(array) ((int)(sizeof(array) / sizeof(*(array))))
#define RY_KIB ((size_t)1 << 10)
#define RY_MIB ((size_t)1 << 20)

/* Only catches hangs: a sanitized build on a busy machine must never reach it. */
#define RY_PATIENCE_SECONDS 40

#define RY_FAIL(...) ry_fail(__FILE__, __LINE__, __VA_ARGS__)
#define RY_EXPECT(condition, ...) ((condition) ? (void)0 : RY_FAIL(__VA_ARGS__))
#define RY_EXPECT_RESULT(call, expected) ry_expect_result(call, expected, #call, __FILE__, __LINE__)
#define RY_OK(call) RY_EXPECT_RESULT(call, RY_NCCL_SUCCESS)

/* Yields the CPU until the condition holds. */
#define RY_AWAIT(condition) \
	for (double ry_since = ry_seconds(); !(condition);) \
	ry_keep_waiting(ry_since, #condition, __FILE__, __LINE__)

/* Prints the message, the thread's note and the plugin's log, and ends the process. */
__attribute__((format(printf, 3, 4))) _Noreturn void ry_fail(const char *file, int line,
							     const char *format, ...);
/* Has ry_fail print more, in this process. NULL ends that. */
void ry_on_failure(void (*explain)(void));
/* Sets what a failure in this thread says it was doing. The text is borrowed. */
void ry_note(const char *text);

void ry_expect_result(ry_nccl_result result, ry_nccl_result expected, const char *call,
		      const char *file, int line);
void ry_keep_waiting(double since, const char *what, const char *file, int line);

double ry_seconds(void);
void ry_nap(double seconds);
