/* demands.h: the value of RAILYARD_REQUIRE, packed into the one word that a setting has. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum ry_requirement {
	RY_REQUIRE_GPUDIRECT = 1 << 0,
};

/* "gpudirect, provider=efa, rails=4" or "none". The word "provider=" may be left out. */
bool ry_demands_parse(const char *text, uint64_t *demands);
void ry_demands_format(uint64_t demands, char *text, size_t size);
void ry_demands_describe(char *text, size_t size); /* what the parser takes */

const char *ry_demanded_provider(uint64_t demands); /* NULL for any */
unsigned ry_demanded_rails(uint64_t demands);	    /* the fewest NICs that will do */

/* Whether a provider, as libfabric spells it, is good enough: "verbs;ofi_rxm" is verbs. */
bool ry_demands_allow(uint64_t demands, const char *provider);
