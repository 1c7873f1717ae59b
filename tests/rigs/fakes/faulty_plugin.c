/* A plugin that passes everything to the one in $FAULTY_WRAPS, except for the fault named in
 * $FAULT. That strikes the receive numbered $FAULT_AT among those of FAULTY_BYTES, or of
 * $FAULT_BYTES if that is set and smaller.
 * It follows one receiving comm per process. */
#include <dlfcn.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "nccl/net.h"

#define FAULTY_BYTES 4099
#define FLIPPED_OFFSET 1234

__attribute__((visibility("default"))) struct ry_nccl_net ncclNetPlugin_v8;

static struct ry_nccl_net real;
static const char *fault = "";
static int faulty_bytes = FAULTY_BYTES;
static long victim_number, receives_posted;
static void *victim_request;
static unsigned char *victim_data, victim_before[FAULTY_BYTES];

static bool fault_is(const char *name)
{
	return strcmp(fault, name) == 0;
}

static bool declines(unsigned *calls)
{
	return fault_is("decline") && ++*calls % 3;
}

static ry_nccl_result faulty_isend(void *comm, void *data, int size, int tag, void *region,
				   void **request)
{
	static unsigned calls;
	*request = NULL;
	return declines(&calls) ? RY_NCCL_SUCCESS
				: real.isend_v6(comm, data, size, tag, region, request);
}

static ry_nccl_result faulty_irecv(void *comm, int count, void **data, int *sizes, int *tags,
				   void **regions, void **request)
{
	static unsigned calls;
	*request = NULL;
	if (declines(&calls))
		return RY_NCCL_SUCCESS;
	bool counts = sizes[0] == faulty_bytes,
	     is_victim = counts && receives_posted == victim_number;
	if (is_victim)
		memcpy(victim_before, data[0], (size_t)faulty_bytes);
	ry_nccl_result result = real.irecv_v6(comm, count, data, sizes, tags, regions, request);
	receives_posted += counts && *request;
	if (is_victim) {
		victim_request = *request;
		victim_data = data[0];
	}
	return result;
}

static ry_nccl_result strike(int *size)
{
	if (fault_is("flip"))
		victim_data[FLIPPED_OFFSET] ^= 0x10;
	else if (fault_is("flip-last"))
		victim_data[faulty_bytes - 1] ^= 0x10;
	else if (fault_is("hole"))
		victim_data[FLIPPED_OFFSET] = victim_before[FLIPPED_OFFSET];
	else if (fault_is("short"))
		--*size;
	else if (fault_is("die"))
		(void)raise(SIGKILL);
	while (fault_is("block"))
		pause();
	return fault_is("error") ? RY_NCCL_REMOTE_ERROR : RY_NCCL_SUCCESS;
}

static ry_nccl_result faulty_test(void *request, int *done, int *sizes)
{
	*done = 0;
	if (request == victim_request && fault_is("stall"))
		return RY_NCCL_SUCCESS;
	ry_nccl_result result = real.test(request, done, sizes);
	if (result || !*done || request != victim_request)
		return result;
	victim_request = NULL;
	return strike(sizes);
}

static ry_nccl_result faulty_close_recv(void *comm)
{
	if (fault_is("late-write") && victim_data)
		*victim_data ^= 0x10;
	return real.close_recv(comm);
}

__attribute__((constructor)) static void wrap(void)
{
	const char *path = getenv("FAULTY_WRAPS"), *name = getenv("FAULT"),
		   *at = getenv("FAULT_AT");
	void *library = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
	const struct ry_nccl_net *table = library ? dlsym(library, "ncclNetPlugin_v8") : NULL;
	if (!table) {
		(void)fputs("FAULTY_WRAPS must name a plugin with ABI v8\n", stderr);
		abort();
	}
	fault = name ? name : "";
	victim_number = at ? strtol(at, NULL, 10) : 0;
	const char *bytes = getenv("FAULT_BYTES");
	if (bytes)
		faulty_bytes = (int)strtol(bytes, NULL, 10);
	ncclNetPlugin_v8 = real = *table;
	ncclNetPlugin_v8.name = fault_is("rude") ? "\"\033[2J\xff" : "Faulty";
	ncclNetPlugin_v8.isend_v6 = faulty_isend;
	ncclNetPlugin_v8.irecv_v6 = faulty_irecv;
	ncclNetPlugin_v8.test = faulty_test;
	ncclNetPlugin_v8.close_recv = faulty_close_recv;
	if (fault_is("rude"))
		(void)puts("a plugin's chatter");
}
