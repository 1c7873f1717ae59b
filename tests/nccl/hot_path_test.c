/* Steady traffic makes no allocation, getenv or log call. This program stands in for those
 * functions of libc, and tells from the return address whether the plugin called them. */
#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "rigs/plugin/cases.h"

#if RY_SANITIZED

int main(void)
{
	return ry_skip_program("a sanitizer has the allocator's functions to itself");
}

#else

#define STANDS_IN __attribute__((visibility("default")))
#define NOTE_CALL() note_call(__builtin_return_address(0))
#define DEPTH 8
#define ROUNDS 20
#define MOST_STRETCHES 10

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

static atomic_bool counting;
static atomic_int call_count;
static void *callers[1 << 16];

static void note_call(void *caller)
{
	int index = counting ? call_count++ : RY_COUNT(callers);
	if (index < RY_COUNT(callers))
		callers[index] = caller;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved. */
STANDS_IN void *malloc(size_t size)
{
	NOTE_CALL();
	return __libc_malloc(size);
}

STANDS_IN void *calloc(size_t count, size_t size)
{
	NOTE_CALL();
	return __libc_calloc(count, size);
}

STANDS_IN void *realloc(void *block, size_t size)
{
	NOTE_CALL();
	return __libc_realloc(block, size);
}

STANDS_IN void *aligned_alloc(size_t alignment, size_t size)
{
	NOTE_CALL();
	return __libc_memalign(alignment, size);
}

STANDS_IN int posix_memalign(void **block, size_t alignment, size_t size)
{
	NOTE_CALL();
	*block = __libc_memalign(alignment, size);
	return *block ? 0 : ENOMEM;
}

STANDS_IN void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
	NOTE_CALL();
	return (void *)syscall(SYS_mmap, address, size, (long)protection, (long)flags, (long)fd,
			       offset);
}

STANDS_IN char *getenv(const char *name)
{
	NOTE_CALL();
	size_t length = strlen(name);
	for (char **entry = environ; entry && *entry; entry++)
		if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=')
			return *entry + length + 1;
	return NULL;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static void start_counting(void)
{
	call_count = 0;
	counting = true;
}

static int stop_and_count_the_plugins_calls(void)
{
	counting = false;
	int count = 0;
	for (int i = 0; i < call_count && i < RY_COUNT(callers); i++) {
		Dl_info place;
		count += dladdr(callers[i], &place) &&
			 strstr(place.dli_fname, "libnccl-net-railyard");
	}
	return count;
}

static const size_t sizes[] = { 0, 8, 1000, 20000, 300000 };

/* Every size, with the sends first and with the receives first. Returns the number of messages. */
static int exchange(const struct ry_connection *link, int tag)
{
	for (int step = 0; step < 2 * RY_COUNT(sizes); step++) {
		const struct ry_end *ends[] = { &link->sender, &link->receiver };
		struct ry_parcel messages[DEPTH];
		void *requests[2][DEPTH];
		for (int i = 0; i < DEPTH; i++) {
			messages[i] = ry_nth(i, sizes[step / 2]);
			messages[i].tag = tag;
		}
		for (int i = 0; i < 2 * DEPTH; i++) {
			int side = (step + i / DEPTH) % 2;
			requests[side][i % DEPTH] = ry_post(ends[side], messages[i % DEPTH]);
		}
		for (int i = 0; i < DEPTH; i++)
			ry_finish_both(link, messages[i], requests[0][i], requests[1][i]);
	}
	return 2 * RY_COUNT(sizes) * DEPTH;
}

/* It spans several ticks of the plugin's timers. Returns the number of messages. */
static int stretch_of_traffic(const struct ry_connection *link)
{
	int messages = 0;
	double end = ry_seconds() + 0.2;
	for (int round = 0; round < ROUNDS || ry_seconds() < end; round++)
		messages += exchange(link, round % 4);
	return messages;
}

START_TEST(steady_traffic_makes_no_allocation_getenv_or_log_call)
{
	ry_set("RAILYARD_WORKERS", _i ? "2" : "0");
	start_counting();
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, ry_room_for(DEPTH, 300000));
	RY_EXPECT(stop_and_count_the_plugins_calls(), "the stand-ins did not see the plugin start");

	/* A timer finds libfabric's new sockets, so setting up can outlast any number of messages.
	 */
	int messages, by_plugin, stretches = 0;
	do {
		ry_logged_clear();
		start_counting();
		messages = stretch_of_traffic(&pair.link);
		by_plugin = stop_and_count_the_plugins_calls();
	} while (++stretches == 1 || (by_plugin && stretches < MOST_STRETCHES));
	ck_assert_int_eq(by_plugin, 0);
	/* A provider's pool may still grow, but nothing may allocate for each message. */
	ck_assert_int_lt(call_count, messages / 50);
	ck_assert_int_eq(ry_logged(RY_LOGGED_ANY, "."), 0);
	ry_pair_close(&pair);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ steady_traffic_makes_no_allocation_getenv_or_log_call, 2 },
	};
	return ry_run_cases("hot path", cases, RY_COUNT(cases));
}

#endif
