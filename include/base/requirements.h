/* requirements.h: the value of RAILYARD_REQUIRE, packed into the one word that a setting has. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RY_REQUIRE_GPUDIRECT 1

/* A fixed list, so that a misspelt word is an error before any job waits in a queue for it. */
#define RY_REQUIREMENTS_ACCEPTED \
	"none, or any of these, joined by commas: gpudirect, rails=N (1 to 64), provider=NAME " \
	"(efa, cxi, opx, verbs, psm3, tcp, shm, ucx, udp, sockets)"

/* "gpudirect, provider=efa, rails=4" or "none". The word "provider=" may be left out. */
bool ry_requirements_parse(const char *text, uint64_t *requirements);
void ry_requirements_format(uint64_t requirements, char *text, size_t size);

const char *ry_required_provider(uint64_t requirements); /* NULL for any */
unsigned ry_required_rails(uint64_t requirements);	 /* the fewest NICs that will do */

/* Whether a provider, as libfabric spells it, is good enough: "verbs;ofi_rxm" is verbs. */
bool ry_requirements_allow(uint64_t requirements, const char *provider);
