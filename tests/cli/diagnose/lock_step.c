/* One rank of a trial. It posts as NCCL's proxy does, but naps where that would spin. */
#include "cli/diagnose/trial.h"
#include "rigs/plugin/link.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define RING_WINDOW 4 /* receives beyond those that have been passed on */
#define CYCLE_TAG 7
#define LONGEST_NAP 0.1

static struct ry_trial *trial;
static struct ry_trial_rank *self, *siblings;
static int rank, operation_count;
static struct ry_operation operations[RY_MOST_OPERATIONS];
static struct ry_end out[RY_MOST_RANKS], in[RY_MOST_RANKS];

struct step {
	long number;
	void *requests[RY_MOST_OPERATIONS];
	uint64_t posted, done;
};

/* A job's watchdog does this when it gives up. */
static _Noreturn void abort_job(void)
{
	for (int peer = 0; peer < RY_MOST_RANKS; peer++) {
		if (out[peer].comm)
			ry_end_close(&out[peer]);
		if (in[peer].comm)
			ry_end_close(&in[peer]);
	}
	exit(EXIT_SUCCESS);
}

/* The longer nothing has moved, the longer the nap. */
static void rest(double since)
{
	double nap = (ry_seconds() - since) / 16;
	ry_nap(nap < trial->nap ? trial->nap : nap < LONGEST_NAP ? nap : LONGEST_NAP);
	if (trial->abort_now)
		abort_job();
}

static _Noreturn void stand_still(void)
{
	for (;;)
		rest(0);
}

static _Noreturn void fail(void)
{
	if (trial->lingers)
		stand_still();
	abort_job();
}

static void begin_mischief(void)
{
	double never = 0;
	atomic_compare_exchange_strong(&trial->began_at, &never, ry_seconds());
}

/* The next or the previous member of the cycle, or -1 for a rank outside it. */
static int along_cycle(int direction)
{
	for (int i = 0; i < trial->cycle_length; i++)
		if (trial->cycle[i] == rank)
			return trial->cycle[(i + trial->cycle_length + direction) %
					    trial->cycle_length];
	return -1;
}

static bool talks(int peer, bool sends)
{
	for (int i = 0; i < operation_count; i++)
		if (operations[i].peer == peer && operations[i].sends == sends)
			return true;
	return peer == along_cycle(1) || peer == along_cycle(-1);
}

static bool try_to_join(void *context, int device, int peer, void **listener, bool connects)
{
	size_t room = ry_room_for(1, trial->size);
	void *comm;
	if (*listener && (comm = ry_try_accept(*listener))) {
		RY_OK(ry_plugin.table.close_listen(*listener));
		*listener = NULL;
		in[peer] = ry_end_of(comm, false, room);
	}
	if (!talks(peer, true) || out[peer].comm)
		return !*listener;
	if (connects && trial->ranks[peer].listening &&
	    (comm = ry_try_connect(context, device, trial->ranks[peer].handles[rank])))
		out[peer] = ry_end_of(comm, true, room);
	return false;
}

static void join(void)
{
	char error[RY_NET_ERROR_BYTES];
	void *listeners[RY_MOST_RANKS] = { 0 };
	bool connects = rank != trial->victim || trial->mischief != RY_MISCHIEF_NEVER_CONNECTS;
	RY_EXPECT(!ry_net_load(&ry_plugin, trial->library, RY_NET_ABI_NEWEST, error), "%s", error);
	void *context = ry_communicator_open();
	int device = ry_fuse_first(trial->rails), ranks = trial->hosts * trial->per_host;
	for (int peer = 0; peer < ranks; peer++)
		if (talks(peer, false))
			listeners[peer] = ry_listener_open(context, device, self->handles[peer]);
	self->listening = true;
	double since = ry_seconds();
	for (int left = 1; left; rest(since)) {
		left = 0;
		for (int peer = 0; peer < ranks; peer++)
			left += !try_to_join(context, device, peer, &listeners[peer], connects);
	}
	self->connected = true;
}

/* NULL if it is declined. All messages share one buffer, since nobody reads them. */
static void *post(int peer, bool sends, int tag, size_t size)
{
	struct ry_end *end = sends ? &out[peer] : &in[peer];
	void *data = end->memory, *request = NULL;
	if (sends ? ry_net_isend(&ry_plugin, end->comm, data, size, tag, end->region, &request)
		  : ry_net_irecv(&ry_plugin, end->comm, 1, &data, &size, &tag, &end->region,
				 &request))
		fail();
	return request;
}

