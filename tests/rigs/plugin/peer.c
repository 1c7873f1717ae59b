/* Forks the peer process, talks to it and signals it. */
#include "rigs/plugin/peer.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rigs/plugin/expect.h"

struct ry_process ry_process_start(void (*run)(int line, int variant), int variant)
{
	int lines[2];
	RY_EXPECT(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, lines), "no socket pair");
	(void)fflush(NULL);
	pid_t pid = fork();
	RY_EXPECT(pid >= 0, "cannot fork");
	(void)close(lines[pid ? 1 : 0]);
	if (pid)
		return (struct ry_process){ pid, lines[0] };

	(void)prctl(PR_SET_PDEATHSIG, SIGKILL);
	ry_note("the peer process");
	run(lines[1], variant);
	exit(EXIT_SUCCESS);
}

void ry_process_join(struct ry_process peer)
{
	int status = 0;
	RY_AWAIT(waitpid(peer.pid, &status, WNOHANG) == peer.pid);
	RY_EXPECT(status == 0, "the peer process ended with wait status %#x", status);
	(void)close(peer.line);
}

void ry_process_signal(struct ry_process peer, int signal)
{
	RY_EXPECT(!kill(peer.pid, signal), "cannot signal the peer process");
	if (signal == SIGCONT)
		return;
	int status = 0;
	RY_EXPECT(waitpid(peer.pid, &status, WUNTRACED) == peer.pid && !WIFEXITED(status),
		  "the peer process had already ended, with wait status %#x", status);
}

void ry_tell(int line, const void *data, size_t size)
{
	RY_EXPECT(send(line, data, size, MSG_NOSIGNAL) == (ssize_t)size,
		  "the other process is gone");
}

void ry_hear(int line, void *data, size_t size)
{
	struct pollfd readable = { .fd = line, .events = POLLIN };
	RY_AWAIT(poll(&readable, 1, 1000) > 0);
	RY_EXPECT(recv(line, data, size, 0) == (ssize_t)size, "the other process is gone");
}

void ry_meet(int line)
{
	char here = 1;
	ry_tell(line, &here, sizeof(here));
	ry_hear(line, &here, sizeof(here));
}
