/* NCCL opens NCCL_TOPO_FILE anew for each communicator, and child processes inherit the variable.
 * A descriptor's name under /proc would die with us, or name something else in a child. */
#include "base/environment.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "topo/nccl_file.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NCCL_DEFAULT_FILE "/var/run/nvidia-topologyd/virtualTopology.xml"
#define PUBLISHED_PATTERN "*/railyard-topology-[0-9]*/????????????????.xml"

const char *ry_nccl_file_of_user(void)
{
	const char *path = ry_environment_user_value("NCCL_TOPO_FILE");
	if (path && fnmatch(PUBLISHED_PATTERN, path, 0))
		return path;
	return access(NCCL_DEFAULT_FILE, R_OK) ? NULL : NCCL_DEFAULT_FILE;
}

/* Its name can be guessed, so somebody else may have been there first. */
static int make_own_folder(const char *folder)
{
	struct stat status;
	if ((mkdir(folder, 0700) && errno != EEXIST) || lstat(folder, &status))
		return -errno;
	bool own = S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
		   !(status.st_mode & (S_IWGRP | S_IWOTH));
	return own ? 0 : -EPERM;
}

/* Other ranks may be reading the file, or writing it too. */
static int replace_file(const char *path, const char *text)
{
	struct ry_file_path draft = ry_path("%s.XXXXXX", path);
	int file = mkostemp(draft.text, O_CLOEXEC);
	if (file < 0)
		return -errno;
	int error = dprintf(file, "%s", text) < 0 ? -errno : 0;
	if (close(file) && !error)
		error = -errno;
	if (!error && rename(draft.text, path))
		error = -errno;
	if (error)
		(void)unlink(draft.text);
	return error;
}

static int store_under(const char *base, const char *text, char path[PATH_MAX])
{
	struct ry_file_path folder = ry_path("%s/railyard-topology-%u", base, geteuid());
	memcpy(path, ry_path("%s/%016" PRIx64 ".xml", folder.text, ry_text_hash(text)).text,
	       PATH_MAX);
	int error = make_own_folder(folder.text);
	return error ? error : replace_file(path, text);
}

/* /dev/shm comes before /tmp, whose cleaners remove old files from under long jobs. */
static int store(const char *text, char path[PATH_MAX])
{
	const char *bases[] = { getenv("TMPDIR"), "/dev/shm", "/tmp" };
	int error = -ENOENT;
	for (size_t i = 0; error && i < sizeof(bases) / sizeof(*bases); i++)
		if (bases[i] && bases[i][0] == '/')
			error = store_under(bases[i], text, path);
	if (error)
		RY_WARN("cannot store NCCL's topology file in TMPDIR, /dev/shm or /tmp: %s. NCCL may "
			"underrate the network; set TMPDIR to a folder that this user can write.",
			strerror(-error));
	return error;
}

int ry_nccl_file_publish(const struct ry_layout *layout, char path[PATH_MAX])
{
	char *text = NULL;
	size_t length;
	FILE *stream = open_memstream(&text, &length);
	int error = stream ? ry_nccl_file_write(layout, stream) : -ENOMEM;
	if (stream && (ferror(stream) | fclose(stream) || !text))
		error = -ENOMEM;
	if (error)
		RY_WARN("cannot make NCCL's topology file: %s. NCCL may underrate the network.",
			error == -E2BIG ? "this host has more parts than NCCL can hold"
					: "out of memory");
	else
		error = store(text, path);
	free(text);
	return error;
}
