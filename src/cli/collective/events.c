#include "cli/collective/events.h"

#include <stdlib.h>

void ry_event_cache_init(struct ry_event_cache *cache, struct ry_event_driver driver)
{
	cache->driver = driver;
	pthread_mutex_init(&cache->lock, NULL);
	STAILQ_INIT(&cache->returned);
}

static struct ry_event *remove_oldest(struct ry_event_cache *cache)
{
	pthread_mutex_lock(&cache->lock);
	struct ry_event *event = STAILQ_FIRST(&cache->returned);
	if (event)
		STAILQ_REMOVE_HEAD(&cache->returned, link);
	pthread_mutex_unlock(&cache->lock);
	return event;
}

void ry_event_give_back(struct ry_event_cache *cache, struct ry_event *event)
{
	pthread_mutex_lock(&cache->lock);
	STAILQ_INSERT_TAIL(&cache->returned, event, link);
	pthread_mutex_unlock(&cache->lock);
}

static unsigned create(const struct ry_event_cache *cache, struct ry_event **out)
{
	struct ry_event *event = malloc(sizeof(*event));
	if (!event)
		return RY_CUDA_OUT_OF_MEMORY;
	unsigned error = cache->driver.create(&event->handle, RY_CUDA_EVENT_DISABLE_TIMING);
	if (error)
		free(event);
	else
		*out = event;
	return error;
}

/* Asks about the oldest alone, to keep the cost flat. If that one is pending it goes to the back,
 * where it cannot hide the others. */
unsigned ry_event_take(struct ry_event_cache *cache, struct ry_event **out)
{
	struct ry_event *event = remove_oldest(cache);
	if (!event)
		return create(cache, out);
	unsigned state = cache->driver.query(event->handle);
	if (state == 0) {
		*out = event;
		return 0;
	}
	ry_event_give_back(cache, event);
	return state == RY_CUDA_NOT_READY ? create(cache, out) : state;
}

unsigned ry_event_cache_empty(struct ry_event_cache *cache)
{
	unsigned first_error = 0;
	for (struct ry_event *event = remove_oldest(cache); event; event = remove_oldest(cache)) {
		unsigned error = cache->driver.destroy(event->handle);
		if (!first_error)
			first_error = error;
		free(event);
	}
	return first_error;
}
