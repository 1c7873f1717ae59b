/* Stands in for the linker: each function of libfabric that we call passes the call on to the
 * library that was chosen. The rest of its interface is inline, or goes through the objects that
 * these return. */
#include "ofi/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

/* The symbol versions are those of the oldest supported release, whatever the headers' is. They
 * cover no field of fi_info that came later. */
#define IMPORTS(X) \
	X(fi_dupinfo, "FABRIC_1.3") \
	X(fi_fabric, "FABRIC_1.1") \
	X(fi_freeinfo, "FABRIC_1.3") \
	X(fi_freeparams, "FABRIC_1.0") \
	X(fi_getinfo, "FABRIC_1.3") \
	X(fi_getparams, "FABRIC_1.0") \
	X(fi_param_get, "FABRIC_1.0") \
	X(fi_strerror, "FABRIC_1.0") \
	X(fi_version, "FABRIC_1.0")

#define DECLARE(name, version) __typeof__(name) *(name);
static struct {
	IMPORTS(DECLARE)
} real;

/* A library that wraps a function of the global libfabric, such as a tracer, keeps its place. */
static void *find(const struct ry_fabric_library *library, const char *name, const char *version)
{
	void *newest = dlsym(library->handle, name);
	void *first = library->is_global ? dlsym(RTLD_DEFAULT, name) : newest;
	void *versioned = first == newest ? dlvsym(library->handle, name, version) : NULL;
	return versioned ? versioned : first;
}

static void bind_all(void)
{
	const struct ry_fabric_library *library = ry_fabric_library();
	if (!library->handle)
		return;
#define BIND(name, version) real.name = find(library, #name, version);
	IMPORTS(BIND)
	(void)dlerror();
}

static pthread_once_t bound = PTHREAD_ONCE_INIT;

/* Without a libfabric, every call fails. */
#define CALL(name, failure, ...) \
	(pthread_once(&bound, bind_all), real.name ? real.name(__VA_ARGS__) : (failure))

struct fi_info *fi_dupinfo(const struct fi_info *info)
{
	return CALL(fi_dupinfo, NULL, info);
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	return CALL(fi_fabric, -FI_ENODEV, attr, fabric, context);
}

void fi_freeinfo(struct fi_info *info)
{
	CALL(fi_freeinfo, (void)0, info);
}

void fi_freeparams(struct fi_param *params)
{
	CALL(fi_freeparams, (void)0, params);
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
	       const struct fi_info *hints, struct fi_info **info)
{
	return CALL(fi_getinfo, -FI_ENODATA, version, node, service, flags, hints, info);
}

int fi_getparams(struct fi_param **params, int *count)
{
	return CALL(fi_getparams, -FI_ENODEV, params, count);
}

int fi_param_get(struct fi_provider *provider, const char *param_name, void *value)
{
	return CALL(fi_param_get, -FI_ENOENT, provider, param_name, value);
}

const char *fi_strerror(int errnum)
{
	return CALL(fi_strerror, "there is no libfabric", errnum);
}

uint32_t fi_version(void)
{
	return CALL(fi_version, 0, );
}
