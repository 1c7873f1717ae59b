/* Reads and narrows NCCL_PROTO, and decides when NCCL must flush. */
#include "nccl/protocols.h"

#include "base/environment.h"
#include "base/nccl_variables.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* What NCCL_PROTO says of LL128, for the collective that gets the most. */
enum wish {
	NEVER,
	LEFT_TO_NCCL, /* which takes it only over GPUDirect */
	ALLOWED,      /* by a list such as ^LL, which overrides NCCL's own caution */
	REQUIRED,
};

static enum wish wish_of_entry(const char *entry)
{
	unsigned allowed = ry_protocols_of(entry);
	if (!(allowed & RY_LL128))
		return NEVER;
	bool by_exclusion = entry[strcspn(entry, "^;")] == '^';
	return by_exclusion && allowed != RY_LL128 ? ALLOWED : REQUIRED;
}

static bool covers_all_collectives(const char *text)
{
	text += strspn(text, ";");
	return *text && ry_protocol_entry_is_for_all(text);
}

static enum wish wish_of(const char *text)
{
	enum wish most = covers_all_collectives(text) ? NEVER : LEFT_TO_NCCL;
	RY_EACH_PROTOCOL_ENTRY (entry, text)
		if (wish_of_entry(entry) > most)
			most = wish_of_entry(entry);
	return most;
}

/* "^LL" becomes "^LL,LL128", and "allreduce:Simple" becomes "^LL128;allreduce:Simple". */
static int narrow(const char *users)
{
	char *text = NULL;
	size_t length;
	FILE *stream = open_memstream(&text, &length);
	if (!stream)
		return -ENOMEM;
	if (!covers_all_collectives(users))
		(void)fputs("^LL128", stream);
	RY_EACH_PROTOCOL_ENTRY (entry, users)
		(void)fprintf(stream, "%s%.*s%s", ftell(stream) ? ";" : "",
			      (int)strcspn(entry, ";"), entry,
			      wish_of_entry(entry) == ALLOWED ? ",LL128" : "");
	int error = ferror(stream) | fclose(stream) || !text
			    ? -ENOMEM
			    : ry_environment_override("NCCL_PROTO", text);
	free(text);
	return error;
}

int ry_ll128_restrict(enum ry_write_order order)
{
	const char *users = ry_environment_user_value("NCCL_PROTO");
	enum wish wish = wish_of(users ? users : "");
	enum wish most = order == RY_ORDER_LOST_IN_GPU_MEMORY ? NEVER : LEFT_TO_NCCL;
	if (order == RY_ORDER_KEPT || wish <= most)
		return ry_environment_override("NCCL_PROTO", NULL);
	return wish == REQUIRED ? -EDOM : narrow(users ? users : "");
}

bool ry_ll128_is_off(void)
{
	const char *text = getenv("NCCL_PROTO");
	return text && wish_of(text) == NEVER;
}

enum ry_write_order ry_write_order_of(const struct ry_nic_list *list)
{
	enum ry_write_order order = RY_ORDER_KEPT;
	for (const struct ry_nic *nic = list->nics; nic < list->nics + list->count; nic++) {
		if (!ry_reaches_gpu(&nic->traits))
			order = RY_ORDER_LOST_IN_HOST_MEMORY;
		else if (!nic->traits.ordered_writes)
			return RY_ORDER_LOST_IN_GPU_MEMORY;
	}
	return order;
}

/* NCCL skips the flush from Hopper on, trusting a completion to follow the data over PCIe. A notice
 * comes through another queue or NIC, and an emulated write is copied into place by other means.
 * The engine flushes after an occasional notice by itself, but only if it can read from itself. */
bool ry_needs_forced_flush(const struct ry_traits *traits)
{
	return ry_reaches_gpu(traits) && (!traits->immediate || !traits->self_read ||
					  traits->emulated_writes || !traits->gpu_orders_writes);
}
