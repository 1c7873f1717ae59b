/* Windows. Peers know them only by number and get keys for one transfer at a time, so a window
 * outlives any lane, and opening one needs no exchange. */
#include "base/log.h"
#include "base/system.h"
#include "rma/private.h"

#include <stdlib.h>
#include <string.h>

static size_t known_bytes(const struct ry_window *window)
{
	return (window->memory.length / sizeof(uint64_t) + 1) * sizeof(struct ry_known_word);
}

int ry_window_register(struct ry_window *window)
{
	const struct ry_anchor *anchor = &window->group->anchor;
	int error = ry_register(anchor->sender, &window->memory, &window->for_sending);
	return error ? error
		     : ry_register(anchor->receiver, &window->memory, &window->for_receiving);
}

void ry_window_release(struct ry_window *window)
{
	const struct ry_anchor *anchor = &window->group->anchor;
	if (window->for_sending)
		ry_deregister(anchor->sender, window->for_sending);
	if (window->for_receiving)
		ry_deregister(anchor->receiver, window->for_receiving);
	ry_gpu_unmap(&window->mapping);
	if (window->known_words)
		ry_unmap_pages(window->known_words, known_bytes(window));
}

/* Any word of any window can be a signal. */
static int prepare_direct(struct ry_window *window)
{
	const struct ry_memory *memory = &window->memory;
	int error = ry_window_register(window);
	if (error || !ry_window_on_gpu(window))
		return error;
	error = ry_gpu_map(memory->start, memory->length, &window->mapping);
	if (error)
		RY_WARN("GDRCopy cannot map a window of %zu bytes at %p: %s. RAILYARD_GIN=staged does "
			"without it.",
			memory->length, memory->start, strerror(-error));
	return error;
}

static int prepare_staged(struct ry_window *window, bool owns_signals)
{
	int gpu = window->group->config.gpu;
	if (!ry_window_on_gpu(window))
		return 0;
	if (window->memory.device != gpu) {
		RY_WARN("cannot register a window on GPU %d: this rank uses GPU %d.",
			window->memory.device, gpu);
		return -EDOM;
	}
	if (owns_signals && !(window->known_words = ry_map_pages(known_bytes(window))))
		return ry_rma_explain_memory();
	return 0;
}

/* One that fails takes no number, because NCCL tries again on that rank alone. */
int ry_window_open(struct ry_rma_group *group, const struct ry_memory *memory, bool owns_signals,
		   struct ry_window **out)
{
	struct ry_window *window = ry_allocate(sizeof(*window));
	group->lacks_a_window = true;
	if (!window)
		return ry_rma_explain_memory();
	window->group = group;
	window->memory = *memory;
	int error =
		ry_is_staged(group) ? prepare_staged(window, owns_signals) : prepare_direct(window);
	if (error) {
		ry_window_release(window);
		free(window);
		return error;
	}
	ry_lock(&group->lock);
	group->lacks_a_window = false;
	window->is_open = true;
	window->by_number.key = ++group->last_window;
	ry_map_add(&group->windows_by_number, &window->by_number);
	ry_list_append(&group->windows, &window->link);
	ry_unlock(&group->lock);
	*out = window;
	return 0;
}

bool ry_window_drain(struct ry_window *window)
{
	struct ry_rma_group *group = window->group;
	ry_lock(&group->lock);
	window->is_open = false;
	bool unused = !window->uses || group->error;
	ry_unlock(&group->lock);
	return unused;
}

void ry_window_close(struct ry_window *window)
{
	struct ry_rma_group *group = window->group;
	ry_lock(&group->lock);
	ry_map_remove(&group->windows_by_number, &window->by_number);
	if (window->uses && !group->error) {
		RY_WARN("aborting all one-sided operations, because a window was deregistered while "
			"one still used it.");
		ry_rma_fail(group, -EPROTO);
	}
	if (group->copier)
		ry_copier_wait(group->copier, RY_UPLOAD);
	window->is_closed = true;
	ry_list_unlink(&window->link);
	ry_list_append(&group->closed_windows, &window->link);
	ry_unlock(&group->lock);
	ry_window_release(window);
}
