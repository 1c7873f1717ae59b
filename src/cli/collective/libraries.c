/* Finds and loads NCCL and the CUDA driver. */
#include "cli/collective/libraries.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/arguments.h"
#include "cli/output.h"
#include "gpu/driver.h"

#define NCCL_LIBRARY "libnccl.so.2"

const char *ry_cuda_error(const struct ry_bench_cuda *cuda, CUresult error)
{
	const char *text = NULL;
	return cuda->cuGetErrorString(error, &text) == CUDA_SUCCESS ? text : "unknown error";
}

bool ry_cuda_load(struct ry_bench_cuda *cuda)
{
	static const char *const names[] = { RY_CUDA_CALLS(RY_CUDA_NAME) NULL };
	char reason[RY_GPU_REASON_MAX];
	if (ry_cuda_bind(cuda, names, true, reason))
		return RY_REFUSE("no GPU to run NCCL on: %s. 'railyard bench' needs none.", reason);
	CUresult error = cuda->cuInit(0);
	return !error ||
	       RY_REFUSE("no GPU to run NCCL on: %s. Check nvidia-smi and CUDA_VISIBLE_DEVICES.",
			 ry_cuda_error(cuda, error));
}

void *ry_nccl_load(const char *path, struct ry_nccl *nccl)
{
	void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	if (!library) {
		const char *error = dlerror();
		RY_WARN("cannot load NCCL: %s%s", error,
			strstr(error, "libstdc++")
				? ". Put the folder of the libstdc++ that came with it on LD_LIBRARY_PATH."
				: "");
		return NULL;
	}
	const char *missing = NULL;
#define LOOK_UP(call) missing = (nccl->call = dlsym(library, #call)) ? missing : #call;
	RY_NCCL_CALLS(LOOK_UP)
	if (missing)
		RY_WARN("%s is not NCCL 2.19 or later: it lacks %s", path, missing);
	return missing ? NULL : library;
}

static bool find_under(const char *prefix, int length, char *path)
{
	char pattern[PATH_MAX];
	RY_PRINT(pattern, "%.*s/lib*/python3*/*-packages/nvidia/nccl/lib/" NCCL_LIBRARY, length,
		 prefix);
	glob_t matches = { 0 };
	bool found = glob(pattern, 0, NULL, &matches) == 0;
	if (found)
		(void)snprintf(path, PATH_MAX, "%s", matches.gl_pathv[0]);
	globfree(&matches);
	return found;
}

/* An environment is active, or else has its bin folder on PATH. */
static bool find_in_python(char *path)
{
	static const struct {
		const char *variable, *to_prefix;
	} places[] = {
		{ "VIRTUAL_ENV", "" },
		{ "CONDA_PREFIX", "" },
		{ "PATH", "/.." },
		{ "HOME", "/.local" },
	};
	for (size_t i = 0; i < RY_COUNT(places); i++) {
		const char *list = getenv(places[i].variable);
		while (list && *list) {
			char prefix[PATH_MAX];
			int length = (int)strcspn(list, ":");
			int total = snprintf(prefix, sizeof(prefix), "%.*s%s", length, list,
					     places[i].to_prefix);
			if (length && find_under(prefix, total, path))
				return true;
			list += length + (list[length] == ':');
		}
	}
	return false;
}

static bool choose_nccl(const char *wanted, char *path)
{
	struct stat status;
	if (wanted && stat(wanted, &status) != 0)
		return RY_REFUSE("cannot load NCCL from '%s': %m", wanted);
	if (wanted) {
		(void)snprintf(path, PATH_MAX, "%s%s%s", wanted[0] == '/' ? "" : "./", wanted,
			       S_ISDIR(status.st_mode) ? "/" NCCL_LIBRARY : "");
		return true;
	}
	(void)snprintf(path, PATH_MAX, NCCL_LIBRARY);
	if (dlopen(NCCL_LIBRARY, RTLD_NOW | RTLD_LOCAL) || find_in_python(path))
		return true;
	return RY_REFUSE(
		"found no " NCCL_LIBRARY
		" on the loader's path or in a Python environment; name it with --nccl PATH");
}

bool ry_nccl_find(const char *wanted, struct ry_nccl_file *file)
{
	struct ry_nccl nccl;
	char path[PATH_MAX];
	void *library = choose_nccl(wanted, path) ? ry_nccl_load(path, &nccl) : NULL;
	if (!library)
		return false;
	struct link_map *map;
	int version;
	if (dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) || !realpath(map->l_name, file->path) ||
	    nccl.ncclGetVersion(&version))
		return RY_REFUSE("cannot tell which NCCL %s is", path);
	RY_PRINT(file->version, "%d.%d.%d", version / 10000, version / 100 % 100, version % 100);
	return true;
}

int ry_copy_library(const char *path)
{
	int original = open(path, O_RDONLY | O_CLOEXEC);
	int copy = original < 0 ? -1 : memfd_create(NCCL_LIBRARY, 0);
	ssize_t sent = copy < 0 ? -1 : 1;
	while (sent > 0)
		sent = sendfile(copy, original, NULL, INT_MAX / 2);
	if (sent < 0)
		RY_WARN("cannot give a rank its own copy of %s: %m", path);
	if (sent < 0 && copy >= 0)
		close(copy);
	if (original >= 0)
		close(original);
	return sent < 0 ? -1 : copy;
}
