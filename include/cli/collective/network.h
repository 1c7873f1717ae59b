/* network.h: one contender, as "[LABEL=]NET[@ABI][,VAR=value]..." describes it. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#include "cli/collective/job.h"

#define RY_LABEL_MAX 64
#define RY_NETWORK_SETTINGS_MAX 32

enum ry_network_kind {
	RY_NETWORK_RAILYARD,
	RY_NETWORK_SOCKET,
	RY_NETWORK_PLUGIN,
};

struct ry_network {
	const char *spec; /* borrowed */
	char label[RY_LABEL_MAX];
	enum ry_network_kind kind;
	bool has_tuner;
	int abi; /* the only version that NCCL may see; 0 leaves it the choice */
	char library[PATH_MAX];
	char one_abi_library[PATH_MAX];
	char *settings[RY_NETWORK_SETTINGS_MAX]; /* "VAR=value", within `text` */
	size_t setting_count;
	char text[PATH_MAX];
};

/* These three warn of what is wrong, and return false. */
bool ry_network_parse_abi(const char *text, int *abi);
bool ry_network_parse(struct ry_network *network, const char *spec);
bool ry_network_find_library(struct ry_network *network);

/* What NCCL calls it; NULL for a plugin, which only NCCL's log can name. */
const char *ry_network_name(const struct ry_network *network);

/* Makes this process's environment the one to run NCCL in. False if memory ran out. */
bool ry_network_set_environment(const struct ry_network *network, const struct ry_nccl_job *job);
