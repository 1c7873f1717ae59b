/* Makes NCCL's calls on each of the three tables. */
#include "rma/group.h"

#include "config.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const struct ry_nccl_rma_setup *ry_setup;
const struct ry_nccl_rma_polling *ry_polling;
const struct ry_nccl_rma *ry_one_sided;
static const struct ry_nccl_gin_v11 *oldest;
static enum ry_test_table version;

static bool is(const char *variable, const char *value)
{
	const char *text = getenv(variable);
	return text && !strcmp(text, value);
}

void ry_load_table(enum ry_test_table table)
{
	static const char *const names[] = { "ncclGinPlugin_v11", "ncclGinPlugin_v13",
					     "ncclRmaPlugin_v14" };
	char path[PATH_MAX];
	ry_set("TEST_GPU", "both");
	ry_load(RY_NET_ABI_NEWEST);
	if (!is("RAILYARD_GIN", "staged") && !is("TEST_GDRCOPY", "absent"))
		RY_EXPECT(
			dlopen(ry_built("tests/rigs/gdrcopy/.libs/libgdrapi.so.2", path), RTLD_NOW),
			"%s", dlerror());
	const void *found = dlsym(ry_plugin.library, names[table]);
	RY_EXPECT(found, "the plugin lacks %s", names[table]);
	version = table;
	ry_setup = found;
	oldest = found;
	ry_one_sided = table == RY_GIN_V11 ? NULL : found;
	ry_polling = ry_one_sided ? &ry_one_sided->polling : &oldest->polling;
}

ry_nccl_result ry_try_rank_init(struct ry_test_rank *rank, int index)
{
	*rank = (struct ry_test_rank){ index, .net_context = ry_communicator_open() };
	return ry_setup->init(&rank->context, 1, ry_keep_log);
}

void ry_rank_listen(struct ry_test_rank *rank, int index)
{
	RY_OK(ry_try_rank_init(rank, index));
	RY_OK(ry_setup->listen(rank->context, 0, rank->handle, &rank->listener));
}

ry_nccl_result ry_try_rank_connect(struct ry_test_rank *rank, void **handles, int count)
{
	ry_nccl_result result =
		ry_setup->connect(NULL, handles, count, rank->index, rank->listener, &rank->group);
	RY_OK(ry_setup->close_listen(rank->listener));
	rank->contexts = rank->group;
	if (!result && version == RY_GIN_V13)
		RY_OK(ry_setup->create_context_v13(rank->group, NULL, &rank->contexts, NULL));
	else if (!result && version == RY_RMA_V14)
		RY_OK(ry_setup->create_context(rank->group, NULL, &rank->contexts));
	return result;
}

struct connector {
	pthread_t thread;
	struct ry_test_rank *rank;
	void **handles;
	int count;
};

static void *connect_rank(void *argument)
{
	struct connector *connector = argument;
	RY_OK(ry_try_rank_connect(connector->rank, connector->handles, connector->count));
	return NULL;
}

void ry_ranks_open(struct ry_test_rank *ranks, int count)
{
	struct connector connectors[RY_TEST_RANKS];
	void *handles[RY_TEST_RANKS];
	for (int i = 0; i < count; i++) {
		ry_rank_listen(&ranks[i], i);
		handles[i] = ranks[i].handle;
	}
	for (int i = 0; i < count; i++) {
		connectors[i] = (struct connector){ .rank = &ranks[i], handles, count };
		RY_EXPECT(
			!pthread_create(&connectors[i].thread, NULL, connect_rank, &connectors[i]),
			"no thread starts");
	}
	for (int i = 0; i < count; i++)
		(void)pthread_join(connectors[i].thread, NULL);
}

void ry_ranks_close(struct ry_test_rank *ranks, int count)
{
	for (struct ry_test_rank *rank = ranks; rank < ranks + count; rank++) {
		if (ry_one_sided)
			RY_OK(ry_setup->destroy_context(rank->contexts));
		RY_OK(ry_setup->close_group(rank->group));
		RY_OK(ry_polling->finalize(rank->context));
		ry_communicator_close(rank->net_context);
	}
}

