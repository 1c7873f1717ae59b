/* Tries at start-up what the NICs claim to do: writes with immediates, GPU memory, and loopback
 * reads. */
#include "nccl/selftest.h"

#include "base/log.h"
#include "base/numbers.h"
#include "base/system.h"
#include "base/text.h"
#include "gpu/gpu.h"
#include "ofi/endpoint.h"
#include "proto/wire.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* Too long for any provider's inline path, which real chunks do not take either. */
#define SMALL 4096
/* Where a provider emulates writes, large ones go another way. */
#define LARGE (256 * RY_KIB)
#define IMMEDIATE UINT32_C(0xa5c3e187)

/* Patience counts naps rather than time, so a process that is not scheduled loses none. */
#define NAP (500 * RY_US)
#define NAPS_FOR_TRANSFER 4000
#define NAPS_FOR_IMMEDIATE 500

/* A passing fault must not decide for the whole job. */
#define ATTEMPTS 6

struct loop_side {
	struct ry_endpoint *endpoint;
	uint8_t *bytes;
	struct ry_mr mr;
};

/* A read has one endpoint, on both sides. */
struct loop {
	const struct ry_nic *nic;
	struct loop_side source, destination;
	bool reads;
	size_t room, length; /* of the buffers, and of the transfer */
	uint64_t target;
	struct ry_op op;
	bool posted, completed, arrived;
	bool faulted; /* The provider reported an error. */
};

static int open_lane(const struct ry_nic *nic, enum ry_role role, struct ry_endpoint **out)
{
	return ry_endpoint_open(nic, &(struct ry_endpoint_options){ role, .traffic_class = -1 },
				out);
}

static int add_buffer(struct loop_side *side, size_t room)
{
	side->bytes = ry_map_pages(room);
	struct ry_memory memory = { .start = side->bytes, .length = room };
	return side->bytes ? ry_endpoint_register(side->endpoint, &memory, ry_random(), &side->mr)
			   : -ENOMEM;
}

static int introduce(struct ry_endpoint *whom, struct ry_endpoint *to, uint64_t *target)
{
	return ry_endpoint_resolve(to, ry_endpoint_address(whom), target);
}

static int open_loop(struct loop *loop)
{
	struct loop_side *source = &loop->source, *destination = &loop->destination;
	uint64_t writer;
	int error = open_lane(loop->nic, RY_ROLE_IN, &destination->endpoint);
	if (!error && loop->reads)
		source->endpoint = destination->endpoint;
	else if (!error)
		error = open_lane(loop->nic, RY_ROLE_OUT, &source->endpoint);
	if (!error)
		error = introduce(destination->endpoint, source->endpoint, &loop->target);
	if (!error && !loop->reads && loop->nic->traits.resolves_writers)
		error = introduce(source->endpoint, destination->endpoint, &writer);
	if (!error)
		error = add_buffer(source, loop->room);
	for (unsigned i = 0; !error && i < loop->room; i++)
		source->bytes[i] = (uint8_t)(i % 251 + 1);
	return error ? error : add_buffer(destination, loop->room);
}

static int post(struct loop *loop)
{
	const struct loop_side *local = loop->reads ? &loop->destination : &loop->source;
	const struct loop_side *remote = loop->reads ? &loop->source : &loop->destination;
	uint64_t address = loop->nic->traits.virtual_addresses ? (uintptr_t)remote->bytes : 0;
	const struct ry_rma rma = {
		local->bytes, local->mr.descriptor, loop->length, loop->target,
		address,      remote->mr.key,	    IMMEDIATE,	  !loop->reads
	};
	int error = loop->reads ? ry_endpoint_read(local->endpoint, &rma, &loop->op)
				: ry_endpoint_write(local->endpoint, &rma, &loop->op);
	loop->posted = !error;
	return error == -EAGAIN ? 0 : error;
}

static int collect(struct loop *loop, const struct loop_side *side)
{
	struct ry_completion completions[RY_POLL_MAX];
	int count = ry_endpoint_poll(side->endpoint, completions);
	for (int i = 0; i < count; i++) {
		if (completions[i].error)
			return -completions[i].error;
		if (completions[i].op)
			loop->completed = true;
		else if (completions[i].value == IMMEDIATE &&
			 (!loop->nic->traits.write_lengths ||
			  completions[i].length == loop->length))
			loop->arrived = true;
	}
	return count < 0 ? count : 0;
}

