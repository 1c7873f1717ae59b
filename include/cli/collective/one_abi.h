/* one_abi.h: how the command steers the library that shows NCCL one table of a plugin. */
#pragma once

#define RY_ONE_ABI_LIBRARY "librailyard-one-abi.so"

/* Variables: the plugin's path, and the number of the version to show. */
#define RY_ONE_ABI_PLUGIN "RY_ONE_ABI_PLUGIN"
#define RY_ONE_ABI_VERSION "RY_ONE_ABI_VERSION"
