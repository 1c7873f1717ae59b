#include "engine/selftest.h"

#include "base/log.h"
#include "engine/selftest_loop.h"
#include "proto/stripe.h"

#include <errno.h>

/* That allows messages of 64 MiB, well beyond NCCL's steps through its own buffers. */
#define WRITE_MIN RY_MIB

static int check_limits(const struct ry_nic *nic, const struct ry_settings *settings)
{
	const struct ry_traits *traits = &nic->traits;
	if (traits->max_send < RY_MIN_PACKET || traits->max_write < WRITE_MIN) {
		RY_WARN("cannot use %s: provider %s sends at most %zu bytes at once and writes at most "
			"%zu, and 4 KiB and 1 MiB are needed. Choose another with FI_PROVIDER.",
			nic->name, nic->provider, traits->max_send, traits->max_write);
		return -EMSGSIZE;
	}
	uint32_t smallest = settings->chunk == RY_AUTO ? 1 : (uint32_t)settings->chunk;
	if (ry_chunk_size(ry_largest_message(traits->max_write), 1, smallest) <= traits->max_write)
		return 0;
	RY_WARN("cannot use %s: provider %s writes at most %zu bytes at once. Lower RAILYARD_CHUNK.",
		nic->name, nic->provider, traits->max_write);
	return -EMSGSIZE;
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
		int error = check_limits(&list->nics[i], settings);
		if (error)
			return error;
	}
	/* All NICs have one provider, and a host may have 32 of them: the first speaks for all. */
	bool immediate = settings->bulk != RY_BULK_NOTICE &&
			 immediates_work(&list->nics[0], settings->bulk == RY_BULK_IMMEDIATE);
	for (unsigned i = 0; i < list->count; i++)
		list->nics[i].traits.immediate =
			immediate && list->nics[i].traits.may_try_immediate;
	return 0;
}
