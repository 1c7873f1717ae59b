/* peer.h: a second process, and a line to it that stands in for NCCL's bootstrap network. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

struct ry_process {
	pid_t pid;
	int line;
};

/* Forks, so it must come before the plugin is loaded. The peer calls exit() when `run` returns,
 * and dies with its parent. */
struct ry_process ry_process_start(void (*run)(int line, int variant), int variant);
/* Waits for the peer's end, which must be a success. */
void ry_process_join(struct ry_process peer);
/* Returns once SIGKILL, SIGSTOP or SIGCONT has taken effect. */
void ry_process_signal(struct ry_process peer, int signal);

void ry_tell(int line, const void *data, size_t size);
void ry_hear(int line, void *data, size_t size);
/* Returns when both processes have called it. Neither calls the plugin meanwhile. */
void ry_meet(int line);