/* Returns NULL, or what went wrong. */
static const char *drive(struct loop *loop, size_t length)
{
	loop->length = length;
	loop->posted = loop->completed = loop->arrived = false;
	for (unsigned naps = 0, naps_since_completion = 0;; naps++) {
		int error = loop->posted ? 0 : post(loop);
		if (!error)
			error = collect(loop, &loop->destination);
		if (!error)
			error = collect(loop, &loop->source);
		loop->faulted = error != 0;
		if (error)
			return strerror(-error);
		if (loop->completed && (loop->reads || loop->arrived))
			return memcmp(loop->source.bytes, loop->destination.bytes, loop->length)
				       ? "wrong bytes arrived"
				       : NULL;
		if (!loop->completed && naps == NAPS_FOR_TRANSFER)
			return "it did not complete in 2 s";
		if (loop->completed && naps_since_completion++ == NAPS_FOR_IMMEDIATE)
			return "the immediate never arrived, or with a wrong length";
		ry_sleep(NAP);
	}
}

/* Transfers in host memory from a NIC to itself: a small one, and if that passes and there is room,
 * a larger one. Returns NULL, or what went wrong. */
static const char *try_loop(struct loop *loop)
{
	int error = open_loop(loop);
	const char *failure = error ? strerror(-error) : drive(loop, SMALL);
	if (!failure && loop->room > SMALL)
		failure = drive(loop, loop->room);
	if (!loop->reads)
		ry_endpoint_close(loop->source.endpoint);
	ry_endpoint_close(loop->destination.endpoint);
	ry_unmap_pages(loop->source.bytes, loop->room);
	ry_unmap_pages(loop->destination.bytes, loop->room);
	return failure;
}

/* Each attempt has new endpoints, since on some providers one error breaks them for good. */
static const char *run_loop(struct loop *loop)
{
	const struct loop fresh = *loop;
	for (unsigned attempt = 1;; attempt++) {
		const char *failure = try_loop(loop);
		if (!loop->faulted || attempt == ATTEMPTS)
			return failure;
		*loop = fresh;
	}
}

static bool is_roomy_enough(const struct ry_nic *nic)
{
	size_t limit = ry_min(nic->traits.max_send, nic->traits.max_write);
	if (limit >= RY_USUAL_PACKET)
		return true;
	RY_WARN("cannot use %s: provider %s moves at most %zu bytes at once, and %d are needed. "
		"Choose another with FI_PROVIDER.",
		nic->name, nic->provider, limit, RY_USUAL_PACKET);
	return false;
}

/* As a bit of a device's `gpus`; 0 if the process uses none, or the layout lacks it. */
static uint64_t own_gpu(const struct ry_layout *layout)
{
	const struct ry_machine *machine = &layout->machine;
	struct ry_gpu_address address;
	if (!machine->gpu_count || !ry_gpu_in_use(&address))
		return 0;
	for (unsigned i = 0; i < machine->gpu_count; i++)
		if (machine->parts[machine->gpus[i]].id ==
		    ry_pci_address(address.domain, address.bus, address.slot, 0))
			return RY_BIT(i);
	return 0;
}

static bool serves(const struct ry_layout *layout, uint64_t gpu, unsigned nic)
{
	for (unsigned i = 0; i < layout->device_count; i++) {
		const struct ry_topo_device *device = &layout->devices[i];
		for (unsigned rail = 0; device->gpus & gpu && rail < device->rail_count; rail++)
			if (device->rails[rail] == nic || device->standby == (int)nic)
				return true;
	}
	return false;
}

static bool are_one_model(const struct ry_layout *layout, unsigned a, unsigned b)
{
	const struct ry_part *parts = layout->machine.parts;
	int first = layout->nics[a].part, second = layout->nics[b].part;
	return first != RY_NO_PART && second != RY_NO_PART &&
	       parts[first].vendor == parts[second].vendor &&
	       parts[first].model == parts[second].model;
}

/* NCCL falls back to another network only if init fails, so it must not pass with no NIC that
 * opens. Sockets are spared the cost. */
