/* The exported functions. Every other libfabric call goes through an object that these return. */
#include "rigs/strict/provider/objects.h"
#include "rigs/strict/provider/real.h"

#include <dlfcn.h>

#define EXPORTED __attribute__((visibility("default")))

/* Present only under LeakSanitizer. */
void __lsan_disable(void) __attribute__((weak));
void __lsan_enable(void) __attribute__((weak));

static _Thread_local bool inside_libfabric;
static struct strict_real real;

static void *next_definition(const char *name)
{
	void *function = dlsym(RTLD_NEXT, name);
	if (!function)
		strict_fail("libfabric's own %s is not loaded after this library", name);
	return function;
}

static void find_real(void)
{
	real.version = next_definition("fi_version");
	real.getinfo = next_definition("fi_getinfo");
	real.fabric = next_definition("fi_fabric");
}

const struct strict_real *strict_real(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, find_real);
	return &real;
}

void strict_enter_libfabric(void)
{
	inside_libfabric = true;
	if (__lsan_disable)
		__lsan_disable();
}

void strict_leave_libfabric(void)
{
	inside_libfabric = false;
	if (__lsan_enable)
		__lsan_enable();
}

static bool emulating(void)
{
	return !inside_libfabric && strict_switches()->variant;
}

EXPORTED uint32_t fi_version(void)
{
	return emulating() ? strict_switches()->variant->release : strict_real()->version();
}

EXPORTED int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
			const struct fi_info *hints, struct fi_info **info)
{
	if (!emulating())
		return strict_real()->getinfo(version, node, service, flags, hints, info);
	*info = NULL;
	if (version > fi_version())
		return -FI_ENOSYS;
	if (node || service)
		return -FI_ENODATA; /* These NICs have no IP address. */
	if (strict_switches()->gpu != STRICT_GPU_NONE)
		strict_gpu_open_driver();
	*info = strict_list_infos(version, hints);
	return *info ? 0 : -FI_ENODATA;
}

EXPORTED int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	return emulating() ? strict_fabric_open(attr, fabric, context)
			   : strict_real()->fabric(attr, fabric, context);
}
