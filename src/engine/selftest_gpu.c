/* NCCL cannot recover from a refused registration, so only what has worked is advertised. No byte
 * moves to or from the GPU here: it may be beyond the reach of a NIC that NCCL would not pair it
 * with. */
#include "base/log.h"
#include "engine/selftest.h"
#include "engine/selftest_loop.h"
#include "gpu/gpu.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

struct trial {
	struct ry_gpu_sample sample;
	bool self_read;
	unsigned failures;
	const char *failed_nic; /* the first, which `reason` is about */
	char reason[400];
};

static int try_kind(struct ry_endpoint *endpoint, const struct ry_gpu_sample *sample,
		    enum ry_memory_kind kind)
{
	struct ry_memory memory = { .start = sample->start,
				    .length = sample->length,
				    .kind = kind,
				    .device = sample->device,
				    .dmabuf_fd = sample->dmabuf_fd };
	struct ry_mr mr = { 0 };
	int error = ry_endpoint_try_register(endpoint, &memory, &mr);
	ry_endpoint_deregister(endpoint, &mr);
	return error;
}

static const char *try_registrations(struct ry_nic *nic, const struct ry_gpu_sample *sample,
				     char *text, size_t size)
{
	const struct ry_endpoint_options options = { .role = RY_ROLE_IN, .traffic_class = -1 };
	struct ry_endpoint *endpoint;
	if (ry_endpoint_open(nic, &options, &endpoint))
		return "an endpoint for GPU memory does not open";
	const char *untried = NULL;
	if (!nic->traits.dmabuf)
		untried = "needs a newer libfabric";
	else if (sample->dmabuf_fd < 0)
		untried = "CUDA exports none";
	int peer_error = try_kind(endpoint, sample, RY_MEMORY_GPU);
	int dmabuf_error = untried ? -ENOSYS : try_kind(endpoint, sample, RY_MEMORY_DMABUF);
	ry_endpoint_close(endpoint);
	nic->traits.gpu_memory = !peer_error;
	nic->traits.dmabuf = !dmabuf_error;
	if (!peer_error || !dmabuf_error)
		return NULL;
	(void)snprintf(
		text, size,
		"GPU memory registers neither as peer memory (%s) nor as a dma-buf (%s); load "
		"nvidia-peermem, or use NVIDIA's open kernel driver on Linux 5.12 or later",
		strerror(-peer_error), untried ? untried : strerror(-dmabuf_error));
	return text;
}

/* One failure settles it for all NICs, which bounds the time spent waiting. */
static void try_reading(struct trial *trial, const struct ry_nic *nic)
{
	int error = trial->self_read ? ry_loop_read(nic) : 0;
	if (!error)
		return;
	trial->self_read = false;
	RY_INFO("a read by %s (provider %s) from itself failed: %s. Eager messages are off, and CUDA "
		"does the flushing.",
		nic->name, nic->provider, ry_loop_explain(error));
}

static void give_up_on(struct trial *trial, struct ry_nic *nic, const char *reason)
{
	ry_nic_disable_gpu(nic);
	if (trial->failures++)
		return;
	trial->failed_nic = nic->name;
	(void)snprintf(trial->reason, sizeof(trial->reason), "%s", reason);
}

static void try_nics(struct trial *trial, struct ry_nic_list *list)
{
	char text[sizeof(trial->reason)];
	for (struct ry_nic *nic = list->nics; nic < list->nics + list->count; nic++) {
		const char *obstacle = ry_nic_enable_gpu(nic);
		if (!obstacle)
			obstacle = try_registrations(nic, &trial->sample, text, sizeof(text));
		if (obstacle)
			give_up_on(trial, nic, obstacle);
		else
			try_reading(trial, nic);
	}
	for (struct ry_nic *nic = list->nics; nic < list->nics + list->count; nic++) {
		if (!ry_reaches_gpu(&nic->traits))
			continue;
		nic->traits.self_read = trial->self_read;
		nic->traits.gpu_orders_writes = trial->sample.orders_writes;
		if (!trial->self_read && !trial->sample.can_flush)
			give_up_on(
				trial, nic,
				"neither a read by the NIC from itself nor CUDA can flush writes to "
				"this GPU; check that the NIC can reach its own address");
	}
}

/* Where nothing is amiss, as on tcp or without a GPU, this is no warning. */
static int report(const char *where, const char *reason, bool amiss, bool required)
{
	if (required) {
		RY_WARN("cannot start: RAILYARD_REQUIRE asks for gpudirect, which is not available on %s: %s.",
			where, reason);
		return -ENODEV;
	}
	ry_log(amiss ? RY_LOG_WARN : RY_LOG_INFO, __FILE__, __LINE__,
	       "no GPUDirect on %s: %s. GPU data passes through host memory%s.", where, reason,
	       amiss ? ", which costs bandwidth and latency" : "");
	return 0;
}

int ry_selftest_gpu(struct ry_nic_list *list, const struct ry_settings *settings)
{
	bool required = settings->require & RY_REQUIRE_GPUDIRECT;
	const char *provider = list->nics[0].provider;
	const char *objection = ry_nic_gpu_objection(&list->nics[0]);
	if (objection)
		return report(provider, objection, false, required);

	struct trial trial = { .self_read = true };
	int error = ry_gpu_sample_open(&trial.sample, required, trial.reason);
	if (error)
		return report(provider, trial.reason, error != -ENODEV, required);
	try_nics(&trial, list);
	ry_gpu_sample_close(&trial.sample);
	if (!trial.failures)
		return 0;
	char where[3 * RY_NIC_NAME_MAX];
	(void)snprintf(where, sizeof(where), "%s (provider %s; %u of %u NICs lack it)",
		       trial.failed_nic, provider, trial.failures, list->count);
	return report(where, trial.reason, true, required);
}
