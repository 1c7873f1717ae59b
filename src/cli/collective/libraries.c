/* Finds and loads NCCL and the CUDA driver. */
#include "cli/collective/libraries.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "cli/output.h"
#include "gpu/gpu.h"

#define NCCL_LIBRARY "libnccl.so.2"

const char *ry_cuda_error(const struct ry_bench_cuda *cuda, CUresult error)
{
	const char *text = NULL;
	return cuda->cuGetErrorString(error, &text) == CUDA_SUCCESS ? text : "unknown error";
}

void ry_cuda_load(struct ry_bench_cuda *cuda)
{
	static const char *const names[] = { RY_CUDA_CALLS(RY_CUDA_NAME) NULL };
	char reason[RY_GPU_REASON_MAX];
	if (ry_cuda_bind(cuda, names, true, reason))
		RY_DIE("no GPU to run NCCL on: %s. 'railyard bench' needs none.", reason);
	CUresult error = cuda->cuInit(0);
	if (error)
		RY_DIE("no GPU to run NCCL on: %s. Check nvidia-smi and CUDA_VISIBLE_DEVICES.",
		       ry_cuda_error(cuda, error));
}

void *ry_nccl_load(const char *path, struct ry_nccl *nccl)
{
	void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	if (!library) {
		const char *error = dlerror();
		RY_DIE("cannot load NCCL: %s%s", error,
		       strstr(error, "libstdc++")
			       ? ". Put the folder of the libstdc++ that came with it on LD_LIBRARY_PATH."
			       : "");
	}
	const char *missing = NULL;
#define LOOK_UP(call) missing = (nccl->call = dlsym(library, #call)) ? missing : #call;
	RY_NCCL_CALLS(LOOK_UP)
	if (missing)
		RY_DIE("%s is not NCCL 2.19 or later: it lacks %s", path, missing);
	return library;
}

const struct ry_kernels *ry_kernels_load(const char *path)
{
	void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	const struct ry_kernels *kernels = library ? dlsym(library, "ry_kernels_v1") : NULL;
	if (!kernels)
		RY_DIE("cannot load the one-sided patterns: %s", dlerror());
	return kernels;
}

static bool find_under(const char *prefix, int length, const char *below, char *path)
{
	char pattern[PATH_MAX];
	RY_PRINT(pattern, "%.*s%s/lib*/python3*/*-packages/nvidia/nccl/lib/" NCCL_LIBRARY, length,
		 prefix, below);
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
			int length = (int)strcspn(list, ":");
			if (length && find_under(list, length, places[i].to_prefix, path))
				return true;
			list += length + (list[length] == ':');
		}
	}
	return false;
}

void ry_nccl_find(const char *wanted, char path[PATH_MAX], char version[32])
{
	char name[PATH_MAX] = NCCL_LIBRARY;
	struct stat status;
	if (wanted && stat(wanted, &status) != 0)
		RY_DIE("cannot load NCCL from '%s': %m", wanted);
	if (wanted)
		RY_PRINT(name, "%s%s%s", wanted[0] == '/' ? "" : "./", wanted,
			 S_ISDIR(status.st_mode) ? "/" NCCL_LIBRARY : "");
	else if (!dlopen(name, RTLD_NOW | RTLD_LOCAL) && !find_in_python(name))
		RY_DIE("found no %s on the loader's path or in a Python environment; name it with --nccl PATH",
		       name);
	struct ry_nccl nccl;
	struct link_map *map;
	int number;
	if (dlinfo(ry_nccl_load(name, &nccl), RTLD_DI_LINKMAP, (void *)&map) ||
	    !realpath(map->l_name, path) || nccl.ncclGetVersion(&number))
		RY_DIE("cannot tell which NCCL %s is", name);
	(void)snprintf(version, 32, "%d.%d.%d", number / 10000, number / 100 % 100, number % 100);
}

int ry_copy_library(const char *path)
{
	int original = open(path, O_RDONLY | O_CLOEXEC);
	int copy = original < 0 ? -1 : memfd_create(NCCL_LIBRARY, 0);
	ssize_t sent = copy < 0 ? -1 : 1;
	while (sent > 0)
		sent = sendfile(copy, original, NULL, INT_MAX / 2);
	if (sent < 0)
		RY_DIE("cannot give a rank its own copy of %s: %m", path);
	close(original);
	return copy;
}
