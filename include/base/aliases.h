/* aliases.h: aws-ofi-nccl's OFI_NCCL_* variables, some of which stand in for settings. */
#pragma once

#include "base/settings.h"

#include <stdbool.h>

#define RY_ALIAS_OF_EXCLUDED_INTERFACES "OFI_NCCL_EXCLUDE_TCP_IF" /* Discovery reads this one. */

/* The value that an alias gives this setting, brought within its range. False if there is none. */
bool ry_alias_find(const struct ry_setting *setting, char *const *environment, uint64_t *value);

/* Both are empty if the environment has nothing of the kind. */
struct ry_alias_summary {
	char followed[400]; /* "OFI_NCCL_EAGER_MAX_SIZE as RAILYARD_EAGER=8 KiB, ..." */
	char ignored[700];  /* "OFI_NCCL_PROTOCOL, ..." */
};

void ry_aliases_summarise(char *const *environment, struct ry_alias_summary *summary);

/* One line of information for those followed, and one warning for those ignored. */
void ry_aliases_log(char *const *environment);
