#include "nccl/protocols.h"

#include "base/environment.h"
#include "base/log.h"

#include <errno.h>
#include <string.h>
#include <strings.h>

/* "LL,Simple" or "^LL128", up to a semicolon. NCCL trims no spaces. */
static bool list_allows_ll128(const char *list)
{
	bool excludes = *list == '^';
	for (list += excludes; *list && *list != ';'; list += *list == ',') {
		size_t length = strcspn(list, ",;");
		if (length == strlen("LL128") && !strncasecmp(list, "LL128", length))
			return !excludes;
		list += length;
	}
	return excludes;
}

/* Entries are joined by semicolons. The first may be for all collectives; any other names one, as
 * in "^LL128;allreduce:LL128". An entry that allows LL128 overrides NCCL's own caution. */
enum ry_ll128_wish ry_ll128_wish_of(const char *protocols)
{
	enum ry_ll128_wish wish = RY_WISH_LEFT_TO_NCCL;
	const char *entry = protocols ? protocols : "";
	for (; *(entry += strspn(entry, ";")); entry += strcspn(entry, ";")) {
		size_t prefix = strcspn(entry, ":;");
		bool for_all = entry[prefix] != ':';
		if (list_allows_ll128(for_all ? entry : entry + prefix + 1))
			return RY_WISH_FORCED;
		if (for_all)
			wish = RY_WISH_NEVER;
	}
	return wish;
}

/* NCCL skips the flush from Hopper on, trusting a completion to follow the data over PCIe. A notice
 * comes through another queue or NIC, and an emulated write is copied into place by other means.
 * The engine flushes after the odd notice by itself, but only if it can read from itself. */
bool ry_needs_forced_flush(const struct ry_traits *traits)
{
	return ry_reaches_gpu(traits) && (!traits->immediate || !traits->self_read ||
					  traits->emulated_writes || !traits->gpu_orders_writes);
}

static int set_default(const char *name, const char *value)
{
	int error = ry_environment_default(name, value);
	if (!error || error == -EEXIST)
		return 0;
	RY_WARN("cannot start: out of memory for a default of %s.", name);
	return error;
}

static int settle_ll128(const char *provider, bool gpu, bool ordered, enum ry_ll128 *ll128)
{
	const char *users = ry_environment_user_value("NCCL_PROTO");
	bool rule_out = gpu && !ordered && !users;
	enum ry_ll128_wish wish = rule_out ? RY_WISH_NEVER : ry_ll128_wish_of(users);
	if (!ordered && (wish == RY_WISH_FORCED || (gpu && wish != RY_WISH_NEVER)))
		RY_WARN("NCCL_PROTO=\"%.100s\" lets NCCL use LL128, but provider %s is not known to "
			"deliver each 128 bytes in order here, so results may be silently wrong. Unset "
			"NCCL_PROTO, or set it to ^LL128.",
			users, provider);
	if (rule_out)
		RY_INFO("setting NCCL_PROTO=^LL128: provider %s is not known to deliver each 128 bytes "
			"in order here.",
			provider);
	*ll128 = RY_LL128_NO_SAY;
	if (gpu)
		*ll128 = wish == RY_WISH_NEVER ? RY_LL128_RULED_OUT : RY_LL128_ALLOWED;
	return set_default("NCCL_PROTO", rule_out ? "^LL128" : NULL);
}

int ry_protocols_settle(const struct ry_nic_list *list, enum ry_ll128 *ll128)
{
	bool gpu = false, unordered = false, flush = false;
	for (unsigned i = 0; i < list->count; i++) {
		const struct ry_traits *traits = &list->nics[i].traits;
		gpu |= ry_reaches_gpu(traits);
		unordered |= ry_reaches_gpu(traits) && !traits->ordered_writes;
		flush |= ry_needs_forced_flush(traits);
	}
	int error = settle_ll128(list->nics[0].provider, gpu, gpu && !unordered, ll128);
	/* The property that says the same came only with ABI v9. */
	return error ? error : set_default("NCCL_NET_FORCE_FLUSH", flush ? "1" : NULL);
}
