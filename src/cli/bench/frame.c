/* Sends and receives frames, and checks what is in them. */
#include "cli/bench/frame.h"
#include "base/numbers.h"

#include <errno.h>
#include <string.h>

#define MAGIC "RAILYARD"

struct frame_header {
	char magic[sizeof(MAGIC) - 1];
	uint32_t kind, bytes;
};

/* Every version must keep the first three kinds, so that it can refuse another in words. */
static const uint32_t body_bytes[RY_FRAME_KINDS] = {
	[RY_FRAME_HELLO] = sizeof(struct ry_bench_hello),
	[RY_FRAME_FAILED] = RY_NET_ERROR_BYTES,
	[RY_FRAME_OPEN] = sizeof(struct ry_workload) + sizeof(struct ry_identity),
	[RY_FRAME_LISTEN] = sizeof(struct ry_handles),
	[RY_FRAME_CONNECT] = sizeof(struct ry_handles),
	[RY_FRAME_USAGE] = sizeof(struct ry_usage),
	[RY_FRAME_PASS] = sizeof(struct ry_pass),
	[RY_FRAME_PROGRESS] = sizeof(struct ry_progress),
};

int ry_frame_send(int link, const struct ry_frame *frame, uint64_t deadline)
{
	struct frame_header header = { .kind = frame->kind, .bytes = body_bytes[frame->kind] };
	memcpy(header.magic, MAGIC, sizeof(header.magic));
	char wire[sizeof(header) + sizeof(*frame)];
	memcpy(wire, &header, sizeof(header));
	memcpy(wire + sizeof(header), &frame->handles, header.bytes);
	return ry_socket_send(link, wire, sizeof(header) + header.bytes, deadline);
}

static bool body_is_valid(const struct ry_frame *frame)
{
	switch (frame->kind) {
	case RY_FRAME_FAILED:
		return memchr(frame->error, 0, sizeof(frame->error));
	case RY_FRAME_OPEN:
		return memchr(frame->identity.name, 0, RY_NAME_BYTES) &&
		       memchr(frame->identity.device, 0, RY_NAME_BYTES) &&
		       frame->identity.abi <= RY_NET_ABI_NEWEST;
	case RY_FRAME_LISTEN:
	case RY_FRAME_CONNECT:
		return frame->handles.count >= 1 && frame->handles.count <= RY_CONNECT_ROUND;
	case RY_FRAME_PASS:
		return frame->pass.traffic < RY_TRAFFIC_KINDS && frame->pass.count >= 1 &&
		       frame->pass.count <= RY_PASS_MAX_COUNT &&
		       frame->pass.bytes <= RY_BENCH_MAX_BYTES;
	default:
		return true;
	}
}

int ry_frame_receive(int link, struct ry_frame *frame, uint64_t deadline)
{
	struct frame_header header;
	int error = ry_socket_receive(link, &header, sizeof(header), deadline);
	if (error)
		return error;
	if (memcmp(header.magic, MAGIC, sizeof(header.magic)) != 0 ||
	    header.kind >= RY_FRAME_KINDS || header.bytes != body_bytes[header.kind])
		return -EPROTO;
	frame->kind = header.kind;
	error = ry_socket_receive(link, &frame->handles, header.bytes, deadline);
	return error || body_is_valid(frame) ? error : -EPROTO;
}

const char *ry_frame_trouble(int error)
{
	switch (error) {
	case -ETIMEDOUT:
		return "did not answer in time";
	case -ECONNRESET:
		return "has gone: its connection closed";
	case -EPROTO:
		return "does not speak the protocol of 'railyard bench'";
	default:
		return "can no longer be reached";
	}
}

#define SLOT_ALIGNMENT 128
#define GIBIBYTE (1024.0 * 1024 * 1024)

size_t ry_slot_bytes(size_t message_bytes)
{
	return ry_round_up(ry_max(message_bytes, 1), SLOT_ALIGNMENT);
}

size_t ry_slots_back(const struct ry_workload *workload)
{
	return ry_max(workload->streams_back ? workload->depth : 0, RY_PING_PONG_DEPTH);
}

static bool is_in_range(const struct ry_workload *workload)
{
	bool abi_is_known =
		workload->abi >= RY_NET_ABI_OLDEST && workload->abi <= RY_NET_ABI_NEWEST;
	return workload->comms >= 1 && workload->comms <= RY_BENCH_MAX_COMMS &&
	       workload->idle_comms <= RY_BENCH_MAX_IDLE_COMMS && workload->depth >= 1 &&
	       workload->depth <= RY_BENCH_MAX_DEPTH &&
	       workload->largest_message <= RY_BENCH_MAX_BYTES &&
	       memchr(workload->devices, 0, sizeof(workload->devices)) &&
	       workload->timeout <= RY_LONGEST_TIME && workload->streams_back <= 1 &&
	       workload->uses_gpu <= 1 &&
	       (abi_is_known || workload->abi == RY_NET_ABI_HIGHEST_FOUND);
}

struct ry_words ry_workload_objection(const struct ry_workload *workload, size_t processes)
{
	if (!is_in_range(workload))
		return ry_say("the options received are out of range");
	uint64_t slots = workload->comms * workload->depth + ry_slots_back(workload);
	double needed = (double)(processes * slots * ry_slot_bytes(workload->largest_message));
	double present = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
	if (needed <= present * 0.75)
		return (struct ry_words){ "" };
	return ry_say(
		"the buffers would take %.1f GiB of this host's %.1f GiB of memory; lower --depth, --comms or the largest size",
		needed / GIBIBYTE, present / GIBIBYTE);
}
