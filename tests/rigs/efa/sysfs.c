/* Shows the invented machine's part of sysfs in place of the real one. That needs no privileges,
 * and leaves a real GPU in sight. */
#include "rigs/efa/device.h"

#include "base/file.h"

#include <dirent.h>
#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The invented machine has the PCI domain of the fake GPUs. */
static const char *const invented[] = {
	"/sys/class/infiniband",     "/sys/bus/pci/drivers/efa", "/sys/devices/virtual/dmi",
	"/sys/bus/pci/devices/5718", "/sys/class/pci_bus/5718",	 "/sys/devices/pci5718",
};

static const char *divert(const char *path, struct ry_file_path *room)
{
	for (size_t i = 0; path && i < sizeof(invented) / sizeof(*invented); i++) {
		if (!strncmp(path, invented[i], strlen(invented[i]))) {
			*room = ry_path("%s%s", efa_folder(), path);
			return room->text;
		}
	}
	return path;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments form a declaration. */
#define DIVERT(type, name, parameters, ...) \
	EFA_EXPORT type diverted_##name parameters __asm__(#name); \
	type diverted_##name parameters \
	{ \
		struct ry_file_path room; \
		type(*real) parameters = dlsym(RTLD_NEXT, #name); \
		path = divert(path, &room); \
		return real(__VA_ARGS__); \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

DIVERT(int, open, (const char *path, int flags, mode_t mode), path, flags, mode)
DIVERT(FILE *, fopen, (const char *path, const char *mode), path, mode)
DIVERT(FILE *, fopen64, (const char *path, const char *mode), path, mode)
DIVERT(DIR *, opendir, (const char *path), path)
DIVERT(int, access, (const char *path, int mode), path, mode)
DIVERT(ssize_t, readlink, (const char *path, char *to, size_t size), path, to, size)
DIVERT(int, glob, (const char *path, int flags, void *on_error, glob_t *found), path, flags,
       on_error, found)

/* The answer is a path of sysfs again. The C library's other name for it is not diverted. */
EFA_EXPORT char *diverted_realpath(const char *path, char *resolved) __asm__("realpath");
char *diverted_realpath(const char *path, char *resolved)
{
	struct ry_file_path room;
	const char *diverted = divert(path, &room);
	char *answer = canonicalize_file_name(diverted);
	if (!answer)
		return NULL;
	const char *kept = answer + (diverted == path ? 0 : strlen(efa_folder()));
	size_t size = strlen(kept) + 1;
	if (!resolved)
		return memmove(answer, kept, size);
	memcpy(resolved, kept, size);
	free(answer);
	return resolved;
}

EFA_EXPORT char *fortified_realpath(const char *path, char *resolved) __asm__("__realpath_chk")
	__attribute__((alias("realpath")));
