#include "cli/collective/events.h"

#include <stdatomic.h>
#include <stdbool.h>

#include "support/suite.h"

#define EVENTS_MAX 64
#define THREADS 4
#define DRIVER_ERROR 700U

struct CUevent_st {
	_Atomic bool pending, destroyed, held;
};

static struct CUevent_st events[EVENTS_MAX];
static _Atomic size_t created;
static unsigned driver_error;
static struct ry_event_cache cache;

static unsigned fake_create(struct CUevent_st **event, unsigned flags)
{
	ck_assert_uint_eq(flags, RY_CUDA_EVENT_DISABLE_TIMING);
	if (driver_error)
		return driver_error;
	size_t index = created++;
	ck_assert_uint_lt(index, EVENTS_MAX);
	*event = &events[index];
	return 0;
}

static unsigned fake_query(struct CUevent_st *event)
{
	return event->pending ? RY_CUDA_NOT_READY : driver_error;
}

static unsigned fake_destroy(struct CUevent_st *event)
{
	ck_assert(!event->destroyed);
	event->destroyed = true;
	return driver_error;
}

static void set_up(void)
{
	memset(events, 0, sizeof(events));
	created = driver_error = 0;
	ry_event_cache_init(&cache,
			    (struct ry_event_driver){ fake_create, fake_query, fake_destroy });
}

static void tear_down(void)
{
	driver_error = 0;
	ck_assert_uint_eq(ry_event_cache_empty(&cache), 0);
	for (size_t i = 0; i < created; i++)
		ck_assert(events[i].destroyed);
}

static struct ry_event *take(struct ry_event_cache *from)
{
	struct ry_event *event = NULL;
	ck_assert_uint_eq(ry_event_take(from, &event), 0);
	ck_assert(!event->handle->pending && !event->handle->destroyed);
	return event;
}

static struct CUevent_st *use_one(bool leave_pending)
{
	struct ry_event *event = take(&cache);
	event->handle->pending = leave_pending;
	ry_event_give_back(&cache, event);
	return event->handle;
}

START_TEST(a_pending_event_is_reused_only_when_its_work_is_done)
{
	struct CUevent_st *first = use_one(true);
	ck_assert_ptr_ne(use_one(true), first);
	first->pending = false;
	ck_assert_ptr_eq(use_one(false), first);
}
END_TEST

START_TEST(one_stuck_event_does_not_make_the_cache_grow_with_every_use)
{
	use_one(true);
	for (int i = 0; i < 500; i++)
		use_one(false);
	ck_assert_uint_lt(created, 40);
}
END_TEST

START_TEST(an_emptied_cache_works_again)
{
	struct ry_event *held = take(&cache);
	struct CUevent_st *cached = use_one(true);
	ck_assert_uint_eq(ry_event_cache_empty(&cache), 0);
	ck_assert(cached->destroyed && !held->handle->destroyed);
	struct CUevent_st *fresh = use_one(false);
	ck_assert_ptr_eq(use_one(false), fresh);
	ry_event_give_back(&cache, held);
}
END_TEST

START_TEST(devices_do_not_share_events)
{
	struct ry_event_cache other;
	ry_event_cache_init(&other, cache.driver);
	struct CUevent_st *ours = use_one(false);
	struct ry_event *theirs = take(&other);
	ck_assert_ptr_ne(theirs->handle, ours);
	ry_event_give_back(&other, theirs);
	ck_assert_uint_eq(ry_event_cache_empty(&other), 0);
	ck_assert(!ours->destroyed);
}
END_TEST

START_TEST(driver_errors_are_returned_and_lose_no_event)
{
	struct ry_event *event = NULL;
	driver_error = DRIVER_ERROR;
	ck_assert_uint_eq(ry_event_take(&cache, &event), DRIVER_ERROR);
	driver_error = 0;
	use_one(false);
	driver_error = DRIVER_ERROR;
	ck_assert_uint_eq(ry_event_take(&cache, &event), DRIVER_ERROR);
	ck_assert_ptr_null(event);
	ck_assert_uint_eq(ry_event_cache_empty(&cache), DRIVER_ERROR);
}
END_TEST

static void *take_and_give_back(void *clashes)
{
	for (int i = 0; i < 2000; i++) {
		struct ry_event *event = take(&cache);
		*(int *)clashes += atomic_exchange(&event->handle->held, true);
		event->handle->held = false;
		ry_event_give_back(&cache, event);
	}
	return NULL;
}

START_TEST(two_threads_never_hold_one_event)
{
	pthread_t threads[THREADS];
	int clashes[THREADS] = { 0 };
	for (int i = 0; i < THREADS; i++)
		ck_assert_int_eq(pthread_create(&threads[i], NULL, take_and_give_back, &clashes[i]),
				 0);
	for (int i = 0; i < THREADS; i++) {
		pthread_join(threads[i], NULL);
		ck_assert_int_eq(clashes[i], 0);
	}
	ck_assert_uint_le(created, THREADS);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("event cache");
	TCase *tests = tcase_create("events");
	tcase_add_checked_fixture(tests, set_up, tear_down);
	tcase_add_test(tests, a_pending_event_is_reused_only_when_its_work_is_done);
	tcase_add_test(tests, one_stuck_event_does_not_make_the_cache_grow_with_every_use);
	tcase_add_test(tests, an_emptied_cache_works_again);
	tcase_add_test(tests, devices_do_not_share_events);
	tcase_add_test(tests, driver_errors_are_returned_and_lose_no_event);
	tcase_add_test(tests, two_threads_never_hold_one_event);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
