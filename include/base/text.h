/* text.h: lists in messages. */
#pragma once

#include <stddef.h>

/* Adds an item to a list, after `separator` unless it is the first. A list that runs out of room
 * ends in "...", and takes no more. `size` is at least 16. */
__attribute__((format(printf, 4, 5))) void
ry_text_add(char *list, size_t size, const char *separator, const char *format, ...);
