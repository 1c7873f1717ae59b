#include "ofi/descriptors.h"

#include "ofi/imports.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define REMEMBERED_MAX 65536

static _Thread_local bool ours;

/* By descriptor. An entry outlives its socket, so only the same inode shows that it is ours. */
static _Atomic ino_t socket_inodes[REMEMBERED_MAX];

void ry_descriptors_begin(void)
{
	ours = true;
}

ssize_t ry_descriptors_end(ssize_t result)
{
	ours = false;
	return result;
}

static ino_t socket_inode(int fd)
{
	struct stat status;
	return !fstat(fd, &status) && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

static int remember(int fd)
{
	if (fd >= 0 && fd < REMEMBERED_MAX)
		socket_inodes[fd] = socket_inode(fd);
	return fd;
}

/* A child's copy would keep a connection open after we closed it, or died. The numbers stay taken,
 * since the child's copy of libfabric may still close them. */
static void let_go_in_child(void)
{
	int blank = -1;
	for (int fd = 0; fd < REMEMBERED_MAX; fd++) {
		ino_t inode = socket_inodes[fd];
		if (!inode || inode != socket_inode(fd))
			continue;
		if (blank < 0)
			blank = open("/dev/null", O_RDWR | O_CLOEXEC);
		dup3(blank, fd, O_CLOEXEC);
	}
	if (blank >= 0)
		close(blank);
}

static int own_socket(int family, int type, int protocol)
{
	return ours ? remember(socket(family, type | SOCK_CLOEXEC, protocol))
		    : socket(family, type, protocol);
}

static int own_accept(int listener, struct sockaddr *address, socklen_t *length)
{
	return ours ? remember(accept4(listener, address, length, SOCK_CLOEXEC))
		    : accept(listener, address, length);
}

static int own_socketpair(int family, int type, int protocol, int fds[2])
{
	return socketpair(family, type | (ours ? SOCK_CLOEXEC : 0), protocol, fds);
}

static int own_epoll_create(int size)
{
	return ours ? epoll_create1(EPOLL_CLOEXEC) : epoll_create(size);
}

static int own_pipe(int fds[2])
{
	return ours ? pipe2(fds, O_CLOEXEC) : pipe(fds);
}

static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, let_go_in_child);
}

void ry_descriptors_watch(void)
{
	static const struct ry_import imports[] = {
		{ "socket", (void (*)(void))own_socket },
		{ "accept", (void (*)(void))own_accept },
		{ "socketpair", (void (*)(void))own_socketpair },
		{ "epoll_create", (void (*)(void))own_epoll_create },
		{ "pipe", (void (*)(void))own_pipe },
		{ 0 },
	};
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, watch_forks);
	ry_imports_replace(imports);
}
