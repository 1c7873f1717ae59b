/* Has the software EFA device count what any NCCL net plugin spends. Run it under with-efa.
 *
 *   costs [library=PATH] [gpu=yes] [communicators=8]
 *
 * Two processes open the communicators, each in a thread of its own as under NCCL, with a
 * connection each way. With gpu=yes the buffers are on the GPU of whichever libcuda.so.1 is found.
 * It prints lines of NAME, a tab, and VALUE. */
#include <dlfcn.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpu/gpu.h"
#include "rigs/cuda/driver.h"
#include "rigs/efa/counters.h"
#include "rigs/plugin/link.h"
#include "rigs/plugin/option.h"
#include "rigs/plugin/payload.h"
#include "rigs/plugin/peer.h"

#define BUFFER_BYTES (512 * RY_KIB)
#define WARM_UP 8
#define MESSAGES 128
#define STEPPED_MESSAGES 5
#define MOST_CROSSINGS 16
#define ROUNDS_IN_A_STEP 4
/* A plugin may look at its quiet queues only once in many polls, and that wait is no crossing. */
#define POLLS_IN_A_ROUND 256

#define CALLS(X) \
	X(cuInit) \
	X(cuDevicePrimaryCtxRetain) \
	X(cuCtxSetCurrent) \
	X(cuMemAlloc_v2) \
	X(cuStreamSynchronize) \
	X(cuMemcpyHtoD_v2) \
	X(cuMemcpyDtoH_v2)
#define POINTER_TO(name) __typeof__(name) *(name);
static struct {
	CALLS(POINTER_TO)
} cuda;
#define CUDA(name, ...) RY_EXPECT(cuda.name(__VA_ARGS__) == CUDA_SUCCESS, #name " failed")

static struct {
	POINTER_TO(efa_counted)
	POINTER_TO(efa_hold)
	POINTER_TO(efa_step)
} device;

static struct {
	atomic_uint arrivals;
	atomic_bool received;
	_Atomic uint64_t operations;
} * shared;

static int rank, line;
static CUcontext gpu; /* NULL without one */

struct buffer {
	void *comm, *memory, *region;
	bool on_gpu;
};

/* One message, from rank 0 to rank 1. */
struct message {
	const struct buffer *buffer;
	size_t size;
	void *request;
	bool started, done;
};

/* aws-ofi-nccl takes its host's number from an address other than loopback's, which it never uses.
 * With this one it runs where there is no network. */
__attribute__((visibility("default"))) int getifaddrs(struct ifaddrs **ifap)
{
	static struct sockaddr_in address = { .sin_family = AF_INET };
	address.sin_addr.s_addr = htonl(0xc0000201); /* 192.0.2.1, kept for documentation */
	*ifap = calloc(1, sizeof(**ifap));
	RY_EXPECT(*ifap, "out of memory");
	**ifap = (struct ifaddrs){ .ifa_name = "none0",
				   .ifa_flags = IFF_UP | IFF_RUNNING,
				   .ifa_addr = (struct sockaddr *)&address };
	return 0;
}

static struct buffer buffer_open(void *comm, bool on_gpu)
{
	struct buffer buffer = { .comm = comm, .on_gpu = on_gpu };
	if (on_gpu)
		CUDA(cuMemAlloc_v2, (CUdeviceptr *)&buffer.memory, 4 * BUFFER_BYTES);
	else
		buffer.memory = ry_blank_map(BUFFER_BYTES);
	RY_OK(ry_net_reg_mr(&ry_plugin, comm, buffer.memory, BUFFER_BYTES,
			    on_gpu ? RY_NCCL_PTR_CUDA : RY_NCCL_PTR_HOST, &buffer.region));
	return buffer;
}

static void drive(struct message *message)
{
	const struct buffer *buffer = message->buffer;
	void *memory = buffer->memory, *region = buffer->region;
	size_t size = message->size;
	int tag = 0, arrived = 0;
	if (!message->started || message->done)
		return;
	if (!message->request)
		message->request =
			rank ? ry_try_receive(buffer->comm, 1, &memory, &size, &tag, &region)
			     : ry_try_send(buffer->comm, memory, size, tag, region);
	message->done = message->request && ry_is_done(message->request, &arrived);
	RY_EXPECT(!rank || !message->done || (size_t)arrived == message->size, "wrong size");
	if (rank)
		shared->received = message->done;
}

