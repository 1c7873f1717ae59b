/* thread.h: threads that stay out of the application's way. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/* Starts a named thread that takes no signals. Returns 0 or -errno. */
int ry_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

bool ry_thread_is_ours(void);
