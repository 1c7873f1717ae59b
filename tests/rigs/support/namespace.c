/* Enters a new network namespace, with or without privilege. */
#include "rigs/support/namespace.h"

#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <unistd.h>

static bool write_file(const char *path, const char *text)
{
	int file = open(path, O_WRONLY | O_CLOEXEC);
	if (file < 0)
		return false;
	bool written = write(file, text, strlen(text)) == (ssize_t)strlen(text);
	(void)close(file);
	return written;
}

static bool map_to_root(const char *path, unsigned id)
{
	char line[32];
	(void)snprintf(line, sizeof(line), "0 %u 1", id);
	return write_file(path, line);
}

static bool enter_without_privilege(void)
{
	uid_t user = geteuid();
	gid_t group = getegid();
	return unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0 &&
	       write_file("/proc/self/setgroups", "deny") &&
	       map_to_root("/proc/self/uid_map", user) && map_to_root("/proc/self/gid_map", group);
}

static bool raise_loopback(void)
{
	int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (control < 0)
		return false;
	struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	bool raised = ioctl(control, SIOCSIFFLAGS, &request) == 0;
	(void)close(control);
	return raised;
}

/* Peers that a test kills leave their segments behind. Without this, they just stay. */
static void hide_shared_memory(void)
{
	if (!unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL))
		(void)mount("tmpfs", "/dev/shm", "tmpfs", 0, NULL);
}

bool ry_enter_network_namespace(void)
{
	if (unshare(CLONE_NEWNET) != 0 && !enter_without_privilege())
		return false;
	hide_shared_memory();
	return raise_loopback();
}
