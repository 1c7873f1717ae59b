/* What the built plugin finds out as it starts, and tells NCCL. All hardware here is emulated. */
#include "config.h"
#include "rigs/plugin/cases.h"

#include <dlfcn.h>
#include <rdma/fabric.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define HOST RY_NCCL_PTR_HOST
#define ALL (HOST | RY_NCCL_PTR_CUDA | RY_NCCL_PTR_DMABUF)

/* A GPU that, like Hopper, needs no flush of its own. */
#define ORDERLY "FAKE_CUDA_ORDERS_WRITES=1 "
#define EFA "STRICT_PROVIDER=efa-direct "

struct story {
	const char *environment;
	const char *line;    /* A pattern for one line of the log. */
	const char *warning; /* Likewise for the only warning; NULL if there is none. */
	int kinds;	     /* 0 if the plugin must not start */
	int force_flush;
	const char *nccl_proto;
};

/* clang-format off */
static const struct story on_the_host[] = {
	{ "FI_PROVIDER=tcp", "no GPUDirect on (net|tcp): ", .kinds = HOST },
	{ "FI_PROVIDER=shm", "bulk by immediate", .kinds = HOST },
	{ "FI_PROVIDER=tcp;ofi_rxm RAILYARD_BULK=immediate", "bulk by notice",
	  "ignoring RAILYARD_BULK=immediate", .kinds = HOST },
	{ "FI_PROVIDER=tcp RAILYARD_REQUIRE=gpudirect", .warning = "RAILYARD_REQUIRE asks for" },
	{ EFA, "bulk by immediate, memory host$", .kinds = HOST },
	{ EFA "RAILYARD_BULK=notice", "bulk by notice", .kinds = HOST },
	/* With these seeds the first small write fails, and the first large one. */
	{ "STRICT_PROVIDER=efa STRICT_FAULTS=5 STRICT_SEED=1", "bulk by immediate", .kinds = HOST },
	{ "STRICT_PROVIDER=efa STRICT_FAULTS=5 STRICT_SEED=2", "bulk by immediate", .kinds = HOST },
	{ "STRICT_PROVIDER=efa-direct-rx-cq-data", "bulk by immediate", .kinds = HOST },
	{ "STRICT_PROVIDER=opx-lost-immediate", "bulk by notice", .kinds = HOST },
	{ "STRICT_PROVIDER=opx-stub RAILYARD_BULK=immediate", "bulk by notice",
	  "ignoring RAILYARD_BULK=immediate.*never arrived", .kinds = HOST },
	{ "STRICT_PROVIDER=cxi FI_CXI_ENABLE_WRITEDATA=1", "bulk by notice", .kinds = HOST },
	{ "STRICT_PROVIDER=cxi-writedata FI_CXI_ENABLE_WRITEDATA=1", "bulk by immediate",
	  .kinds = HOST },
	{ "STRICT_PROVIDER=opx STRICT_GPU=both", "copies GPU memory with CUDA", .kinds = HOST },
};

static const struct story with_a_gpu[] = {
	{ EFA ORDERLY "STRICT_GPU=both STRICT_RAILS=3 RAILYARD_REQUIRE=gpudirect",
	  "memory host cuda dma-buf$", NULL, ALL, 0, "^LL128" },
	{ EFA "STRICT_GPU=peermem", "memory host cuda$", NULL, HOST | RY_NCCL_PTR_CUDA, 1, "^LL128" },
	{ EFA "STRICT_GPU=dmabuf", "memory host dma-buf$", NULL, HOST | RY_NCCL_PTR_DMABUF, 1,
	  "^LL128" },
	{ EFA ORDERLY "STRICT_GPU=both STRICT_ORDERED_128=1", .kinds = ALL },
	{ EFA ORDERLY "STRICT_GPU=both RAILYARD_BULK=notice", NULL, NULL, ALL, 1, "^LL128" },
	{ EFA ORDERLY "STRICT_GPU=both NCCL_PROTO=LL128", .warning = "NCCL_PROTO.*asks for LL128",
	  .nccl_proto = "LL128" },
	{ EFA ORDERLY "STRICT_GPU=both NCCL_PROTO=^LL", NULL, NULL, ALL, 0, "^LL,LL128" },
	/* Its writes are emulated. */
	{ "STRICT_PROVIDER=efa " ORDERLY "STRICT_GPU=both STRICT_ORDERED_128=1", NULL, NULL, ALL, 1,
	  "^LL128" },
	{ "STRICT_PROVIDER=cxi " ORDERLY "STRICT_GPU=both", NULL, NULL, ALL, 1, "^LL128" },
	{ EFA "STRICT_GPU=both STRICT_SELF_READS=0", "Eager messages are off", NULL, ALL, 1, "^LL128" },
	{ EFA "STRICT_GPU=both STRICT_SELF_READS=0 FAKE_CUDA_CANNOT_FLUSH=1", "memory host$",
	  "nor CUDA can flush", .kinds = HOST },
	{ EFA "STRICT_GPU=claimed STRICT_RAILS=2", "memory host$",
	  "2 of 2 NICs.*load nvidia-peermem.*costs bandwidth", .kinds = HOST },
	{ "STRICT_PROVIDER=efa STRICT_GPU=claimed", NULL, "would copy with CUDA", .kinds = HOST },
	{ "STRICT_PROVIDER=cxi STRICT_GPU=claimed", NULL, "load nvidia-peermem", .kinds = HOST },
	{ EFA "STRICT_GPU=claimed RAILYARD_REQUIRE=gpudirect", .warning = "cannot start.*peermem" },
	{ EFA "RAILYARD_REQUIRE=gpudirect", .warning = "cannot start.*FI_HMEM" },
};
/* clang-format on */

