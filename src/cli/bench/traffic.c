/* A side's traffic, driven as NCCL's proxy thread drives it: in each turn a comm gets one post,
 * repeated later if declined, and one test of its oldest request. */
#include <inttypes.h>
#include <sched.h>

#include "base/numbers.h"
#include "cli/bench/payload.h"
#include "cli/bench/side.h"

#define TAG 0
#define SIGNAL_BYTES 8
#define BACK_COMM RY_BENCH_MAX_COMMS
/* Long enough for a round trip, so that only a side which waits for a CPU gives up its own. */
#define IDLE_TURNS_BEFORE_YIELD 200
/* The clock is read after this much work, counting a message as one more than its KiB. */
#define WORK_BETWEEN_WATCHES 4096
#define STALL_BEFORE_ABORT (100 * RY_MS)

/* The messages of one pass on one comm. */
struct flow {
	struct ry_bench_comm comm;
	size_t number;
	bool sends;
	size_t bytes, depth;
	uint64_t count, posted, done;
	bool next_is_prepared, has_failed;
	void *requests[RY_BENCH_MAX_DEPTH];
};

struct pass_state {
	struct ry_side *side;
	struct ry_pass pass;
	uint64_t work, work_at_last_turn, work_at_last_watch;
	uint64_t idle_turns, last_progress;
	uint64_t start, last_report, unreported_bytes;
};

static struct flow make_flow(const struct pass_state *run, size_t number, size_t depth)
{
	const struct ry_side *side = run->side;
	bool is_back = number == BACK_COMM;
	struct flow flow = {
		.comm = is_back ? side->back : side->forward[number],
		.number = number,
		.sends = side->setup.is_sender != is_back,
		.bytes = run->pass.bytes,
		.depth = ry_min(depth, side->workload.depth),
		.count = run->pass.count,
	};
	/* A plain TCP program answers on the socket that asked, which saves it bare ACKs. */
	if (is_back && !side->setup.plugin)
		flow.comm.handle = side->forward[0].handle;
	return flow;
}

static size_t slot_of(const struct flow *flow, uint64_t message)
{
	return message % flow->depth * ry_slot_bytes(flow->bytes);
}

/* Copying to and from a GPU would set the pace of a timed pass. */
static bool is_checked(const struct pass_state *run, const struct flow *flow)
{
	return !flow->comm.on_gpu || run->pass.checks_every_byte;
}

/* Once the other side has aborted, errors are right. */
static void check_call(const struct pass_state *run, ry_nccl_result result, const char *call)
{
	if (!run->side->is_aborting)
		ry_side_check(run->side, result, call);
}

static struct ry_payload payload_of(const struct pass_state *run, const struct flow *flow,
				    uint64_t message)
{
	return (struct ry_payload){ ry_payload_key(run->pass.seed, flow->number, message),
				    flow->bytes, run->pass.checks_every_byte };
}

static void post_next(struct pass_state *run, struct flow *flow)
{
	const struct ry_net_plugin *plugin = &run->side->plugin;
	size_t slot = slot_of(flow, flow->posted);
	void *data = (flow->comm.on_gpu ?: flow->comm.buffer) + slot, *request = NULL;
	if (!flow->next_is_prepared && is_checked(run, flow)) {
		struct ry_payload payload = payload_of(run, flow, flow->posted);
		ry_payload_write(&payload, flow->comm.buffer + slot, !flow->sends);
		if (flow->comm.on_gpu)
			ry_side_copy_to_gpu(run->side, &flow->comm, slot, flow->bytes);
	}
	size_t bytes = flow->bytes;
	int tag = TAG;
	ry_nccl_result result = flow->sends
					? ry_net_isend(plugin, flow->comm.handle, data, bytes, tag,
						       flow->comm.region, &request)
					: ry_net_irecv(plugin, flow->comm.handle, 1, &data, &bytes,
						       &tag, &flow->comm.region, &request);
	check_call(run, result, flow->sends ? "isend" : "irecv");
	flow->next_is_prepared = !request;
	if (request) {
		flow->requests[flow->posted++ % flow->depth] = request;
		run->work += 1 + flow->bytes / 1024;
	}
}

static void check_arrival(const struct pass_state *run, const struct flow *flow, int size)
{
	struct ry_payload payload = payload_of(run, flow, flow->done);
	size_t slot = slot_of(flow, flow->done);
	const uint8_t *data = flow->comm.buffer + slot;
	size_t comm = flow->number == BACK_COMM ? 0 : flow->number;
	if ((size_t)size != flow->bytes)
		ry_side_fail(run->side,
			     "wrong size: message %" PRIu64
			     " on comm %zu arrived as %d bytes, not %zu",
			     flow->done, comm, size, flow->bytes);
	if (!is_checked(run, flow))
		return;
	if (flow->comm.on_gpu)
		ry_side_copy_from_gpu(run->side, &flow->comm, slot, flow->bytes);
	size_t offset = ry_payload_find_wrong(&payload, data);
	if (offset < flow->bytes)
		ry_side_fail(run->side,
			     "wrong data: byte %zu of %zu in message %" PRIu64
			     " on comm %zu is 0x%02x, not 0x%02x",
			     offset, flow->bytes, flow->done, comm, data[offset],
			     ry_payload_byte(&payload, offset));
}