static const struct ry_nic *first_that_opens(const struct ry_nic_list *list,
					     const struct ry_layout *layout)
{
	uint64_t gpu = list->nics[0].traits.software ? 0 : own_gpu(layout);
	unsigned first = 0;
	while (first < list->count && !serves(layout, gpu, first))
		first++;
	for (unsigned i = 0; i < list->count; i++) {
		const struct ry_nic *nic = &list->nics[(first + i) % list->count];
		struct ry_endpoint *endpoint = NULL;
		if (nic->traits.sockets || !open_lane(nic, RY_ROLE_IN, &endpoint)) {
			ry_endpoint_close(endpoint);
			return nic;
		}
	}
	return NULL;
}

/* Returns 1 if they do, 0 if notices must do, or -errno after a warning. */
static int immediates_work(const struct ry_nic *nic, bool forced)
{
	const struct ry_traits *traits = &nic->traits;
	if (forced && !traits->may_try_immediate)
		RY_WARN("ignoring RAILYARD_BULK=immediate: on provider %s a write cannot safely carry "
			"immediate data. Using notices.",
			nic->provider);
	if (!(forced ? traits->may_try_immediate : traits->immediate))
		return 0;
	/* Where no device or driver has a say, the release of libfabric settles the matter. */
	if (traits->immediate && traits->sockets)
		return 1;
	struct loop loop = { nic,
			     .room = traits->software ? SMALL : ry_min(LARGE, traits->max_write) };
	const char *failure = run_loop(&loop);
	if (failure && loop.length > SMALL) {
		RY_WARN("cannot use %s (provider %s): a small write to itself works, but one of %zu bytes "
			"failed: %s. Check the NIC's driver, or try a newer libfabric.",
			nic->name, nic->provider, loop.length, failure);
		return -ENODEV;
	}
	if (failure)
		ry_log(forced ? RY_LOG_WARN : RY_LOG_INFO, __FILE__, __LINE__,
		       "%sa write with immediate data from %s (provider %s) to itself failed: %s. "
		       "Using notices.",
		       forced ? "ignoring RAILYARD_BULK=immediate: " : "", nic->name, nic->provider,
		       failure);
	return !failure;
}

int ry_selftest_bulk(struct ry_nic_list *list, const struct ry_layout *layout,
		     const struct ry_settings *settings)
{
	for (unsigned i = 0; i < list->count; i++)
		if (!is_roomy_enough(&list->nics[i]))
			return -EMSGSIZE;
	/* All NICs have one provider, and a host may have 32 of them: one speaks for all. */
	const struct ry_nic *nic = first_that_opens(list, layout);
	if (!nic)
		return -ENODEV;
	int immediate = settings->bulk == RY_BULK_NOTICE
				? 0
				: immediates_work(nic, settings->bulk == RY_BULK_IMMEDIATE);
	if (immediate < 0)
		return immediate;
	for (unsigned i = 0; i < list->count; i++)
		list->nics[i].traits.immediate =
			immediate && list->nics[i].traits.may_try_immediate;
	return 0;
}

struct gpu_test {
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
	int error = ry_endpoint_register(endpoint, &memory, ry_random(), &mr);
	ry_endpoint_deregister(endpoint, &mr);
	return error;
}

/* Empty if either kind registers. */
static struct ry_words try_registrations(struct ry_nic *nic, const struct ry_gpu_sample *sample)
{
	const struct ry_endpoint_options options = { RY_ROLE_IN, .quiet = true,
						     .traffic_class = -1 };
	struct ry_endpoint *endpoint;
	int error = ry_endpoint_open(nic, &options, &endpoint);
	if (error)
		return ry_phrase("an endpoint for GPU memory does not open: %s", strerror(-error));
	const char *untried = NULL;
	if (!nic->traits.dmabuf)
		untried = "needs a newer libfabric";
	else if (sample->dmabuf_fd < 0)
		untried = "CUDA exports none";
	int peer_error = try_kind(endpoint, sample, RY_MEMORY_GPU);
	nic->traits.gpu_memory = false; /* or a refused dma-buf would be tried as peer memory */
	int dmabuf_error = untried ? -ENOSYS : try_kind(endpoint, sample, RY_MEMORY_DMABUF);
	ry_endpoint_close(endpoint);
	nic->traits.gpu_memory = !peer_error;
	nic->traits.dmabuf = !dmabuf_error;
	if (!peer_error || !dmabuf_error)
		return (struct ry_words){ "" };
	return ry_phrase(
		"GPU memory registers neither as peer memory (%s) nor as a dma-buf (%s); load "
		"nvidia-peermem, or use NVIDIA's open kernel driver on Linux 5.12 or later",
		strerror(-peer_error), untried ? untried : strerror(-dmabuf_error));
}