/* Waits for the other rank, and meanwhile polls as NCCL would. */
static void meet(struct message *message)
{
	unsigned both = (shared->arrivals++ / 2 + 1) * 2;
	RY_AWAIT((drive(message), shared->arrivals >= both));
}

static void settle(struct message *message)
{
	for (int round = 0; round < ROUNDS_IN_A_STEP; round++) {
		device.efa_hold(true);
		for (int poll = 0; poll < POLLS_IN_A_ROUND; poll++)
			drive(message);
		meet(message);
	}
}

static int count_crossings(struct message *message)
{
	int crossings = 0;
	settle(message);
	message->started = true;
	settle(message);
	for (ry_meet(line); !shared->received; crossings++) {
		RY_EXPECT(crossings < MOST_CROSSINGS, "the message does not arrive");
		ry_meet(line);
		if (!rank)
			device.efa_step();
		ry_meet(line);
		settle(message);
		ry_meet(line);
	}
	ry_meet(line);
	device.efa_hold(false);
	return crossings;
}

static void fill_or_check(const struct buffer *buffer, size_t size, int serial)
{
	static unsigned char expected[BUFFER_BYTES], found[BUFFER_BYTES];
	for (size_t i = 0; i < size; i++)
		expected[i] = (unsigned char)(i % 251 + (size_t)serial);
	if (!buffer->on_gpu)
		memcpy(rank ? found : buffer->memory, rank ? buffer->memory : expected, size);
	else if (rank)
		CUDA(cuMemcpyDtoH_v2, found, (uintptr_t)buffer->memory, size);
	else
		CUDA(cuMemcpyHtoD_v2, (uintptr_t)buffer->memory, expected, size);
	if (buffer->on_gpu) /* A copy to the GPU returns before it has landed. */
		CUDA(cuStreamSynchronize, NULL);
	RY_EXPECT(!rank || !memcmp(found, expected, size), "wrong bytes arrived");
}

/* The receive is posted well before the send, as NCCL's are. Returns the crossings, if stepped. */
static int pass(const struct buffer *buffer, size_t size, bool stepped)
{
	static int serial;
	struct message message = { buffer, size, .started = rank };
	int crossings = 0;
	serial++;
	if (!rank)
		fill_or_check(buffer, size, serial);
	for (int round = 0; round < ROUNDS_IN_A_STEP; round++) {
		drive(&message);
		meet(&message);
	}
	if (stepped)
		crossings = count_crossings(&message);
	message.started = true;
	RY_AWAIT((drive(&message), message.done));
	if (rank)
		fill_or_check(buffer, size, serial);
	meet(&message);
	return crossings;
}

static uint64_t own_operations(void)
{
	uint64_t sum = 0;
	for (enum efa_counter counter = EFA_sends; counter <= EFA_loopback_reads; counter++)
		sum += device.efa_counted(counter, EFA_ALL_NICS).total;
	return sum;
}

static void measure_message(const struct buffer *buffer, size_t size, const char *name)
{
	for (int i = 0; i < WARM_UP; i++)
		pass(buffer, size, false);
	uint64_t before = own_operations(), all_before = shared->operations;
	for (int i = 0; i < MESSAGES; i++)
		pass(buffer, size, false);
	shared->operations += own_operations() - before;
	int most = 0;
	for (int i = 0; i < STEPPED_MESSAGES; i++) {
		int crossings = pass(buffer, size, true);
		most = crossings > most ? crossings : most;
	}
	if (!rank)
		printf("Operations, %s\t%.1f\nCrossings, %s\t%d\n", name,
		       (double)(shared->operations - all_before) / MESSAGES, name, most);
}

static void print_resources(int communicators)
{
	static const struct {
		const char *name;
		enum efa_counter counter;
		double unit;
	} rows[] = { { "Pinned MiB", EFA_pinned_bytes, RY_MIB },
		     { "Queue pairs", EFA_queue_pairs, 1 },
		     { "Address handles", EFA_address_handles, 1 } };
	for (int i = 0; !rank && i < RY_COUNT(rows); i++)
		printf("%s, %d communicator%s\t%.*f\n", rows[i].name, communicators,
		       communicators > 1 ? "s" : "", rows[i].unit > 1,
		       (double)device.efa_counted(rows[i].counter, EFA_ALL_NICS).now /
			       rows[i].unit);
}

