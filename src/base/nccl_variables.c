/* Parses NCCL's variables by NCCL's rules, and hashes those that ranks must share. */
#include "base/nccl_variables.h"

#include <errno.h>
#include <stdlib.h>

/* Unless NCCL_PROTO decides, NCCL takes LL128 only where it thinks it safe. */
#define UNDECIDED 8

static const char *const protocols[] = { "LL", "LL128", "Simple", NULL };
static const char *const collectives[] = { "Broadcast",	    "Reduce",	 "AllGather",
					   "ReduceScatter", "AllReduce", NULL };

/* NCCL never compares these between ranks, and a difference hangs a job or corrupts its data. */
static const struct {
	const char *name;
	int64_t nccl_default;
} shared[RY_SHARED_VARIABLES] = {
	{ "NCCL_PROTO", 0 },
	{ "NCCL_BUFFSIZE", 4 << 20 },
	{ "NCCL_P2P_NET_CHUNKSIZE", 128 << 10 },
	{ "NCCL_NVLS_CHUNKSIZE", 128 << 10 },
	{ "NCCL_NVLSTREE_MAX_CHUNKSIZE", -2 },
};

int64_t ry_nccl_number(const char *name, int64_t fallback)
{
	const char *text = getenv(name);
	if (!text || !*text)
		return fallback;
	errno = 0;
	int64_t number = strtoll(text, NULL, 0);
	return errno ? fallback : number;
}

/* The bit of the name that the text spells, or 0. NCCL trims no spaces. */
static unsigned bit_of(const char *text, size_t length, const char *const *names)
{
	for (unsigned i = 0; names[i]; i++)
		if (length == strlen(names[i]) && !strncasecmp(text, names[i], length))
			return 1U << i;
	return 0;
}

unsigned ry_protocols_of(const char *entry)
{
	const char *list = ry_protocol_entry_is_for_all(entry) ? entry : strchr(entry, ':') + 1;
	bool excludes = *list == '^';
	unsigned named = 0;
	for (list += excludes; *list && *list != ';'; list += *list == ',') {
		size_t length = strcspn(list, ",;");
		named |= bit_of(list, length, protocols);
		list += length;
	}
	return excludes ? (RY_LL | RY_LL128 | RY_SIMPLE) & ~named : named;
}

/* Four bits for each collective. */
static uint64_t protocol_table(const char *text)
{
	uint64_t table = UNDECIDED * UINT64_C(0x11111);
	RY_EACH_PROTOCOL_ENTRY (entry, text) {
		uint64_t allowed = ry_protocols_of(entry);
		for (unsigned i = 0; collectives[i]; i++)
			if (ry_protocol_entry_is_for_all(entry) ||
			    bit_of(entry, strcspn(entry, ":"), collectives) == 1U << i)
				table = (table & ~(UINT64_C(0xf) << 4 * i)) | allowed << 4 * i;
	}
	return table;
}

const char *ry_shared_variable_name(unsigned i)
{
	return i < RY_SHARED_VARIABLES ? shared[i].name : NULL;
}

static uint16_t hash(uint64_t value, uint64_t nccl_default)
{
	return value == nccl_default ? 0 : (uint16_t)(1 + value % 65521);
}

void ry_shared_variables_hash(uint16_t hashes[RY_SHARED_VARIABLES])
{
	const char *text = getenv(shared[0].name);
	memset(hashes, 0, RY_SHARED_VARIABLES * sizeof(*hashes));
	hashes[0] = hash(protocol_table(text ? text : ""), protocol_table(""));
	for (unsigned i = 1; ry_shared_variable_name(i); i++) {
		int64_t number = ry_nccl_number(shared[i].name, -2); /* NCCL's "not set" */
		if (number != -2)
			hashes[i] = hash((uint64_t)number, (uint64_t)shared[i].nccl_default);
	}
}
