/* option.h: a program's NAME=VALUE arguments. Of two with one name, the last counts. */
#pragma once

#include <stdbool.h>

/* The list is borrowed, and ends with NULL. */
void ry_options_use(char **arguments);
void ry_options_expect_all_read(void);

const char *ry_option(const char *name, const char *fallback);
bool ry_option_is(const char *name, const char *value);
double ry_number(const char *name, double fallback);
