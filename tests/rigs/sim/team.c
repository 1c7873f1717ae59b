/* Scripts a team's operations, makes NCCL's calls for them, and plays the ranks' kernels. */
#include "rigs/sim/team.h"

#include "base/numbers.h"
#include "proto/handle.h"
#include "rigs/sim/gpu.h"
#include "rma/rma.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MOST_RANKS 4
#define WORDS 3	      /* in each window of signals */
#define FIELD_BITS 16 /* of a word, for each origin */
#define REUSED 0xee
#define LATEST_WRITE (310 * RY_MS)

enum window {
	GPU_DATA,
	HOST_DATA,
	GPU_SIGNALS,
	HOST_SIGNALS,
	WINDOWS
};

/* Bytes that belong to one operation alone. */
struct range {
	struct rank *rank;
	enum window window;
	size_t offset;
	bool on_loan;
};

struct operation {
	struct range from, to;
	size_t size;
	bool is_get, is_posted, has_arrived;
	struct word *word; /* its signal, or NULL */
	uint64_t step,
		total; /* of its origin's field there; the total counts from the last reset */
	struct ry_rma_op *request;
};

struct word {
	enum window window;
	size_t offset;
	uint64_t sent, seen;
};

static struct rank {
	struct sim_host *host;
	struct ry_rma_group *group;
	char handle[RY_HANDLE_BYTES];
	struct ry_memory memory[WINDOWS];
	struct ry_window *windows[WINDOWS];
	unsigned opened, posted, unfinished;
	struct word words[2 * WORDS];
	bool owns_signals, is_closed;
	uint64_t asleep_until;
	int error;
} ranks[MOST_RANKS];

static struct operation *operations;
static unsigned operation_count;
static uint64_t moved_at;

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are being declared. */
#define EACH_RANK(each) for (struct rank *each = ranks; each < ranks + sim_host_count; each++)
#define EACH_OPERATION(op) \
	for (struct operation *op = operations; op < operations + operation_count; op++)
/* NOLINTEND(bugprone-macro-parentheses) */

static struct rank *origin_of(const struct operation *op)
{
	return op->is_get ? op->to.rank : op->from.rank;
}

static struct rank *target_of(const struct operation *op)
{
	return op->is_get ? op->from.rank : op->to.rank;
}

static unsigned char *bytes_of(const struct range *range)
{
	return (unsigned char *)sim_behind(range->rank->memory[range->window].start) +
	       range->offset;
}

static unsigned char byte_for(const struct operation *op, size_t i)
{
	return (unsigned char)(((op - operations) * 37 + i + i / 199) % 199 + 1);
}

static void check_access(const void *start, size_t length, bool receiving)
{
	EACH_OPERATION(op)
	{
		const struct range *range = receiving ? &op->to : &op->from;
		size_t offset = (uintptr_t)start - (uintptr_t)bytes_of(range);
		if (offset >= op->size)
			continue;
		if (!range->on_loan || range->rank->is_closed)
			sim_fail("operation %td touches host%u's memory after it has ended",
				 op - operations, range->rank->host->index);
		SIM_REQUIRE(offset + length <= op->size);
	}
}

static void take_data(struct operation *op, const char *announcement)
{
	unsigned char *bytes = bytes_of(&op->to);
	for (size_t i = 0; i < op->size; i++)
		if (bytes[i] != byte_for(op, i))
			sim_fail("host%u sees %s before byte %zu of operation %td",
				 op->to.rank->host->index, announcement, i, op - operations);
	memset(bytes, REUSED, op->size);
	op->to.on_loan = false;
	op->has_arrived = true;
	sim_totals.messages++;
}

static uint64_t field_of(uint64_t value, const struct rank *origin)
{
	return value >> (origin - ranks) * FIELD_BITS & ry_low_bits(FIELD_BITS);
}

/* A field must stand at the total of one of the signals that were sent and not yet seen. */
static void see_field(const struct word *word, const struct rank *origin, uint64_t field)
{
	struct operation *last = NULL;
	EACH_OPERATION(op)
	if (op->word == word && origin_of(op) == origin && op->is_posted && op->step &&
	    op->total == field)
		last = op;
	if (!last)
		sim_fail("a signal from host%u stands at %" PRIu64
			 ", which is no true value: %" PRIu64 " was seen and %" PRIu64 " sent",
			 origin->host->index, field, field_of(word->seen, origin),
			 field_of(word->sent, origin));
	for (struct operation *op = operations; op <= last; op++) {
		if (op->is_get || op->from.rank != origin || op->to.rank != last->to.rank)
			continue;
		if (!op->has_arrived)
			take_data(op, "a signal");
		if (op->word == word)
			op->step = 0;
	}
}

