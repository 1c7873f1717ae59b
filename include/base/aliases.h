/* aliases.h: aws-ofi-nccl's OFI_NCCL_* variables, some of which stand in for settings. */
#pragma once

#include "base/settings.h"

#include <stdbool.h>

#define RY_ALIAS_OF_EXCLUDED_INTERFACES "OFI_NCCL_EXCLUDE_TCP_IF" /* Discovery reads this one. */

/* The value that an alias gives this setting, brought within its range. False if there is none. */
bool ry_alias_find(const struct ry_setting *setting, char *const *environment, uint64_t *value);

/* One line of information for those followed, and one warning for those ignored. */
void ry_aliases_log(char *const *environment);