/* One failure settles it for all NICs, which bounds the time spent waiting. */
static void try_reading(struct gpu_test *test, const struct ry_nic *nic)
{
	struct loop loop = { nic, .reads = true, .room = SMALL };
	const char *failure = test->self_read ? run_loop(&loop) : NULL;
	if (!failure)
		return;
	test->self_read = false;
	RY_INFO("a read by %s (provider %s) from itself failed: %s. Eager messages are off, and CUDA "
		"does the flushing.",
		nic->name, nic->provider, failure);
}

static void give_up_on(struct gpu_test *test, struct ry_nic *nic, const char *reason)
{
	ry_nic_disable_gpu(nic);
	if (test->failures++)
		return;
	test->failed_nic = nic->name;
	(void)snprintf(test->reason, sizeof(test->reason), "%.399s", reason);
}

static void try_nic(struct gpu_test *test, struct ry_nic *nic)
{
	const char *refusal = ry_nic_enable_gpu(nic);
	struct ry_words obstacle =
		refusal ? ry_phrase("%s", refusal) : try_registrations(nic, &test->sample);
	if (*obstacle.text)
		give_up_on(test, nic, obstacle.text);
	else
		try_reading(test, nic);
}

/* Only a pass is taken over, since a failure may be that of one NIC. */
static bool take_over_result(struct ry_nic_list *list, const struct ry_layout *layout, unsigned nic)
{
	for (unsigned i = 0; i < list->count; i++)
		if (ry_reaches_gpu(&list->nics[i].traits) && are_one_model(layout, i, nic))
			return ry_nic_enable_gpu_like(&list->nics[nic], &list->nics[i]);
	return false;
}

static void try_nics(struct gpu_test *test, struct ry_nic_list *list,
		     const struct ry_layout *layout)
{
	uint64_t gpu = own_gpu(layout);
	for (unsigned i = 0; i < list->count; i++)
		if (serves(layout, gpu, i))
			try_nic(test, &list->nics[i]);
	for (unsigned i = 0; i < list->count; i++)
		if (!serves(layout, gpu, i) && !(gpu && take_over_result(list, layout, i)))
			try_nic(test, &list->nics[i]);
	for (struct ry_nic *nic = list->nics; nic < list->nics + list->count; nic++) {
		if (!ry_reaches_gpu(&nic->traits))
			continue;
		nic->traits.self_read = test->self_read;
		nic->traits.gpu_orders_writes = test->sample.orders_writes;
		if (!test->self_read && !test->sample.can_flush)
			give_up_on(
				test, nic,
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

/* NCCL cannot recover from a refused registration, so only what has worked is advertised. No byte
 * moves to or from the GPU here: it may be beyond the reach of a NIC that NCCL would not pair it
 * with. */
int ry_selftest_gpu(struct ry_nic_list *list, const struct ry_layout *layout,
		    const struct ry_settings *settings)
{
	bool required = settings->require & RY_REQUIRE_GPUDIRECT;
	const char *provider = list->nics[0].provider;
	const char *objection = ry_nic_gpu_objection(&list->nics[0]);
	if (objection)
		return report(provider, objection, false, required);

	struct gpu_test test = { .self_read = true };
	int error = ry_gpu_sample_open(&test.sample, required, test.reason);
	if (error)
		return report(provider, test.reason, error != -ENODEV, required);
	try_nics(&test, list, layout);
	ry_gpu_sample_close(&test.sample);
	if (!test.failures)
		return 0;
	struct ry_words where = ry_phrase("%s (provider %s; %u of %u NICs lack it)",
					  test.failed_nic, provider, test.failures, list->count);
	return report(where.text, test.reason, true, required);
}
