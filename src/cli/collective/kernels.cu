/* The one-sided patterns, and the same exchanges by ncclSend and ncclRecv. Its text follows that of
 * kernels.h. Each rank has its own copy of NCCL, so that is called through pointers. */
#define NCCL_GIN_GDAKI_ENABLE 0 /* Plugins are reached through NCCL's proxy. */
#include <dlfcn.h>
#include <nccl.h>
#include <nccl_device.h>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

namespace
{
constexpr int BLOCKS = 16, THREADS = 512, CONTEXTS = 4, MOST_RANKS = 32;
constexpr unsigned COPIES = RY_TOKENS * RY_CHOICES;
constexpr size_t TOKEN_BYTES = RY_TOKEN_ELEMENTS * sizeof(uint32_t);
constexpr size_t VECTORS = TOKEN_BYTES / sizeof(uint4);
enum Signal : unsigned { ROUND_TRIP, DISPATCHED, RETURNED, SIGNALS };

struct Buffer {
	uint32_t *data;
	ncclWindow_t window;
};

/* Rows of tokens go from a buffer here to one on some rank. */
struct Move {
	unsigned rank, from, to, rows;
};

struct Moves {
	Move *list; /* on the GPU */
	unsigned count;
};

struct Routes {
	Moves dispatch, combine;
	unsigned *rows; /* on the GPU: the row in `returns` of each token's each choice */
};

struct State {
	ry_kernel_setup setup;
	ncclComm_t comm;
	cudaStream_t stream;
	ncclDevComm device;
	Buffer input, output;
	Buffer inbox;	/* what this rank's experts get, by source and then by expert */
	Buffer returns; /* its tokens' copies */
	Buffer packed;	/* the same, by expert, before they leave */
	Routes by_token, by_rank;
	unsigned sent[MOST_RANKS + 1], received[MOST_RANKS + 1]; /* each peer's first row */
	uint64_t round_trips, exchanges;
	char failure[300];
};

const char *fail(State *state, const char *call, const char *why)
{
	snprintf(state->failure, sizeof(state->failure), "%s failed: %s", call, why);
	return state->failure;
}

#define FIND(name) reinterpret_cast<decltype(&name)>(dlsym(state->setup.nccl_library, #name))
#define NCCL(name, ...) \
	do { \
		static thread_local decltype(&name) call = FIND(name); \
		if (!call) \
			return fail(state, #name, "this NCCL lacks it"); \
		if (ncclResult_t result = call(__VA_ARGS__)) \
			return fail(state, #name, FIND(ncclGetErrorString)(result)); \
	} while (0)
#define CUDA(name, ...) \
	do { \
		if (cudaError_t result = name(__VA_ARGS__)) \
			return fail(state, #name, cudaGetErrorString(result)); \
	} while (0)
#define TRY(call) \
	do { \
		if (const char *failure = call) \
			return failure; \
	} while (0)

/* The host checks all data later, but only the kernel can see that a signal came before it. */
__device__ void spoil_if_early(uint32_t *data, size_t count)
{
	constexpr size_t STEP = 1024;
	volatile uint32_t *seen = data;
	bool early = seen[count - 1] == RY_POISON;
	for (size_t i = threadIdx.x * STEP; i < count; i += blockDim.x * STEP)
		early |= seen[i] == RY_POISON;
	if (!__syncthreads_or(early) || threadIdx.x)
		return;
	__nanosleep(1000000);
	seen[0] = RY_POISON;
}

__global__ void round_trips(ncclDevComm comm, Buffer input, Buffer output, ry_kernel_batch batch,
			    uint64_t before)
{
	ncclGin gin{ comm, 0 };
	bool begins = comm.rank % 2 == 0;
	size_t bytes = batch.count * sizeof(uint32_t);
	for (unsigned i = 0; i < batch.iterations; i++) {
		size_t slot = i * batch.slot * sizeof(uint32_t);
		if (begins && !threadIdx.x)
			gin.put(ncclTeamWorld(comm), comm.rank + 1, output.window, slot, input.window,
				batch.shifts[i] * sizeof(uint32_t), bytes, ncclGin_SignalInc{ ROUND_TRIP });
		gin.waitSignal(ncclCoopCta(), ROUND_TRIP, before + i + 1);
		spoil_if_early(output.data + i * batch.slot, batch.count);
		if (!begins && !threadIdx.x)
			gin.put(ncclTeamWorld(comm), comm.rank - 1, output.window, slot, output.window,
				slot, bytes, ncclGin_SignalInc{ ROUND_TRIP });
	}
	gin.flush(ncclCoopCta());
}

__device__ void copy_token(uint32_t *to, const uint32_t *from)
{
	for (size_t i = threadIdx.x; i < VECTORS; i += blockDim.x)
		reinterpret_cast<uint4 *>(to)[i] = reinterpret_cast<const uint4 *>(from)[i];
}

/* Block b puts on context b modulo their number, and then signals each peer there. */
__global__ void put_tokens(ncclDevComm comm, Moves moves, Buffer from, size_t shift, Buffer to,
			   Signal signal)
{
	ncclGin gin{ comm, int(blockIdx.x % comm.ginContextCount) };
	unsigned first = moves.count * blockIdx.x / BLOCKS, end = moves.count * (blockIdx.x + 1) / BLOCKS;
	for (unsigned i = first; i < end && !threadIdx.x; i++) {
		Move move = moves.list[i];
		if (move.rank != comm.rank)
			gin.put(ncclTeamWorld(comm), move.rank, to.window, move.to * TOKEN_BYTES,
				from.window, shift * sizeof(uint32_t) + move.from * TOKEN_BYTES,
				move.rows * TOKEN_BYTES);
	}
	for (int peer = 0; peer < comm.nRanks && !threadIdx.x; peer++)
		if (peer != comm.rank)
			gin.signal(ncclTeamWorld(comm), peer, ncclGin_SignalInc{ signal });
	for (unsigned i = first; i < end; i++) {
		Move move = moves.list[i];
		if (move.rank == comm.rank)
			copy_token(to.data + move.to * RY_TOKEN_ELEMENTS,
				   from.data + shift + move.from * RY_TOKEN_ELEMENTS);
	}
}

__global__ void await_tokens(ncclDevComm comm, Signal signal, uint64_t exchanges)
{
	for (int context = 0; context < comm.ginContextCount && context < BLOCKS; context++) {
		uint64_t blocks = (BLOCKS - context + comm.ginContextCount - 1) / comm.ginContextCount;
		ncclGin{ comm, context }.waitSignal(ncclCoopCta(), signal,
						    exchanges * blocks * (comm.nRanks - 1));
	}
}

__global__ void pack_tokens(const unsigned *rows, const uint32_t *tokens, uint32_t *packed)
{
	for (unsigned copy = blockIdx.x; copy < COPIES; copy += gridDim.x)
		copy_token(packed + rows[copy] * RY_TOKEN_ELEMENTS,
			   tokens + copy / RY_CHOICES * RY_TOKEN_ELEMENTS);
}

__global__ void sum_copies(const unsigned *rows, const uint32_t *returns, uint32_t *output)
{
	const unsigned *own = rows + blockIdx.x * RY_CHOICES;
	for (size_t i = threadIdx.x; i < RY_TOKEN_ELEMENTS; i += blockDim.x) {
		uint32_t sum = 0;
		for (unsigned choice = 0; choice < RY_CHOICES; choice++)
			sum += RY_WEIGHT(choice) * returns[own[choice] * RY_TOKEN_ELEMENTS + i];
		output[blockIdx.x * RY_TOKEN_ELEMENTS + i] = sum;
	}
}

/* The random experts of a rank's copies, which every rank can work out. */
std::vector<unsigned> choose_experts(int rank)
{
	std::mt19937 random(rank);
	std::vector<unsigned> all(RY_EXPERT_COUNT), chosen;
	std::iota(all.begin(), all.end(), 0);
	for (unsigned token = 0; token < RY_TOKENS; token++) {
		std::shuffle(all.begin(), all.end(), random);
		chosen.insert(chosen.end(), all.begin(), all.begin() + RY_CHOICES);
	}
	return chosen;
}

template <typename Item> const char *upload(State *state, const std::vector<Item> &items, Item **out)
{
	CUDA(cudaMalloc, out, (items.size() + 1) * sizeof(Item));
	CUDA(cudaMemcpy, *out, items.data(), items.size() * sizeof(Item), cudaMemcpyHostToDevice);
	return nullptr;
}

const char *upload(State *state, const std::vector<Move> &list, Moves *moves)
{
	moves->count = list.size();
	return upload(state, list, &moves->list);
}

/* What stays here is copied row by row, so that all blocks share the work. */
void extend(std::vector<Move> &list, Move move, unsigned me)
{
	if (!list.empty() && list.back().rank == move.rank && move.rank != me)
		list.back().rows++;
	else
		list.push_back(move);
}

/* By token, each copy is put to its expert's row and comes back to its token's. By rank, the copies
 * are packed by expert, and go and come back in one piece for each rank. */
const char *route(State *state, unsigned *most_rows)
{
	unsigned me = state->setup.rank, ranks = state->setup.ranks;
	std::vector<Move> dispatch(COPIES), combine, packed_dispatch, packed_combine;
	std::vector<unsigned> filled(ranks), places(COPIES), order(COPIES);
	for (unsigned source = 0; source < ranks; source++) {
		std::vector<unsigned> experts = choose_experts(source);
		std::iota(order.begin(), order.end(), 0);
		std::stable_sort(order.begin(), order.end(),
				 [&](unsigned a, unsigned b) { return experts[a] < experts[b]; });
		for (unsigned place = 0; place < COPIES; place++) {
			unsigned copy = order[place], host = experts[copy] * ranks / RY_EXPERT_COUNT;
			unsigned row = filled[host]++;
			if (host == me) {
				combine.push_back({ source, row, copy, 1 });
				extend(packed_combine, { source, row, place, 1 }, me);
			}
			if (source != me)
				continue;
			dispatch[copy] = { host, copy / RY_CHOICES, row, 1 };
			extend(packed_dispatch, { host, place, row, 1 }, me);
			places[copy] = place;
			std::fill(state->sent + host + 1, state->sent + ranks + 1, place + 1);
		}
		state->received[source + 1] = filled[me];
	}
	*most_rows = *std::max_element(filled.begin(), filled.end());
	std::iota(order.begin(), order.end(), 0);
	TRY(upload(state, dispatch, &state->by_token.dispatch));
	TRY(upload(state, combine, &state->by_token.combine));
	TRY(upload(state, order, &state->by_token.rows));
	TRY(upload(state, packed_dispatch, &state->by_rank.dispatch));
	TRY(upload(state, packed_combine, &state->by_rank.combine));
	return upload(state, places, &state->by_rank.rows);
}

const char *register_window(State *state, Buffer *buffer, size_t bytes)
{
	if (!buffer->data)
		NCCL(ncclMemAlloc, reinterpret_cast<void **>(&buffer->data), bytes);
	if (state->setup.has_gin)
		NCCL(ncclCommWindowRegister, state->comm, buffer->data, bytes, &buffer->window,
		     state->setup.puts_from_host ? NCCL_WIN_COLL_SYMMETRIC : NCCL_WIN_DEFAULT);
	return nullptr;
}

const char *open_rank(const ry_kernel_setup *setup, void **out)
{
	State *state = new State{ *setup, ncclComm_t(setup->comm), cudaStream_t(setup->stream) };
	*out = state;
	state->input.data = setup->input;
	state->output.data = setup->output;
	int version;
	NCCL(ncclGetVersion, &version);
	if (version != NCCL_VERSION_CODE)
		return fail(state, "loading the kernels", "they were built for another NCCL");
	unsigned most_rows;
	TRY(route(state, &most_rows));
	TRY(register_window(state, &state->input, setup->input_bytes));
	TRY(register_window(state, &state->output, setup->output_bytes));
	TRY(register_window(state, &state->inbox, most_rows * TOKEN_BYTES));
	TRY(register_window(state, &state->returns, COPIES * TOKEN_BYTES));
	TRY(register_window(state, &state->packed, COPIES * TOKEN_BYTES));
	if (!setup->has_gin)
		return nullptr;
#ifdef NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER
	ncclDevCommRequirements needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
#else
	ncclDevCommRequirements needs = {};
#endif
#if NCCL_VERSION_CODE >= 22907
	needs.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
#endif
	needs.ginContextCount = CONTEXTS;
	needs.ginSignalCount = SIGNALS;
	NCCL(ncclDevCommCreate, state->comm, &needs, &state->device);
	return nullptr;
}

const char *exchange(State *state, const uint32_t *from, const unsigned *sent, uint32_t *to,
		     const unsigned *received)
{
	NCCL(ncclGroupStart);
	for (int peer = 0; peer < state->setup.ranks; peer++) {
		NCCL(ncclSend, from + sent[peer] * RY_TOKEN_ELEMENTS,
		     (sent[peer + 1] - sent[peer]) * RY_TOKEN_ELEMENTS, ncclUint32, peer, state->comm,
		     state->stream);
		NCCL(ncclRecv, to + received[peer] * RY_TOKEN_ELEMENTS,
		     (received[peer + 1] - received[peer]) * RY_TOKEN_ELEMENTS, ncclUint32, peer,
		     state->comm, state->stream);
	}
	NCCL(ncclGroupEnd);
	return nullptr;
}

/* Connecting waits for the GPU, which is safe only while all ranks do it at once. */
const char *connect_rank(void *argument)
{
	State *state = static_cast<State *>(argument);
	if (!state->setup.has_gin)
		TRY(exchange(state, state->returns.data, state->sent, state->inbox.data,
			     state->received));
	CUDA(cudaStreamSynchronize, state->stream);
	return nullptr;
}

const char *put_from_host(State *state, const uint32_t *from, size_t count, size_t slot)
{
	int peer = state->setup.rank ^ 1;
	if (!state->setup.has_gin) {
		NCCL(ncclSend, from, count, ncclUint32, peer, state->comm, state->stream);
		return nullptr;
	}
#if NCCL_VERSION_CODE >= 23007
	NCCL(ncclPutSignal, from, count, ncclUint32, peer, state->output.window,
	     slot * sizeof(uint32_t), 0, 0, 0, state->comm, state->stream);
	return nullptr;
#else
	return fail(state, "host-put", "it needs NCCL 2.30.7 or later");
#endif
}

const char *wait_from_host(State *state, size_t count, size_t slot)
{
	int peer = state->setup.rank ^ 1;
	if (!state->setup.has_gin)
		NCCL(ncclRecv, state->output.data + slot, count, ncclUint32, peer, state->comm,
		     state->stream);
#if NCCL_VERSION_CODE >= 23007
	ncclWaitSignalDesc_t wait = { 1, peer, 0, 0 };
	if (state->setup.has_gin)
		NCCL(ncclWaitSignal, 1, &wait, state->comm, state->stream);
#endif
	return nullptr;
}

const char *host_put(void *argument, const ry_kernel_batch *batch)
{
	State *state = static_cast<State *>(argument);
	bool begins = state->setup.rank % 2 == 0;
	for (unsigned i = 0; i < batch->iterations; i++) {
		size_t slot = i * batch->slot;
		if (begins)
			TRY(put_from_host(state, state->input.data + batch->shifts[i], batch->count, slot));
		TRY(wait_from_host(state, batch->count, slot));
		if (!begins)
			TRY(put_from_host(state, state->output.data + slot, batch->count, slot));
	}
	return nullptr;
}

const char *put_signal(void *argument, const ry_kernel_batch *batch)
{
	State *state = static_cast<State *>(argument);
	if (!state->setup.has_gin)
		return host_put(state, batch);
	round_trips<<<1, 256, 0, state->stream>>>(state->device, state->input, state->output, *batch,
						  state->round_trips);
	state->round_trips += batch->iterations;
	CUDA(cudaGetLastError);
	return nullptr;
}

void put_and_await(State *state, Moves moves, Buffer from, size_t shift, Buffer to, Signal signal)
{
	put_tokens<<<BLOCKS, THREADS, 0, state->stream>>>(state->device, moves, from, shift, to, signal);
	await_tokens<<<1, 32, 0, state->stream>>>(state->device, signal, state->exchanges);
}

/* A rank's tokens come back only after its peers have read them, so no buffer needs a flush. */
const char *run_experts(State *state, const ry_kernel_batch *batch, bool packs)
{
	const Routes &routes = packs ? state->by_rank : state->by_token;
	uint32_t *inbox = state->inbox.data, *returns = state->returns.data;
	for (unsigned i = 0; i < batch->iterations; i++) {
		size_t shift = batch->shifts[i];
		if (packs)
			pack_tokens<<<RY_TOKENS, THREADS, 0, state->stream>>>(
				routes.rows, state->input.data + shift, state->packed.data);
		if (state->setup.has_gin) {
			state->exchanges++;
			put_and_await(state, routes.dispatch, packs ? state->packed : state->input,
				      packs ? 0 : shift, state->inbox, DISPATCHED);
			put_and_await(state, routes.combine, state->inbox, 0, state->returns, RETURNED);
		} else {
			TRY(exchange(state, state->packed.data, state->sent, inbox, state->received));
			TRY(exchange(state, inbox, state->received, returns, state->sent));
		}
		sum_copies<<<RY_TOKENS, THREADS, 0, state->stream>>>(
			routes.rows, returns, state->output.data + i * batch->slot);
	}
	CUDA(cudaGetLastError);
	return nullptr;
}

/* Nobody would send token by token. */
const char *experts(void *state, const ry_kernel_batch *batch)
{
	return run_experts(static_cast<State *>(state), batch,
			   !static_cast<State *>(state)->setup.has_gin);
}

const char *packed_experts(void *state, const ry_kernel_batch *batch)
{
	return run_experts(static_cast<State *>(state), batch, true);
}

const char *close_rank(void *argument)
{
	State *state = static_cast<State *>(argument);
	if (state->setup.has_gin)
		NCCL(ncclDevCommDestroy, state->comm, &state->device);
	for (Buffer *buffer :
	     { &state->input, &state->output, &state->inbox, &state->returns, &state->packed })
		if (buffer->window)
			NCCL(ncclCommWindowDeregister, state->comm, buffer->window);
	for (Buffer *buffer : { &state->inbox, &state->returns, &state->packed })
		NCCL(ncclMemFree, buffer->data);
	for (Routes *routes : { &state->by_token, &state->by_rank }) {
		CUDA(cudaFree, routes->dispatch.list);
		CUDA(cudaFree, routes->combine.list);
		CUDA(cudaFree, routes->rows);
	}
	delete state;
	return nullptr;
}
}

extern "C" const ry_kernels ry_kernels_v1 = { open_rank, connect_rank,
					      { put_signal, host_put, experts, packed_experts },
					      close_rank };
