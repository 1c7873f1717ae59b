/* Tells libfabric's new descriptors from those that other threads open meanwhile, by their shape.
 * One that cannot be recognised is left alone: it holds no connection. */
#include "base/file.h"
#include "ofi/internal.h"
#include "ofi/sockets.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

/* New descriptors get the lowest free numbers, and an endpoint needs about ten. */
#define FREE_NUMBERS 128
#define INODE_BATCH 1024

void ry_cloexec_begin(struct ry_cloexec *before)
{
	*before = (struct ry_cloexec){ 0 };
	for (int room = 0, free_numbers = 0; free_numbers < FREE_NUMBERS; before->count++) {
		if (before->count == room) {
			room = 2 * room + 2 * FREE_NUMBERS;
			bool *larger = realloc(before->inheritable, (size_t)room * sizeof(bool));
			if (!larger)
				return;
			before->inheritable = larger;
		}
		int flags = fcntl(before->count, F_GETFD);
		before->inheritable[before->count] = !flags;
		free_numbers += flags < 0;
	}
}

/* The inode of an unnamed Unix socket in that mode; 0 for anything else. */
static ino_t end_of_pair(int fd, bool blocking)
{
	struct sockaddr_un name = { 0 };
	bool fits = !getpeername(fd, (struct sockaddr *)&name, &(socklen_t){ sizeof(name) }) &&
		    name.sun_family == AF_UNIX && !name.sun_path[0] && !name.sun_path[1] &&
		    !(fcntl(fd, F_GETFL) & O_NONBLOCK) == blocking;
	return fits ? ry_socket_inode(fd) : 0;
}

/* The ends of a pair get consecutive inodes, which each CPU draws from a batch of its own. */
static bool follows(ino_t second, ino_t first)
{
	return second == first + 1 || (first % INODE_BATCH == 0 && second % INODE_BATCH == 1);
}

/* libfabric's wake-up pairs have a non-blocking first end and a blocking second one. */
static void mark_if_pair(int reader, const int *fresh, int count)
{
	ino_t inode = end_of_pair(reader, false);
	for (int i = 0; inode && i < count; i++) {
		if (follows(end_of_pair(fresh[i], true), inode)) {
			fcntl(reader, F_SETFD, FD_CLOEXEC);
			fcntl(fresh[i], F_SETFD, FD_CLOEXEC);
			return;
		}
	}
}

/* Whether it is an epoll set that watches a marked pair. Not every kernel lists the members. */
static bool watches_a_pair(int fd)
{
	char line[160];
	FILE *members = fopen(ry_path("/proc/self/fdinfo/%d", fd).text, "re");
	bool found = false;
	while (members && !found && fgets(line, sizeof(line), members)) {
		const char *inode = strstr(line, "ino:");
		if (strncmp(line, "tfd:", 4) != 0 || !inode)
			continue;
		int member = (int)strtol(line + 4, NULL, 10);
		ino_t listed = strtoull(inode + 4, NULL, 16);
		found = listed && fcntl(member, F_GETFD) == FD_CLOEXEC &&
			end_of_pair(member, false) == listed;
	}
	if (members)
		(void)fclose(members);
	return found;
}

void ry_cloexec_end(struct ry_cloexec *before)
{
	int fresh[FREE_NUMBERS], count = 0;
	for (int fd = 0; fd < before->count && count < FREE_NUMBERS; fd++)
		if (!before->inheritable[fd] && !fcntl(fd, F_GETFD))
			fresh[count++] = fd;
	free(before->inheritable);
	for (int i = 0; i < count; i++)
		mark_if_pair(fresh[i], fresh, count);
	for (int i = 0; i < count; i++)
		if (!fcntl(fresh[i], F_GETFD) && watches_a_pair(fresh[i]))
			fcntl(fresh[i], F_SETFD, FD_CLOEXEC);
}