ry_nccl_result ry_try_window(const struct ry_test_rank *rank, struct ry_test_window *window,
			     uint64_t flags)
{
	struct ry_nccl_properties_v12 properties;
	RY_OK(ry_setup->get_properties(0, &properties)); /* Version 11's begin alike. */
	int kind = ry_is_on_gpu(window->memory) ? RY_NCCL_PTR_CUDA : RY_NCCL_PTR_HOST;
	void *group = rank->group, *data = window->memory, **out = &window->handle, *other = NULL;
	size_t offset = 0, bytes = window->bytes;
	int fd = kind == RY_NCCL_PTR_CUDA && properties.memory_kinds & RY_NCCL_PTR_DMABUF
			 ? ry_gpu_export(data, bytes, &offset)
			 : -1;
	ry_nccl_result result;
	if (version == RY_RMA_V14)
		result = fd < 0 ? ry_setup->reg_mr(group, data, bytes, kind, flags, out)
				: ry_setup->reg_mr_dmabuf(group, data, bytes, kind, offset, fd,
							  flags, out);
	else
		result = fd < 0 ? ry_setup->reg_mr_v11(group, data, bytes, kind, flags, out, &other)
				: ry_setup->reg_mr_dmabuf_v11(group, data, bytes, kind, offset, fd,
							      flags, out, &other);
	RY_EXPECT(version == RY_RMA_V14 || other == *out, "a window's two handles differ");
	if (fd >= 0)
		close(fd);
	return result;
}

struct ry_test_window ry_window_new(const struct ry_test_rank *rank, bool on_gpu, size_t bytes,
				    uint64_t flags)
{
	struct ry_test_window window = { on_gpu ? ry_blank_map_on(0, bytes) : ry_blank_map(bytes),
					 .bytes = bytes };
	if (flags)
		memset(ry_visible(window.memory), 0, bytes);
	RY_OK(ry_try_window(rank, &window, flags));
	return window;
}

void ry_window_free(const struct ry_test_rank *rank, struct ry_test_window *window)
{
	RY_OK(ry_setup->dereg_mr(rank->group, window->handle));
	ry_blank_unmap(window->memory, window->bytes);
}

uint64_t ry_signal_value(const struct ry_test_window *window, size_t offset)
{
	return atomic_load((_Atomic uint64_t *)(void *)(ry_visible(window->memory) + offset));
}

ry_nccl_result ry_try_put(const struct ry_test_rank *rank, struct ry_test_put put, void **request)
{
	void *source = put.size ? put.source->handle : NULL;
	void *target = put.size ? put.target->handle : NULL;
	void *signals = put.signals ? put.signals->handle : NULL;
	uint32_t op = put.addend ? RY_NCCL_SIGNAL_ADD : RY_NCCL_SIGNAL_INCREMENT;
#define DATA put.from, source, put.size, put.to, target, put.rank
#define SIGNAL put.signal, signals, put.addend, op
	if (!ry_one_sided)
		return signals ? oldest->put_signal(rank->group, DATA, SIGNAL, request)
			       : oldest->put(rank->group, DATA, request);
	if (!signals)
		return ry_one_sided->put(rank->contexts, 0, DATA, request);
	return version == RY_GIN_V13
		       ? ry_one_sided->put_signal_v13(rank->contexts, 0, DATA, SIGNAL, request)
		       : ry_one_sided->put_signal(rank->contexts, 0, DATA, SIGNAL, true, request);
}

void *ry_put(const struct ry_test_rank *rank, struct ry_test_put put)
{
	void *request = NULL;
	RY_OK(ry_try_put(rank, put, &request));
	RY_EXPECT(request, "a put was declined");
	return request;
}

bool ry_ranks_progress(const struct ry_test_rank *ranks, int count)
{
	for (int i = 0; i < count; i++)
		RY_OK(ry_polling->progress(ranks[i].contexts));
	return true;
}

bool ry_is_over(const struct ry_test_rank *rank, void **request)
{
	int done = 0;
	if (*request)
		RY_OK(ry_polling->test(rank->group, *request, &done));
	if (done)
		*request = NULL;
	return !*request;
}

static ry_nccl_result poll_all(const struct ry_test_rank *ranks, int count, int index)
{
	for (int i = 0; i < count; i++)
		(void)ry_polling->progress(ranks[i].contexts);
	return ry_polling->progress(ranks[index].contexts);
}

ry_nccl_result ry_await_error(const struct ry_test_rank *ranks, int count, int index)
{
	bool has_error = version != RY_RMA_V14;
	RY_AWAIT(poll_all(ranks, count, index));
	if (!has_error)
		RY_OK(ry_polling->query_last_error(ranks[index].contexts, &has_error));
	RY_EXPECT(has_error, "queryLastError knows of no error");
	return poll_all(ranks, count, index);
}

/* Only an emulated or a real RDMA provider can go the direct way. */
int ry_run_one_sided_cases(const char *name, const struct ry_case *cases, int count)
{
#ifdef HAVE_CUDA
	if (!getenv("STRICT_PROVIDER") && !getenv("EFA_FOLDER"))
		ry_set("RAILYARD_GIN", "staged");
	return ry_run_cases(name, cases, count);
#else
	(void)name, (void)cases, (void)count;
	return ry_skip_program("the plugin was built without CUDA's headers");
#endif
}