static uint64_t *value_of(const struct rank *rank, const struct word *word)
{
	return (uint64_t *)(void *)(sim_behind(rank->memory[word->window].start) + word->offset);
}

static void look_at_signals(void)
{
	EACH_RANK(rank)
	{
		for (struct word *word = rank->words; word < rank->words + 2 * WORDS; word++) {
			uint64_t value = *value_of(rank, word);
			if (value == word->seen)
				continue;
			SIM_REQUIRE(!rank->is_closed);
			EACH_RANK(origin)
			if (field_of(value, origin) != field_of(word->seen, origin))
				see_field(word, origin, field_of(value, origin));
			word->seen = value;
			moved_at = sim.now;
			bool may_reset = word->window == HOST_SIGNALS || !rank->owns_signals;
			if (value == word->sent && may_reset && sim_chance(500))
				*value_of(rank, word) = word->seen = word->sent = 0;
		}
	}
}

/* A byte after each shows an overrun. */
static struct range reserve(struct rank *rank, size_t size)
{
	enum window window = sim_chance(750) ? GPU_DATA : HOST_DATA;
	struct range range = { rank, window, rank->memory[window].length, false };
	rank->memory[window].length += size + 1;
	return range;
}

static void script(unsigned count, size_t largest)
{
	operations = sim_new(count * sizeof(*operations));
	operation_count = count;
	unsigned signals = sim_between(100, 1000), gets = sim_below(300);
	unsigned span = sim_chance(300) ? 1 : sim_host_count;
	EACH_OPERATION(op)
	{
		struct rank *origin = &ranks[sim_below(span)];
		struct rank *target = &ranks[sim_host_count - 1 - sim_below(span)];
		op->is_get = sim_chance(gets);
		op->size = sim_below(sim_chance(400) ? 12 : largest + 1);
		op->from = reserve(op->is_get ? target : origin, op->size);
		op->to = reserve(op->is_get ? origin : target, op->size);
		if (!op->is_get && sim_chance(signals))
			op->word = &target->words[sim_below(sim_chance(700) ? WORDS : 2 * WORDS)];
		origin->unfinished++;
	}
	/* Nothing but a signal tells that a put has arrived, so each pair's last put has one. */
	bool has_signal[MOST_RANKS][MOST_RANKS] = { 0 };
	for (struct operation *op = operations + count; op-- > operations;) {
		bool *signalled = &has_signal[op->from.rank - ranks][op->to.rank - ranks];
		if (!op->is_get && !*signalled && !op->word)
			op->word = op->to.rank->words;
		*signalled |= !op->is_get;
	}
}

static void allocate(struct rank *rank, bool has_gpu)
{
	for (int i = 0; i < 2 * WORDS; i++)
		rank->words[i] = (struct word){ .window = i < WORDS ? GPU_SIGNALS : HOST_SIGNALS,
						.offset = i % WORDS * sizeof(uint64_t) };
	for (enum window window = 0; window < WINDOWS; window++) {
		struct ry_memory *memory = &rank->memory[window];
		memory->length += window >= GPU_SIGNALS ? WORDS * sizeof(uint64_t) : 1;
		uintptr_t start = (uintptr_t)sim_new(memory->length);
		bool on_gpu = has_gpu && (window == GPU_DATA || window == GPU_SIGNALS);
		memory->kind = on_gpu ? RY_MEMORY_GPU : RY_MEMORY_HOST;
		memory->start = (void *)(on_gpu ? start | SIM_GPU_BIT : start);
	}
}

