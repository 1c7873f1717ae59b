/* Chooses a libfabric: the host's if it is new enough, since only that knows the host's NICs, and
 * otherwise the one that a release bundles. */
#include "ofi/library.h"

#include "base/log.h"
#include "base/own_files.h"
#include "base/settings.h"
#include "config.h"

#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <pthread.h>
#include <rdma/fabric.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SONAME "libfabric.so.1"
#define BUNDLED "librailyard-fabric.so"
#define EXIT_HOOK "railyard-exit-hook.so"
#define OLDEST FI_VERSION(OLDEST_LIBFABRIC_MAJOR, OLDEST_LIBFABRIC_MINOR)
/* Every libfabric has it, and the libraries that wrap one leave it alone. */
#define LANDMARK "fi_getparams"

/* Their installers leave it to a module or a profile script to tell the loader. */
static const char *const vendors_folders[] = {
	"/opt/amazon/efa/{lib64,lib}",
	"/opt/cray/libfabric/{default,*}/{lib64,lib}",
	"/opt/libfabric/{lib64,lib}",
};
#define LOCAL_FOLDERS "/usr/local/{lib64,lib}"

static struct ry_fabric_library chosen;

#define PASS_OVER(...) \
	ry_text_add(chosen.passed_over, sizeof(chosen.passed_over), "; ", __VA_ARGS__)
#define REJECT(...) (chosen.host_has_unfit = true, PASS_OVER(__VA_ARGS__))

static bool take(const char *name, int flags)
{
	Dl_info place;
	void *handle = dlopen(name, RTLD_NOW | RTLD_LOCAL | flags);
	if (!handle) {
		const char *error = dlerror();
		static const char absent[] = SONAME ": cannot open shared object file";
		if (error && strncmp(error, absent, strlen(absent)) != 0)
			REJECT("%.120s does not load: %.200s", name, error);
		return false;
	}
	__typeof__(fi_version) *version = dlsym(handle, "fi_version");
	if (!version || !dladdr(version, &place)) {
		REJECT("%.200s is not libfabric", name);
	} else if (version() < OLDEST) {
		REJECT("%.200s is %u.%u, and %u.%u is the oldest that will do", place.dli_fname,
		       FI_MAJOR(version()), FI_MINOR(version()), FI_MAJOR(OLDEST),
		       FI_MINOR(OLDEST));
	} else {
		chosen.handle = handle;
		memcpy(chosen.file, ry_path("%s", place.dli_fname).text, sizeof(chosen.file));
		return true;
	}
	dlclose(handle); /* Or a later request for its soname, such as MPI's, would get it. */
	return false;
}

static int newest_first(const void *a, const void *b)
{
	return strverscmp(*(char *const *)b, *(char *const *)a);
}

static bool take_from(const char *folders)
{
	glob_t files = { 0 };
	bool taken = false;
	if (!glob(ry_path("%s/" SONAME, folders).text, GLOB_BRACE | GLOB_NOSORT, NULL, &files))
		qsort((void *)files.gl_pathv, files.gl_pathc, sizeof(char *), newest_first);
	for (size_t i = 0; !taken && i < files.gl_pathc; i++)
		taken = take(files.gl_pathv[i], 0);
	globfree(&files);
	return taken;
}

static bool take_a_vendors(void)
{
	for (size_t i = 0; i < sizeof(vendors_folders) / sizeof(*vendors_folders); i++)
		if (take_from(vendors_folders[i]))
			return true;
	return false;
}

static bool has_libfabric(const char *folder, size_t length)
{
	return !access(ry_path("%.*s/" SONAME, (int)length, folder).text, F_OK);
}

static bool is_on_the_users_path(void)
{
	for (const char *at = getenv("LD_LIBRARY_PATH"); at && *at; at += strspn(at, ":;")) {
		if (has_libfabric(at, strcspn(at, ":;")))
			return true;
		at += strcspn(at, ":;");
	}
	return false;
}

/* The folders that the loader searches on our behalf, in order; or NULL. Free it. */
static Dl_serinfo *search_path(void)
{
	Dl_info place;
	void *self;
	Dl_serinfo size;
	if (!dladdr1(&chosen, &place, &self, RTLD_DL_LINKMAP) ||
	    dlinfo(self, RTLD_DI_SERINFOSIZE, &size))
		return NULL;
	Dl_serinfo *path = malloc(size.dls_size);
	if (path) {
		path->dls_size = size.dls_size;
		path->dls_cnt = size.dls_cnt;
	}
	if (path && !dlinfo(self, RTLD_DI_SERINFO, path))
		return path;
	free(path);
	return NULL;
}