static void test_oldest(struct pass_state *run, struct flow *flow)
{
	int done = 0, size = -1;
	void *request = flow->requests[flow->done % flow->depth];
	ry_nccl_result result = run->side->plugin.table.test(request, &done, &size);
	check_call(run, result, flow->sends ? "test of a send" : "test of a receive");
	flow->has_failed = result != RY_NCCL_SUCCESS;
	if (!done || flow->has_failed)
		return;
	if (!flow->sends)
		check_arrival(run, flow, size);
	flow->done++;
	run->unreported_bytes += flow->bytes;
	run->work += 1 + flow->bytes / 1024;
}

/* `allowed` is how many messages may have been posted so far. */
static void take_turn(struct pass_state *run, struct flow *flow, uint64_t allowed)
{
	if (flow->posted < allowed && flow->posted < flow->count &&
	    flow->posted - flow->done < flow->depth)
		post_next(run, flow);
	if (flow->done < flow->posted)
		test_oldest(run, flow);
}

static void end_turn(struct pass_state *run)
{
	run->idle_turns = run->work == run->work_at_last_turn ? run->idle_turns + 1 : 0;
	run->work_at_last_turn = run->work;
	if (run->idle_turns > IDLE_TURNS_BEFORE_YIELD)
		sched_yield();
	else if (run->work - run->work_at_last_watch < WORK_BETWEEN_WATCHES)
		return;
	if (run->work != run->work_at_last_watch || !run->last_progress)
		run->last_progress = ry_now();
	run->work_at_last_watch = run->work;
	ry_side_keepalive(run->side, run->last_progress, "a message");
}

static void ping_pong(struct pass_state *run)
{
	bool starts = run->side->setup.is_sender;
	struct flow out = make_flow(run, starts ? 0 : BACK_COMM, RY_PING_PONG_DEPTH);
	struct flow in = make_flow(run, starts ? BACK_COMM : 0, RY_PING_PONG_DEPTH);
	while (out.done < out.count || in.done < in.count) {
		take_turn(run, &out, in.done + starts);
		take_turn(run, &in, in.done + 1);
		end_turn(run);
	}
}

static void report_progress(struct pass_state *run)
{
	uint64_t now = ry_now();
	if (now - run->last_report < run->pass.progress_interval)
		return;
	struct ry_frame frame = {
		.kind = RY_FRAME_PROGRESS,
		.progress = { now - run->start, now - run->last_report, run->unreported_bytes },
	};
	run->last_report = now;
	run->unreported_bytes = 0;
	ry_side_tell(run->side, &frame);
}

static void drain(struct pass_state *run, struct flow *flows, size_t count)
{
	bool reports = run->pass.progress_interval && !run->side->setup.is_sender;
	for (bool finished = false; !finished;) {
		finished = true;
		for (size_t i = 0; i < count; i++) {
			take_turn(run, &flows[i], UINT64_MAX);
			finished &= flows[i].done == flows[i].count;
		}
		end_turn(run);
		if (reports)
			report_progress(run);
	}
}

/* Ends with a receipt, because a send may be done long before its data has arrived. */
static void stream(struct pass_state *run)
{
	bool goes_back = run->pass.traffic == RY_STREAM_BACK;
	size_t comms = goes_back ? 1 : run->side->workload.comms;
	static struct flow flows[RY_BENCH_MAX_COMMS];
	for (size_t i = 0; i < comms; i++)
		flows[i] = make_flow(run, goes_back ? BACK_COMM : i, RY_BENCH_MAX_DEPTH);
	drain(run, flows, comms);

	struct flow receipt = make_flow(run, goes_back ? 0 : BACK_COMM, 1);
	receipt.bytes = SIGNAL_BYTES;
	receipt.count = 1;
	drain(run, &receipt, 1);
}

/* The receiver stops after `count` messages, and the sender once it notices. */
static void stream_until_abort(struct pass_state *run)
{
	struct flow flow = make_flow(run, 0, RY_BENCH_MAX_DEPTH);
	flow.count = RY_PASS_MAX_COUNT;
	run->side->is_aborting = true;
	run->last_progress = ry_now();
	while ((flow.sends || flow.done < run->pass.count) && !flow.has_failed &&
	       ry_now() - run->last_progress < STALL_BEFORE_ABORT) {
		take_turn(run, &flow, UINT64_MAX);
		end_turn(run);
	}
}

void ry_side_run(struct ry_side *side, struct ry_pass *pass)
{
	if (!side->back.buffer || pass->bytes > side->workload.largest_message ||
	    (pass->traffic == RY_STREAM_BACK && !side->workload.streams_back))
		ry_side_fail(side, "told to move messages for which there are no buffers");

	/* The clocks start once both sides are awake. */
	struct ry_pass greeting = { RY_PING_PONG, SIGNAL_BYTES, 1, ~pass->seed,
				    .checks_every_byte = true };
	ping_pong(&(struct pass_state){ side, .pass = greeting });

	uint64_t cpu_time = ry_cpu_time(CLOCK_PROCESS_CPUTIME_ID), start = ry_now();
	struct pass_state run = { side, *pass, .start = start, .last_report = start };
	if (pass->traffic == RY_ABORT)
		stream_until_abort(&run);
	else
		(pass->traffic == RY_PING_PONG ? ping_pong : stream)(&run);
	pass->elapsed = ry_now() - start;
	pass->cpu_time = ry_cpu_time(CLOCK_PROCESS_CPUTIME_ID) - cpu_time;
}
