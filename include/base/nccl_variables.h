/* nccl_variables.h: NCCL's variables as NCCL reads them, and those that all ranks must share.
 * NCCL copies nccl.conf into the environment before it loads a plugin, so getenv() sees both. */
#pragma once

#include <stdint.h>

#define RY_SHARED_VARIABLES 8

/* NULL for an unused slot. The slots are part of the wire format. */
const char *ry_shared_variable_name(unsigned i);

/* Values that mean the same to NCCL hash alike. NCCL's own default, and an unused slot, give 0. */
void ry_shared_variables_hash(uint16_t hashes[RY_SHARED_VARIABLES]);

/* A numeric variable, such as NCCL_IB_DISABLE. */
int64_t ry_nccl_number(const char *name, int64_t fallback);