static struct buffer from_gpu, from_host;

/* Pools that grow with the first traffic count too. */
static void *open_communicator(void *unused)
{
	char ours[RY_NCCL_HANDLE_BYTES] = { 0 }, theirs[RY_NCCL_HANDLE_BYTES];
	void *sender = NULL, *receiver = NULL;
	if (gpu)
		CUDA(cuCtxSetCurrent, gpu);
	void *context = ry_communicator_open(), *listener = ry_listener_open(context, 0, ours);
	ry_tell(line, ours, sizeof(ours));
	ry_hear(line, theirs, sizeof(theirs));
	RY_AWAIT((sender = sender ? sender : ry_try_connect(context, 0, theirs),
		  receiver = receiver ? receiver : ry_try_accept(listener), sender && receiver));
	struct buffer ends[] = { buffer_open(sender, gpu), buffer_open(receiver, gpu) };
	for (int turn = 0; turn < 2; turn++, rank = !rank) {
		pass(&ends[rank], 8, false);
		pass(&ends[rank], BUFFER_BYTES, false);
	}
	from_gpu = from_host = ends[rank];
	return unused;
}

static void open_gpu(void)
{
	static const char *const names[] = { CALLS(RY_CUDA_NAME) NULL };
	char reason[RY_GPU_REASON_MAX];
	RY_EXPECT(!ry_cuda_bind(&cuda, names, true, reason), "%s", reason);
	CUDA(cuInit, 0);
	CUDA(cuDevicePrimaryCtxRetain, &gpu, 0);
	CUDA(cuCtxSetCurrent, gpu);
}

static void run(int peer_line, int own_rank)
{
	char own[PATH_MAX], error[RY_NET_ERROR_BYTES];
	line = peer_line;
	rank = own_rank;
	if (ry_option_is("gpu", "yes"))
		open_gpu();
	const char *library = ry_option("library", ry_built(".libs/" RY_OWN_LIBRARY, own));
	int communicators = (int)ry_number("communicators", 8);
	ry_options_expect_all_read();
	RY_EXPECT(!ry_net_load(&ry_plugin, library, RY_NET_ABI_HIGHEST_FOUND, error), "%s", error);
	for (int count = 1; count <= communicators; count++) {
		pthread_t thread;
		RY_EXPECT(!pthread_create(&thread, NULL, open_communicator, NULL) &&
				  !pthread_join(thread, NULL),
			  "cannot run a thread");
		if (count == 1 || count == communicators)
			print_resources(count);
	}
	measure_message(&from_gpu, 8, "8 B");
	measure_message(&from_gpu, 8 * RY_KIB, "8 KiB");
	measure_message(&from_gpu, BUFFER_BYTES, "512 KiB");
	if (gpu) { /* NCCL's LL protocol sends from host memory. */
		if (!rank)
			from_host = buffer_open(from_gpu.comm, false);
		measure_message(&from_host, 8, "8 B from the host");
		measure_message(&from_host, 8 * RY_KIB, "8 KiB from the host");
	}
	ry_meet(line);
	if (rank)
		_exit(EXIT_SUCCESS); /* Nothing was closed, which not every plugin allows. */
}

int main(int argc, char **argv)
{
	(void)argc;
	(void)setvbuf(stdout, NULL, _IOLBF, 0);
	ry_options_use(argv + 1);
	device = (__typeof__(device)){ dlsym(RTLD_DEFAULT, "efa_counted"),
				       dlsym(RTLD_DEFAULT, "efa_hold"),
				       dlsym(RTLD_DEFAULT, "efa_step") };
	RY_EXPECT(device.efa_counted, "run this under tests/rigs/efa/with-efa");
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	RY_EXPECT(shared != MAP_FAILED, "cannot map shared memory");
	struct ry_process peer = ry_process_start(run, 1);
	run(peer.line, 0);
	ry_process_join(peer);
	_exit(EXIT_SUCCESS);
}
