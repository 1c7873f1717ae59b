#include "engine/selftest.h"

#include "base/log.h"
#include "base/numbers.h"
#include "engine/selftest_loop.h"
#include "proto/wire.h"

#include <errno.h>

static int check_limits(const struct ry_nic *nic)
{
	size_t limit = ry_min(nic->traits.max_send, nic->traits.max_write);
	if (limit >= RY_MIN_PACKET)
		return 0;
	RY_WARN("cannot use %s: provider %s moves at most %zu bytes at once, and %d are needed. "
		"Choose another with FI_PROVIDER.",
		nic->name, nic->provider, limit, RY_MIN_PACKET);
	return -EMSGSIZE;
}

/* NCCL falls back to another network only if init fails, so it must not pass with no NIC that
 * opens. Sockets are spared the cost. */
static const struct ry_nic *first_that_opens(const struct ry_nic_list *list)
{
	const struct ry_endpoint_options options = { .role = RY_ROLE_IN, .traffic_class = -1 };
	for (const struct ry_nic *nic = list->nics; nic < list->nics + list->count; nic++) {
		struct ry_endpoint *endpoint = NULL;
		if (nic->traits.sockets || !ry_endpoint_open(nic, &options, &endpoint)) {
			ry_endpoint_close(endpoint);
			return nic;
		}
	}
	return NULL;
}

static bool immediates_work(const struct ry_nic *nic, bool forced)
{
	const struct ry_traits *traits = &nic->traits;
	if (forced && !traits->may_try_immediate)
		RY_WARN("ignoring RAILYARD_BULK=immediate: on provider %s a write cannot safely carry "
			"immediate data. Using notices.",
			nic->provider);
	if (!(forced ? traits->may_try_immediate : traits->immediate))
		return false;
	/* Where no device or driver has a say, the release of libfabric settles the matter. */
	if (traits->immediate && traits->sockets)
		return true;
	int error = ry_loop_write_with_immediate(nic);
	if (error)
		ry_log(forced ? RY_LOG_WARN : RY_LOG_INFO, __FILE__, __LINE__,
		       "%sa write with immediate data from %s (provider %s) to itself failed: %s. "
		       "Using notices.",
		       forced ? "ignoring RAILYARD_BULK=immediate: " : "", nic->name, nic->provider,
		       ry_loop_explain(error));
	return !error;
}

int ry_selftest_bulk(struct ry_nic_list *list, const struct ry_settings *settings)
{
	for (unsigned i = 0; i < list->count; i++) {
		int error = check_limits(&list->nics[i]);
		if (error)
			return error;
	}
	/* All NICs have one provider, and a host may have 32 of them: one speaks for all. */
	const struct ry_nic *nic = first_that_opens(list);
	if (!nic)
		return -ENODEV;
	bool immediate = settings->bulk != RY_BULK_NOTICE &&
			 immediates_work(nic, settings->bulk == RY_BULK_IMMEDIATE);
	for (unsigned i = 0; i < list->count; i++)
		list->nics[i].traits.immediate =
			immediate && list->nics[i].traits.may_try_immediate;
	return 0;
}
