#include "cli/collective/libraries.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <link.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"

#define NCCL_LIBRARY "libnccl.so.2"

struct symbol {
	const char *name;
	size_t offset;
};

#define QUOTE(name) #name
#define CUDA_SYMBOL(function) { QUOTE(function), offsetof(struct ry_cuda, function) },
#define NCCL_SYMBOL(function) { QUOTE(function), offsetof(struct ry_nccl, function) },

static const struct symbol cuda_symbols[] = { RY_CUDA_CALLS(CUDA_SYMBOL){ 0 } };
static const struct symbol nccl_symbols[] = { RY_NCCL_CALLS(NCCL_SYMBOL){ 0 } };

/* Returns the name of a missing symbol, or NULL. */
static const char *bind_symbols(void *library, const struct symbol *symbol, void *table)
{
	for (; symbol->name; symbol++) {
		void *address = dlsym(library, symbol->name);
		if (!address)
			return symbol->name;
		memcpy((char *)table + symbol->offset, (const void *)&address, sizeof(address));
	}
	return NULL;
}

const char *ry_cuda_error(const struct ry_cuda *cuda, CUresult error)
{
	const char *text = NULL;
	return cuda->cuGetErrorString(error, &text) == CUDA_SUCCESS ? text : "unknown error";
}

bool ry_cuda_load(struct ry_cuda *cuda)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
	if (!library) {
		RY_WARN("no GPU to run NCCL on: the NVIDIA driver did not load (%s). 'railyard bench' needs none.",
			dlerror());
		return false;
	}
	const char *missing = bind_symbols(library, cuda_symbols, cuda);
	if (missing) {
		RY_WARN("the NVIDIA driver is too old: it lacks %s", missing);
		return false;
	}
	CUresult error = cuda->cuInit(0);
	if (error)
		RY_WARN("no GPU to run NCCL on: %s. Check nvidia-smi and CUDA_VISIBLE_DEVICES.",
			ry_cuda_error(cuda, error));
	return !error;
}

static void *load_nccl(const char *path, struct ry_nccl *nccl)
{
	void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	if (!library) {
		RY_WARN("cannot load NCCL: %s", dlerror());
		return NULL;
	}
	const char *missing = bind_symbols(library, nccl_symbols, nccl);
	if (!missing)
		return library;
	RY_WARN("%s is not NCCL 2.19 or later: it lacks %s", path, missing);
	return NULL;
}

static bool find_under(const char *prefix, int length, char *path)
{
	char pattern[PATH_MAX];
	(void)snprintf(pattern, sizeof(pattern),
		       "%.*s/lib*/python3*/*-packages/nvidia/nccl/lib/" NCCL_LIBRARY, length,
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
	for (size_t i = 0; i < sizeof(places) / sizeof(*places); i++) {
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
	if (wanted && stat(wanted, &status) != 0) {
		RY_WARN("cannot load NCCL from '%s': %m", wanted);
		return false;
	}
	if (wanted) {
		(void)snprintf(path, PATH_MAX, "%s%s%s", wanted[0] == '/' ? "" : "./", wanted,
			       S_ISDIR(status.st_mode) ? "/" NCCL_LIBRARY : "");
		return true;
	}
	(void)snprintf(path, PATH_MAX, NCCL_LIBRARY);
	if (dlopen(NCCL_LIBRARY, RTLD_NOW | RTLD_LOCAL) || find_in_python(path))
		return true;
	RY_WARN("found no " NCCL_LIBRARY
		" on the loader's path or in a Python environment; name it with --nccl PATH");
	return false;
}

bool ry_nccl_find(const char *wanted, struct ry_nccl_file *file)
{
	struct ry_nccl nccl;
	char path[PATH_MAX];
	void *library = choose_nccl(wanted, path) ? load_nccl(path, &nccl) : NULL;
	if (!library)
		return false;
	struct link_map *map;
	int version;
	if (dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) || !realpath(map->l_name, file->path) ||
	    nccl.ncclGetVersion(&version)) {
		RY_WARN("cannot tell which NCCL %s is", path);
		return false;
	}
	(void)snprintf(file->version, sizeof(file->version), "%d.%d.%d", version / 10000,
		       version / 100 % 100, version % 100);
	return true;
}

static int copy_to_memory(int original)
{
	int copy = memfd_create(NCCL_LIBRARY, 0);
	if (copy < 0)
		return -1;
	off_t offset = 0;
	ssize_t sent = 1;
	while (sent > 0)
		sent = sendfile(copy, original, &offset, INT_MAX / 2);
	if (sent == 0)
		return copy;
	close(copy);
	return -1;
}

bool ry_nccl_copy(const char *path, int *descriptors, int ranks)
{
	for (int rank = 0; rank < ranks; rank++) {
		descriptors[rank] = rank ? copy_to_memory(descriptors[0]) : open(path, O_RDONLY);
		if (descriptors[rank] < 0) {
			RY_WARN("cannot give rank %d its own copy of %s: %m", rank, path);
			return false;
		}
	}
	return true;
}

bool ry_nccl_load_copy(int descriptor, struct ry_nccl *nccl)
{
	char path[32];
	(void)snprintf(path, sizeof(path), "/proc/self/fd/%d", descriptor);
	return load_nccl(path, nccl) != NULL;
}