/* It looks and does not load, as the libraries of a libfabric may leave signal handlers behind. */
static bool loader_falls_to_the_distributions(void)
{
	void *loaded = dlopen(SONAME, RTLD_NOW | RTLD_NOLOAD);
	if (loaded)
		dlclose(loaded);
	Dl_serinfo *path = loaded || is_on_the_users_path() ? NULL : search_path();
	const char *first = NULL;
	for (unsigned i = 0; path && !first && i < path->dls_cnt; i++) {
		const char *folder = (path->dls_serpath + i)->dls_name;
		first = has_libfabric(folder, strlen(folder)) ? folder : NULL;
	}
	bool falls = first && ry_is_system_folder(first);
	free(path);
	return falls;
}

static bool take_the_hosts(void)
{
	/* Beside a global one, no other will work: its calls to itself would bind to that. */
	Dl_info place;
	void *global = dlsym(RTLD_DEFAULT, LANDMARK);
	if (global && dladdr(global, &place)) {
		chosen.is_global = take(place.dli_fname, RTLD_NOLOAD);
		if (!chosen.is_global)
			REJECT("the application has its own libfabric, which rules out the host's others");
		return chosen.is_global;
	}
	/* The distribution's often comes with some other package, and lacks the host's fabric. */
	bool vendors_first = loader_falls_to_the_distributions();
	if ((!vendors_first && take(SONAME, 0)) || take_a_vendors())
		return true;
	chosen.replaces_a_vendors = vendors_first && chosen.host_has_unfit;
	bool taken = (vendors_first && take(SONAME, 0)) || take_from(LOCAL_FOLDERS);
	chosen.replaces_a_vendors &= taken;
	if (!taken && !chosen.host_has_unfit)
		PASS_OVER("neither the loader's path nor a vendor's folder has " SONAME);
	return taken;
}

static void take_the_bundled(void)
{
	struct ry_file_path path = ry_own_file(BUNDLED);
	if (access(path.text, F_OK))
		PASS_OVER("this install bundles none");
	else
		chosen.is_bundled = take(path.text, 0);
}

static void choose(void)
{
	uint64_t wanted = ry_setting_value("RAILYARD_LIBFABRIC", environ);
	if (wanted != RY_LIBFABRIC_BUNDLED && take_the_hosts()) {
		if (!chosen.replaces_a_vendors)
			*chosen.passed_over = '\0';
	} else {
		if (wanted != RY_AUTO)
			PASS_OVER("RAILYARD_LIBFABRIC is %s",
				  wanted == RY_LIBFABRIC_HOST ? "host" : "bundled");
		if (wanted != RY_LIBFABRIC_HOST)
			take_the_bundled();
	}
	(void)dlerror(); /* The application's next error is its own. */
}

const struct ry_fabric_library *ry_fabric_library(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, choose);
	return &chosen;
}

int ry_fabric_library_check(void)
{
	if (ry_fabric_library()->handle)
		return 0;
	RY_WARN("found no libfabric to use: %s. Install libfabric %u.%u or later, and put its folder "
		"on LD_LIBRARY_PATH.",
		chosen.passed_over, FI_MAJOR(OLDEST), FI_MINOR(OLDEST));
	return -ENODEV;
}

/* The loader ends a library before those that it links, and promises no other order. So the hook,
 * which links libfabric, makes the call. It must not bring a second libfabric with it. */
static bool call_from_hook(void (*function)(void))
{
	void *by_soname = dlopen(SONAME, RTLD_NOW | RTLD_NOLOAD);
	struct ry_file_path path = ry_own_file(EXIT_HOOK);
	void *hook = by_soname == chosen.handle && *path.text ? dlopen(path.text, RTLD_NOW) : NULL;
	__typeof__(ry_exit_hook_set) *set = hook ? dlsym(hook, "ry_exit_hook_set") : NULL;
	if (by_soname)
		dlclose(by_soname);
	if (set)
		set(function);
	(void)dlerror();
	return set;
}

void ry_fabric_call_at_exit(void (*function)(void))
{
	static bool arranged;
	/* The bundled one has no destructor. atexit is the last resort, because it comes before
	 * the application's older handlers, which may still use NCCL. */
	if (!arranged && ry_fabric_library()->handle && !chosen.is_bundled &&
	    !call_from_hook(function))
		(void)atexit(function);
	arranged = true;
}