static size_t size_of(const struct ry_operation *operation, long step)
{
	bool is_short = trial->mischief == RY_MISCHIEF_SHORT_RECEIVE && rank == trial->victim &&
			trial->fault_step && step >= trial->fault_step && !operation->sends &&
			operation->peer == trial->other;
	return trial->size >> is_short;
}

static bool has_ended(void *request)
{
	ry_nccl_result result;
	int size;
	bool ended = ry_has_ended(request, &size, &result);
	if (result)
		fail();
	return ended;
}

static bool host_has(const struct step *step, uint64_t receives)
{
	for (int i = 0; receives && i < trial->per_host; i++)
		if (siblings[i].ended < step->number &&
		    (siblings[i].begun < step->number || ~siblings[i].received & receives))
			return false;
	return true;
}

static bool may_post(const struct step *step, int index, bool computed)
{
	const struct ry_operation *operation = &operations[index];
	for (int i = 0; i < index; i++)
		if (!(step->posted >> i & 1) && operations[i].peer == operation->peer &&
		    operations[i].sends == operation->sends && operations[i].tag == operation->tag)
			return false;
	if (operation->sends)
		return computed && host_has(step, operation->needs);
	return trial->pattern != RY_PATTERN_RING || index < 2 * RING_WINDOW ||
	       step->posted >> (index - 2 * RING_WINDOW + 1) & 1;
}

/* Returns whether anything moved. */
static bool advance(struct step *step, bool computed)
{
	uint64_t before = step->posted + step->done;
	bool polled[2][RY_MOST_RANKS] = { 0 };
	for (int i = 0; i < operation_count; i++) {
		const struct ry_operation *operation = &operations[i];
		bool *unfinished = &polled[operation->sends][operation->peer];
		if (!step->requests[i] || (*unfinished && trial->pattern == RY_PATTERN_RING))
			continue;
		if ((*unfinished = !has_ended(step->requests[i])))
			continue;
		step->requests[i] = NULL;
		step->done |= UINT64_C(1) << i;
	}
	self->received = step->done;
	for (int i = 0; i < operation_count; i++) {
		const struct ry_operation *operation = &operations[i];
		if (!(step->posted >> i & 1) && may_post(step, i, computed) &&
		    (step->requests[i] = post(operation->peer, operation->sends, operation->tag,
					      size_of(operation, step->number))))
			step->posted |= UINT64_C(1) << i;
	}
	return step->posted + step->done != before;
}

static void wait_in_cycle(void)
{
	void *request = post(along_cycle(1), trial->cycle_sends, CYCLE_TAG, trial->size);
	begin_mischief();
	for (double since = ry_seconds(); !has_ended(request);)
		rest(since);
	RY_FAIL("the cycle has ended");
}

/* How long the victim is held up in this step. */
static double mischief_in(long step)
{
	if (!trial->fault_step || step < trial->fault_step)
		return 0;
	if (along_cycle(1) >= 0)
		wait_in_cycle();
	if (rank != trial->victim || !trial->mischief)
		return 0;
	begin_mischief();
	if (trial->mischief == RY_MISCHIEF_STOP)
		return 1e6;
	return trial->mischief == RY_MISCHIEF_LATE ? trial->delay : 0;
}

static void run_step(long number)
{
	struct step step = { .number = number };
	double since = ry_seconds(), delay = mischief_in(number);
	double computed_at = since + trial->compute + trial->jitter * drand48() + delay;
	double posts_at = !trial->ahead ? computed_at : trial->on_gpu ? since : since + delay;
	self->received = 0;
	while (step.done != UINT64_MAX >> (64 - operation_count)) {
		double now = ry_seconds();
		if (now >= computed_at)
			self->begun = number;
		if (now >= posts_at && advance(&step, now >= computed_at))
			since = now;
		else
			rest(since);
	}
	self->ended = number;
	for (int i = 0; i < trial->per_host; i++)
		while (siblings[i].ended < number)
			rest(since);
}

void ry_trial_rank_run(int line, int number)
{
	char text[16];
	(void)line;
	trial = ry_trial;
	rank = number;
	self = &trial->ranks[rank];
	siblings = self - rank % trial->per_host;
	srand48(getpid());
	if (rank == trial->victim && trial->mischief == RY_MISCHIEF_NEVER_STARTS)
		stand_still();
	ry_network_enter(rank / trial->per_host);
	(void)snprintf(text, sizeof(text), "%d", rank);
	ry_set("RANK", text);
	(void)snprintf(text, sizeof(text), "%d", trial->hosts * trial->per_host);
	ry_set("WORLD_SIZE", text);
	ry_set("TORCHELASTIC_RUN_ID", trial->job);
	operation_count = ry_plan_step(rank, operations);
	join();
	for (long step = 1;; step++)
		run_step(step);
}
