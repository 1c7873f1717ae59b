/* nccl_variables.h: NCCL's variables as NCCL reads them, and those that all ranks must share.
 * NCCL copies nccl.conf into the environment before it loads a plugin, so getenv() sees both. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define RY_SHARED_VARIABLES 8

/* NULL for an unused slot. The slots are part of the wire format. */
const char *ry_shared_variable_name(unsigned i);

/* Values that mean the same to NCCL hash alike. NCCL's own default, and an unused slot, give 0. */
void ry_shared_variables_hash(uint16_t hashes[RY_SHARED_VARIABLES]);

/* A numeric variable, such as NCCL_IB_DISABLE. */
int64_t ry_nccl_number(const char *name, int64_t fallback);

enum {
	RY_LL = 1,
	RY_LL128 = 2,
	RY_SIMPLE = 4
};

/* NCCL_PROTO's entries are joined by semicolons. The first may be for all collectives; any other
 * names one, as in "^LL128;allreduce:LL128". */
#define RY_EACH_PROTOCOL_ENTRY(entry, text) \
	for (const char *(entry) = (text); *((entry) += strspn(entry, ";")); \
	     (entry) += strcspn(entry, ";"))

static inline bool ry_protocol_entry_is_for_all(const char *entry)
{
	return entry[strcspn(entry, ":;")] != ':';
}

/* The set that an entry allows. */
unsigned ry_protocols_of(const char *entry);