static void load_under(const char *environment, int abi)
{
	char text[400], *rest = text;
	unsetenv("FI_PROVIDER");
	unsetenv("NCCL_PROTO");
	unsetenv("NCCL_NET_FORCE_FLUSH");
	(void)snprintf(text, sizeof(text), "%s", environment);
	for (char *entry; (entry = strtok_r(rest, " ", &rest));) {
		const char *name = strsep(&entry, "=");
		ry_set(name, entry);
	}
	(void)fi_version(); /* The linker drops a library that nothing calls. */
	ry_load(abi);
}

static void expect_properties(const struct story *story)
{
	int count;
	RY_OK(ry_plugin.table.devices(&count));
	ck_assert_int_gt(count, 0);
	for (int device = 0; device < count; device++) {
		struct ry_nccl_properties_v12 properties;
		RY_OK(ry_net_properties(&ry_plugin, device, &properties));
		ck_assert_int_eq(properties.memory_kinds, story->kinds);
		ck_assert_int_eq(properties.force_flush, story->force_flush);
	}
	ck_assert_pstr_eq(getenv("NCCL_NET_FORCE_FLUSH"), NULL);
}

/* Some linkers keep the fake driver loaded, and a build without CUDA cannot ask if it is in use. */
static bool warns_of_the_build(const struct story *story)
{
#ifdef HAVE_CUDA
	(void)story;
	return false;
#else
	return dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) &&
	       (strstr(story->environment, "=efa") || strstr(story->environment, "=cxi"));
#endif
}

static void tell(const struct story *story)
{
	void *context = NULL;
	ry_note(story->environment);
	load_under(story->environment, RY_NET_ABI_NEWEST);
	ry_nccl_result result = ry_net_init(&ry_plugin, &context, 1, ry_keep_log);
	ry_nccl_result failure =
		story->nccl_proto ? RY_NCCL_INVALID_ARGUMENT : RY_NCCL_SYSTEM_ERROR;
	RY_EXPECT_RESULT(result, story->kinds ? RY_NCCL_SUCCESS : failure);
	RY_EXPECT(!story->line || ry_logged(RY_LOGGED_INFO, story->line) == 1,
		  "no one line says %s", story->line);
	RY_EXPECT(ry_logged(RY_LOGGED_WARN, ".") == !!story->warning + warns_of_the_build(story),
		  "wrong number of warnings");
	RY_EXPECT(!story->warning || ry_logged(RY_LOGGED_WARN, story->warning),
		  "no warning says %s", story->warning);
	ck_assert_pstr_eq(getenv("NCCL_PROTO"), story->nccl_proto);
	if (story->kinds)
		expect_properties(story);
	ry_communicator_close(context);
}

START_TEST(the_way_of_moving_chunks_is_one_that_works)
{
	tell(&on_the_host[_i]);
}
END_TEST

START_TEST(only_gpu_support_that_works_is_advertised)
{
#ifndef HAVE_CUDA
	RY_SKIP_UNLESS(false, "built without CUDA");
#endif
	tell(&with_a_gpu[_i]);
}
END_TEST

START_TEST(starting_leaves_no_descriptor_or_thread)
{
	load_under(_i ? "FI_PROVIDER=shm" : "FI_PROVIDER=tcp", RY_NET_ABI_NEWEST);
	struct ry_holdings before = ry_holdings_now();
	void *context = ry_communicator_open();
	ry_expect_holdings(before);
	ry_communicator_close(context);
}
END_TEST

/* Ends the process, so that the strict provider prints its counters. */
static _Noreturn void listen_in_class(int traffic_class)
{
	struct ry_nccl_config config = { traffic_class };
	char handle[RY_NCCL_HANDLE_BYTES];
	void *context;
	load_under(EFA "STRICT_COUNTERS=1", 11);
	RY_OK(ry_plugin.table.init(&context, 1, &config, ry_keep_log, NULL));
	RY_OK(ry_plugin.table.close_listen(ry_listener_open(context, 0, handle)));
	ry_communicator_close(context);
	exit(0);
}

START_TEST(the_traffic_class_reaches_the_provider)
{
	static const struct {
		int traffic_class;
		const char *counter;
	} rows[] = { { 1, " low_latency_endpoints=3" }, { -1, " low_latency_endpoints=1" } };
	char output[2048] = "";
	FILE *errors = tmpfile();
	ck_assert_ptr_nonnull(errors);
	pid_t child = fork();
	if (!child) {
		dup2(fileno(errors), STDERR_FILENO);
		listen_in_class(rows[_i].traffic_class);
	}
	ck_assert_int_eq(waitpid(child, NULL, 0), child);
	ck_assert_int_gt(pread(fileno(errors), output, sizeof(output) - 1, 0), 0);
	ck_assert_msg(strstr(output, rows[_i].counter), "%s", output);
	(void)fclose(errors);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ the_way_of_moving_chunks_is_one_that_works, RY_COUNT(on_the_host) },
		{ only_gpu_support_that_works_is_advertised, RY_COUNT(with_a_gpu) },
		{ starting_leaves_no_descriptor_or_thread, 2 },
		{ the_traffic_class_reaches_the_provider, 2 },
	};
	return ry_run_cases("the self-test", cases, RY_COUNT(cases));
}
