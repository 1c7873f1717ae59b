#include "engine/selftest_loop.h"

#include "base/system.h"

#include <errno.h>
#include <string.h>

/* Too long for any provider's inline path, which real chunks do not take either. */
#define BYTES 4096
#define IMMEDIATE UINT32_C(0xa5c3e187)

/* Patience counts naps rather than time, so a process that is not scheduled loses none. */
#define NAP (500 * RY_US)
#define NAPS_FOR_TRANSFER 4000
#define NAPS_FOR_IMMEDIATE 500

/* A passing fault must not decide for the whole job. */
#define ATTEMPTS 4

struct side {
	struct ry_endpoint *endpoint;
	uint8_t *bytes;
	struct ry_mr mr;
};

/* A read has one endpoint, on both sides. */
struct loop {
	const struct ry_nic *nic;
	struct side source, destination;
	bool reads;
	uint64_t target;
	struct ry_op op;
	unsigned failures;
	bool posted, completed, arrived;
};

static int open_lane(const struct loop *loop, enum ry_role role, struct ry_endpoint **out)
{
	const struct ry_endpoint_options options = { .role = role, .traffic_class = -1 };
	return ry_endpoint_open(loop->nic, &options, out);
}

static int add_buffer(struct side *side)
{
	side->bytes = ry_map_pages(BYTES);
	struct ry_memory memory = { .start = side->bytes, .length = BYTES };
	return side->bytes ? ry_endpoint_register(side->endpoint, &memory, ry_random(), &side->mr)
			   : -ENOMEM;
}

static int introduce(struct ry_endpoint *whom, struct ry_endpoint *to, uint64_t *target)
{
	return ry_endpoint_resolve(to, ry_endpoint_address(whom), target);
}

static int open_loop(struct loop *loop)
{
	struct side *source = &loop->source, *destination = &loop->destination;
	uint64_t writer;
	int error = open_lane(loop, RY_ROLE_IN, &destination->endpoint);
	if (!error && loop->reads)
		source->endpoint = destination->endpoint;
	else if (!error)
		error = open_lane(loop, RY_ROLE_OUT, &source->endpoint);
	if (!error)
		error = introduce(destination->endpoint, source->endpoint, &loop->target);
	if (!error && !loop->reads && loop->nic->traits.resolves_writers)
		error = introduce(source->endpoint, destination->endpoint, &writer);
	if (!error)
		error = add_buffer(source);
	for (unsigned i = 0; !error && i < BYTES; i++)
		source->bytes[i] = (uint8_t)(i % 251 + 1);
	return error ? error : add_buffer(destination);
}

static void close_loop(struct loop *loop)
{
	if (!loop->reads)
		ry_endpoint_close(loop->source.endpoint);
	ry_endpoint_close(loop->destination.endpoint);
	ry_unmap_pages(loop->source.bytes, BYTES);
	ry_unmap_pages(loop->destination.bytes, BYTES);
}

static int post(struct loop *loop)
{
	const struct side *local = loop->reads ? &loop->destination : &loop->source;
	const struct side *remote = loop->reads ? &loop->source : &loop->destination;
	uint64_t address = loop->nic->traits.virtual_addresses ? (uintptr_t)remote->bytes : 0;
	const struct ry_read read = { local->bytes, local->mr.descriptor, BYTES, loop->target,
				      address,	    remote->mr.key };
	const struct ry_write write = { local->bytes, local->mr.descriptor, BYTES,     loop->target,
					address,      remote->mr.key,	    IMMEDIATE, true };
	int error = loop->reads ? ry_endpoint_read(local->endpoint, &read, &loop->op)
				: ry_endpoint_write(local->endpoint, &write, &loop->op);
	loop->posted = !error;
	return error == -EAGAIN ? 0 : error;
}

static int collect(struct loop *loop, const struct side *side)
{
	struct ry_completion completions[RY_POLL_MAX];
	int count = ry_endpoint_poll(side->endpoint, completions);
	for (int i = 0; i < count; i++) {
		if (completions[i].error && ++loop->failures == ATTEMPTS)
			return -completions[i].error;
		if (completions[i].error)
			loop->posted = false;
		else if (completions[i].op)
			loop->completed = true;
		else if (completions[i].value == IMMEDIATE)
			loop->arrived = true;
	}
	return count < 0 ? count : 0;
}

static int drive_until(struct loop *loop, const bool *done, unsigned naps, int otherwise)
{
	for (unsigned nap = 0; !*done; nap++) {
		if (nap == naps)
			return otherwise;
		int error = loop->posted ? 0 : post(loop);
		if (!error)
			error = collect(loop, &loop->destination);
		if (!error)
			error = collect(loop, &loop->source);
		if (error)
			return error;
		if (!*done)
			ry_sleep(NAP);
	}
	return 0;
}

static int run(const struct ry_nic *nic, bool reads)
{
	struct loop loop = { .nic = nic, .reads = reads };
	int error = open_loop(&loop);
	if (!error)
		error = drive_until(&loop, &loop.completed, NAPS_FOR_TRANSFER, -ETIMEDOUT);
	if (!error && !reads)
		error = drive_until(&loop, &loop.arrived, NAPS_FOR_IMMEDIATE, -ENOMSG);
	if (!error && memcmp(loop.source.bytes, loop.destination.bytes, BYTES) != 0)
		error = -EBADMSG;
	close_loop(&loop);
	return error;
}

int ry_loop_write_with_immediate(const struct ry_nic *nic)
{
	return run(nic, false);
}

int ry_loop_read(const struct ry_nic *nic)
{
	return run(nic, true);
}

const char *ry_loop_explain(int error)
{
	switch (-error) {
	case ETIMEDOUT:
		return "it did not complete in 2 s";
	case ENOMSG:
		return "the immediate never arrived";
	case EBADMSG:
		return "wrong bytes arrived";
	default:
		return strerror(-error);
	}
}
