/* leaks.h: what LeakSanitizer overlooks in a program that links libleaks.la and includes this. */
#pragma once

#include <stdbool.h>

/* libfabric 1.17 loses about 600 bytes for each tcp endpoint and each accepted connection. */
bool ry_libfabric_leaks(void);

/* Or the linker would leave the sanitizer's hooks in the archive. */
__attribute__((used)) static bool (*const ry_keep_leak_hooks)(void) = ry_libfabric_leaks;
