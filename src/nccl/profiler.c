/* Wraps each request while NCCL has a profiler, so as to stop its events when it ends. */
#include "nccl/profiler.h"

#include "base/list.h"
#include "base/lock.h"
#include "base/parse.h"
#include "base/system.h"
#include "engine/engine.h"

#include <dlfcn.h>
#include <stdlib.h>

/* Profilers drop the kinds of event that they do not know, so ours pass for those of NCCL's
 * sockets, version 1. */
#define SOCKET_EVENTS (2 << 16 | 1)

enum {
	EVENT_START,
	EVENT_STOP
};

struct socket_event {
	uint8_t type;
	struct {
		int fd;
		int receives;
		size_t length;
	} socket;
};

/* NCCL holds it by its address plus one, which no request of an engine has. */
struct profiled {
	struct ry_list link;
	struct ry_request *request;
	const void *comm;
	int count;
	void *events[RY_MAX_GROUP];
};

_Atomic uintptr_t ry_profiler_bound;

static _Atomic(ry_nccl_profiler) tell_nccl;
static atomic_bool worth_looking;
static struct ry_lock lock;
static struct ry_list in_flight = { &in_flight, &in_flight }, spares = { &spares, &spares };

void ry_profiler_use(ry_nccl_profiler callback)
{
	if (!callback)
		return;
	tell_nccl = callback;
	worth_looking = true;
}

static bool nccl_has_profiler(void)
{
	const char *name = getenv("NCCL_PROFILER_PLUGIN");
	if (name && *name)
		return !ry_is_word(name, "none");
	void *library = dlopen("libnccl-profiler.so", RTLD_LAZY | RTLD_NOLOAD);
	if (library)
		dlclose(library);
	else
		(void)dlerror();
	return library;
}

void ry_profiler_detect(void)
{
	if (worth_looking && atomic_exchange(&worth_looking, false) && nccl_has_profiler())
		ry_profiler_bound = UINTPTR_MAX;
}

static struct profiled *take(const void *comm)
{
	ry_lock(&lock);
	struct profiled *profiled = RY_LIST_FIRST(&spares, struct profiled, link);
	if (profiled)
		ry_list_remove(&profiled->link);
	else
		profiled = ry_allocate(sizeof(*profiled));
	if (profiled) {
		profiled->comm = comm;
		profiled->count = 0;
		ry_list_append(&in_flight, &profiled->link);
	}
	ry_unlock(&lock);
	return profiled;
}

static void give(struct profiled *profiled)
{
	ry_lock(&lock);
	ry_list_remove(&profiled->link);
	ry_list_append(&spares, &profiled->link);
	ry_unlock(&lock);
}

void *ry_profiler_start(void *request, const void *comm, bool sends, int count, const size_t *sizes,
			void *const *parents)
{
	struct profiled *profiled = request && parents ? take(comm) : NULL;
	if (!profiled)
		return request;
	for (int i = 0; i < count; i++) {
		struct socket_event details = { .type = 1, .socket = { -1, !sends, sizes[i] } };
		void **event = &profiled->events[profiled->count];
		*event = NULL;
		if (parents[i])
			(void)tell_nccl(event, EVENT_START, parents[i], SOCKET_EVENTS, &details);
		profiled->count += *event != NULL;
	}
	if (!profiled->count) {
		give(profiled);
		return request;
	}
	profiled->request = request;
	return (char *)profiled + 1;
}

int ry_profiler_test(void *request, int *done, int *sizes)
{
	if (!((uintptr_t)request & 1))
		return ry_test(request, done, sizes);
	struct profiled *profiled = (void *)((char *)request - 1);
	int error = ry_test(profiled->request, done, sizes);
	if (!error && !*done)
		return 0;
	for (int i = 0; i < profiled->count; i++)
		(void)tell_nccl(&profiled->events[i], EVENT_STOP, NULL, 0, NULL);
	profiled->count = 0;
	if (*done)
		give(profiled);
	return error;
}

void ry_profiler_forget(const void *comm)
{
	if (!ry_profiled_or_null(comm))
		return;
	ry_lock(&lock);
	RY_LIST_EACH (profiled, &in_flight, struct profiled, link) {
		if (profiled->comm == comm) {
			ry_list_remove(&profiled->link);
			free(profiled);
		}
	}
	RY_LIST_EACH (profiled, &spares, struct profiled, link)
		free(profiled);
	ry_list_init(&spares);
	ry_unlock(&lock);
}

void ry_profiler_forget_threads(void)
{
	static struct ry_list *volatile inherited[2];
	lock = (struct ry_lock){ 0 };
	ry_list_disown(&in_flight, &inherited[0]);
	ry_list_disown(&spares, &inherited[1]);
}