void sim_team_start(unsigned count, size_t largest)
{
	SIM_REQUIRE(sim_host_count <= MOST_RANKS);
	struct ry_rma_config config = { .way = sim_chance(500) ? RY_RMA_STAGED : RY_RMA_DIRECT };
	config.piece_bytes = 256 << sim_below(7);
	void *handles[MOST_RANKS];
	EACH_RANK(rank)
	*rank = (struct rank){ sim_hosts[rank - ranks], .owns_signals = sim_chance(500) };
	script(count, ry_min(largest, 20 * (size_t)config.piece_bytes));
	sim_net.check_access = check_access;
	sim_gpu = (struct sim_gpu_hooks){ check_access, look_at_signals };
	moved_at = sim.now;
	EACH_RANK(rank)
	{
		allocate(rank, config.way == RY_RMA_STAGED || sim_traits.self_read);
		sim_caller = rank->host;
		config.engine = rank->host->engine;
		config.parcels = sim_between(1, sim_chance(500) ? 3 : 20);
		handles[rank - ranks] = rank->handle;
		SIM_REQUIRE(!ry_rma_open(&config, rank->handle, &rank->group));
	}
	EACH_RANK(rank)
	SIM_REQUIRE(!ry_rma_join(rank->group, handles, sim_host_count, rank - ranks));
	EACH_OPERATION(op)
	for (size_t i = 0; i < op->size; i++)
		bytes_of(&op->from)[i] = byte_for(op, i);
}

static struct ry_place place_in(const struct rank *rank, enum window window, size_t offset)
{
	return (struct ry_place){ rank->windows[window], offset };
}

static int post(struct rank *rank, struct operation *op)
{
	const struct range *local = op->is_get ? &op->to : &op->from;
	const struct range *remote = op->is_get ? &op->from : &op->to;
	struct ry_rma_request request = { .rank = target_of(op) - ranks,
					  .is_get = op->is_get,
					  .local = place_in(rank, local->window, local->offset),
					  .remote = place_in(rank, remote->window, remote->offset),
					  .size = op->size };
	if (op->word) {
		op->step = sim_between(1, 3);
		request.signal = place_in(rank, op->word->window, op->word->offset);
		request.addend = op->step << (rank - ranks) * FIELD_BITS;
		op->word->sent += request.addend;
		op->total = field_of(op->word->sent, rank);
	}
	op->is_posted = op->from.on_loan = op->to.on_loan = true;
	SIM_TRACE("host%u posts operation %td: a %s of %zu bytes with host%u", rank->host->index,
		  op - operations, op->is_get ? "get" : "put", op->size, request.rank);
	return ry_rma_post(rank->group, &request, &op->request);
}

static int test(struct rank *rank, struct operation *op)
{
	int done, error = ry_rma_test(rank->group, op->request, &done);
	look_at_signals();
	if (!done)
		return error;
	op->request = NULL;
	op->from.on_loan = false;
	if (op->is_get)
		take_data(op, "the end of a get");
	memset(bytes_of(&op->from), REUSED, op->size);
	rank->unfinished--;
	moved_at = sim.now;
	return error;
}

static int make_calls(struct rank *rank)
{
	int error = ry_rma_progress(rank->group);
	look_at_signals();
	if (error || !ry_rma_has_joined(rank->group))
		return error;
	for (; rank->opened < WINDOWS && !error && sim_chance(700); rank->opened++)
		error = ry_window_open(rank->group, &rank->memory[rank->opened],
				       rank->opened == GPU_SIGNALS && rank->owns_signals,
				       &rank->windows[rank->opened]);
	uint64_t burst = sim_below(sim_chance(900) ? 4 : 400);
	for (; rank->opened == WINDOWS && rank->posted < operation_count && burst && !error;
	     rank->posted++) {
		if (origin_of(&operations[rank->posted]) != rank)
			continue;
		error = post(rank, &operations[rank->posted]);
		burst--;
	}
	EACH_OPERATION(op)
	if (op->request && origin_of(op) == rank && !error && sim_chance(700))
		error = test(rank, op);
	return error;
}

static void close_group(struct rank *rank)
{
	sim_caller = rank->host;
	if (!rank->is_closed)
		ry_rma_close(rank->group);
	rank->is_closed = true;
}

/* A group that has failed must leave its windows alone, even before it is closed. */
static void fail(struct rank *rank, int error)
{
	rank->error = error;
	if (!ry_rma_error(rank->group)) /* Only a window has failed to open. */
		close_group(rank);
	EACH_OPERATION(op)
	{
		op->from.on_loan &= op->from.rank != rank;
		op->to.on_loan &= op->to.rank != rank;
	}
	if (sim_chance(500))
		close_group(rank);
}

