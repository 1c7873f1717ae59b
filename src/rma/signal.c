/* Adds to signals. Only kernels can add to GPU memory atomically, so there a word is read, added to
 * and written. Kernels may reset a signal, but not while an addition is on its way. */
#include "rma/private.h"

#include <pthread.h>

/* Several groups may have a window on the same words. */
static pthread_mutex_t shared_words = PTHREAD_MUTEX_INITIALIZER;

static int add_through_mapping(const struct ry_due_signal *signal)
{
	const struct ry_gpu_mapping *mapping = &signal->place.window->mapping;
	uint64_t value;
	pthread_mutex_lock(&shared_words);
	int error = ry_mapping_read(mapping, signal->place.offset, &value, sizeof(value));
	value += signal->addend;
	if (!error)
		error = ry_mapping_write(mapping, signal->place.offset, &value, sizeof(value));
	pthread_mutex_unlock(&shared_words);
	return error;
}

static int add_on_host(struct ry_rma_group *group, const struct ry_due_signal *signal)
{
	int error = group->copier ? ry_copier_wait(group->copier, RY_UPLOAD) : 0;
	if (!error)
		__atomic_fetch_add((uint64_t *)(void *)ry_address_of(signal->place), signal->addend,
				   __ATOMIC_SEQ_CST);
	return error;
}

/* The words of a run of signals that go through the copier. */
struct words {
	unsigned count;
	void *addresses[RY_MOST_LOADS];
	uint64_t values[RY_MOST_LOADS];
};

static uint64_t *value_of(struct words *words, void *address)
{
	unsigned i = 0;
	while (i < words->count && words->addresses[i] != address)
		i++;
	if (i == words->count)
		words->addresses[words->count++] = address;
	return &words->values[i];
}

static struct ry_known_word *known_word(struct ry_place place)
{
	const struct ry_window *window = place.window;
	return window->known_words && !window->has_puts
		       ? &window->known_words[place.offset / sizeof(uint64_t)]
		       : NULL;
}

/* Neighbours that go to one word make one store. */
static void store(struct ry_rma_group *group, const struct ry_due_signal *signals, unsigned count,
		  struct words *loaded)
{
	for (unsigned i = 0; i < count; i++) {
		char *address = ry_address_of(signals[i].place);
		struct ry_known_word *known = known_word(signals[i].place);
		uint64_t *value =
			known && known->is_known ? &known->value : value_of(loaded, address);
		*value += signals[i].addend;
		if (known)
			*known = (struct ry_known_word){ *value, true };
		if (i + 1 == count || ry_address_of(signals[i + 1].place) != address)
			ry_copier_store(group->copier, address, *value, sizeof(*value));
	}
}

/* The copier keeps the stores behind the uploads. A load need follow only a put to its own word. */
static int add_by_copier(struct ry_rma_group *group, const struct ry_due_signal *signals,
			 unsigned count)
{
	struct words loaded = { 0 };
	bool follows_puts = false;
	for (unsigned i = 0; i < count; i++) {
		const struct ry_known_word *known = known_word(signals[i].place);
		follows_puts |= signals[i].place.window->has_puts;
		if (!known || !known->is_known)
			value_of(&loaded, ry_address_of(signals[i].place));
	}
	if (!loaded.count) {
		store(group, signals, count, &loaded);
		return ry_copier_error(group->copier);
	}
	if (follows_puts)
		ry_copier_wait(group->copier, RY_UPLOAD);
	pthread_mutex_lock(&shared_words);
	int error = ry_copier_load(group->copier, loaded.addresses, loaded.values, loaded.count);
	if (!error) {
		store(group, signals, count, &loaded);
		error = ry_copier_wait(group->copier, RY_UPLOAD);
	}
	pthread_mutex_unlock(&shared_words);
	return error;
}

int ry_signals_apply(struct ry_rma_group *group)
{
	int error = 0;
	const struct ry_due_signal *end = group->signals + group->signal_count;
	for (const struct ry_due_signal *signal = group->signals; signal < end && !error;) {
		const struct ry_due_signal *first = signal++;
		if (!ry_window_on_gpu(first->place.window)) {
			error = add_on_host(group, first);
		} else if (!ry_is_staged(group)) {
			error = add_through_mapping(first);
		} else {
			while (signal < end && ry_window_on_gpu(signal->place.window))
				signal++;
			error = add_by_copier(group, first, (unsigned)(signal - first));
		}
	}
	group->signal_count = 0;
	return ry_rma_explain_gpu(error);
}

int ry_signal_add(struct ry_rma_group *group, struct ry_place place, uint64_t addend)
{
	group->signals[group->signal_count++] = (struct ry_due_signal){ place, addend };
	return group->signal_count == RY_MOST_LOADS ? ry_signals_apply(group) : 0;
}
