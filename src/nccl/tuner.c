/* libnccl-tuner-railyard.so: keeps small collectives between hosts on few channels. */
#include "nccl/tuner.h"

#include "base/nccl_variables.h"
#include "base/numbers.h"

#include <stdbool.h>

#define NCCL_DECIDES 0

static char over_tcp; /* the context of a communicator that is tuned */

static ry_nccl_result init(size_t ranks, size_t hosts, ry_nccl_logger logger, void **context)
{
	(void)ranks, (void)logger;
	bool has_one_channel = ry_nccl_number("NCCL_MAX_NCHANNELS", 0) == 1 ||
			       ry_nccl_number("NCCL_MAX_NRINGS", 0) == 1 ||
			       ry_nccl_number("NCCL_MAX_CTAS", 0) == 1;
	*context = hosts > 1 && !has_one_channel ? &over_tcp : NULL;
	return RY_NCCL_SUCCESS;
}

static ry_nccl_result init_v5(void **context, uint64_t communicator_id, size_t ranks, size_t hosts,
			      ry_nccl_logger logger, void *nvlink_domains, void *constants)
{
	(void)communicator_id, (void)nvlink_domains, (void)constants;
	return init(ranks, hosts, logger, context);
}

static ry_nccl_result pick(const void *context, size_t bytes, int *channels)
{
	int few = bytes < 64 * RY_KIB ? 1 : 2;
	*channels = context && bytes < 8 * RY_MIB ? few : NCCL_DECIDES;
	return RY_NCCL_SUCCESS;
}

/* NOLINTBEGIN(readability-non-const-parameter): the signatures are NCCL's. */
static ry_nccl_result choose_v2(void *context, int collective, size_t bytes, int has_collnet,
				int has_nvls, int operations, int *algorithm, int *protocol,
				int *channels)
{
	(void)collective, (void)has_collnet, (void)has_nvls, (void)operations;
	(void)algorithm, (void)protocol;
	return pick(context, bytes, channels);
}
/* NOLINTEND(readability-non-const-parameter) */

static ry_nccl_result choose_v3(void *context, int collective, size_t bytes, int operations,
				float **costs, int algorithms, int protocols, int *channels)
{
	(void)collective, (void)operations, (void)costs, (void)algorithms, (void)protocols;
	return pick(context, bytes, channels);
}

static ry_nccl_result choose(void *context, int collective, size_t bytes, int operations,
			     float **costs, int algorithms, int protocols, int registered,
			     int *channels)
{
	(void)registered;
	return choose_v3(context, collective, bytes, operations, costs, algorithms, protocols,
			 channels);
}

static ry_nccl_result finalize(void *context)
{
	(void)context;
	return RY_NCCL_SUCCESS;
}

RY_EXPORTED struct ry_nccl_tuner ncclTunerPlugin_v2 = { "Railyard", .init_v2 = init,
							.choose_v2 = choose_v2, finalize },
				 ncclTunerPlugin_v3 = { "Railyard", .init_v2 = init,
							.choose_v3 = choose_v3, finalize },
				 ncclTunerPlugin_v4 = { "Railyard", .init_v2 = init,
							.choose = choose, finalize },
				 ncclTunerPlugin_v5 = { "Railyard", .init = init_v5,
							.choose = choose, finalize };