static void step(void)
{
	sim_pass(sim_below(ry_min(RY_MS + sim.now - moved_at, 8 * RY_MS)));
	EACH_RANK(rank)
	{
		if (rank->error || rank->is_closed || sim.now < rank->asleep_until)
			continue;
		if (sim_chance(10))
			rank->asleep_until = sim.now + sim_below(100 * RY_MS);
		sim_caller = rank->host;
		int error = make_calls(rank);
		if (error)
			fail(rank, error);
	}
}

void sim_team_run_for(uint64_t time)
{
	for (uint64_t end = sim.now + time; sim.now < end;)
		step();
}

static bool has_operations(const struct rank *rank)
{
	return rank->unfinished;
}

static bool is_waiting(const struct rank *rank)
{
	bool waits = rank->unfinished || rank->opened < WINDOWS;
	EACH_OPERATION(op)
	waits |= op->word && op->to.rank == rank && (op->step || !op->is_posted);
	return waits;
}

/* Without `goes_on`, a rank goes on until it fails. */
static void run(uint64_t limit, bool (*goes_on)(const struct rank *rank))
{
	uint64_t began = sim.now;
	for (bool busy = true; busy;) {
		step();
		busy = false;
		EACH_RANK(rank)
		{
			if (rank->error || rank->is_closed || (goes_on && !goes_on(rank)))
				continue;
			busy = true;
			if (sim.now - began > limit)
				sim_fail("host%u still waits, with %u operations unfinished",
					 rank->host->index, rank->unfinished);
		}
	}
}

void sim_team_run(void)
{
	run(200 * RY_SECOND, is_waiting);
}

const struct sim_host *sim_team_run_until_last_get(void)
{
	const struct operation *get = NULL;
	for (unsigned i = 0; i < operation_count; i++)
		get = operations[i].is_get ? &operations[i] : get;
	while (get && !get->is_posted && !origin_of(get)->error)
		step();
	return get ? target_of(get)->host : NULL;
}

void sim_team_run_until_done(void)
{
	run(200 * RY_SECOND, has_operations);
}

void sim_team_run_until_failed(uint64_t limit)
{
	run(limit, NULL);
}

bool sim_team_has_joined(void)
{
	EACH_RANK(rank)
	if (!rank->opened && !rank->error)
		return false;
	return true;
}

int sim_team_error(const struct sim_host *host)
{
	return ranks[host->index].error;
}

void sim_team_finish(const struct sim_host *host)
{
	struct rank *rank = &ranks[host->index];
	for (uint64_t began = sim.now; !rank->error && !ry_rma_is_idle(rank->group); step())
		SIM_REQUIRE(sim.now - began < 200 * RY_SECOND);
	SIM_TRACE("host%u finishes", host->index);
	close_group(rank);
}

void sim_team_kill(struct sim_host *host)
{
	host->state = SIM_KILLED;
	ranks[host->index].error = -EREMOTEIO;
	close_group(&ranks[host->index]);
	sim_kill_engine(host);
	sim_totals.kills++;
}

static void require_intact(void)
{
	EACH_RANK(rank)
	{
		if (rank->error)
			sim_fail("host%u fails: %s", rank->host->index, rank->host->last_warning);
		for (int i = 0; i < 2 * WORDS; i++)
			SIM_REQUIRE(*value_of(rank, &rank->words[i]) == rank->words[i].sent);
	}
	EACH_OPERATION(op)
	{
		const unsigned char *bytes = bytes_of(&op->to);
		SIM_REQUIRE(op->has_arrived && !bytes[op->size]);
		for (size_t i = 0; i < op->size; i++)
			SIM_REQUIRE(bytes[i] == REUSED);
	}
}

void sim_team_end(bool intact)
{
	if (intact) {
		sim_team_run_for(sim_below(LATEST_WRITE));
		require_intact();
	}
	EACH_RANK(rank)
	close_group(rank);
	sim_pass(LATEST_WRITE);
	look_at_signals();
	EACH_RANK(rank)
	for (enum window window = 0; window < WINDOWS; window++)
		free(sim_behind(rank->memory[window].start));
	free(operations);
	operations = NULL;
	operation_count = 0;
}
