/* gdrcopy.h on libgdrapi 2. */
#include "gpu/gdrcopy.h"

#include "base/numbers.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>

#define GPU_PAGE (64 * RY_KIB)

struct gdr_handle {
	unsigned long value;
};

static struct {
	void *(*open)(void);
	int (*pin_buffer)(void *driver, unsigned long start, size_t bytes, uint64_t token,
			  uint32_t space, struct gdr_handle *handle);
	int (*unpin_buffer)(void *driver, struct gdr_handle handle);
	int (*map)(void *driver, struct gdr_handle handle, void **pages, size_t bytes);
	int (*unmap)(void *driver, struct gdr_handle handle, void *pages, size_t bytes);
	int (*copy_to_mapping)(struct gdr_handle handle, void *to, const void *from, size_t bytes);
	int (*copy_from_mapping)(struct gdr_handle handle, void *to, const void *from,
				 size_t bytes);
} gdr;

/* The library keeps its mappings in a list that has no lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *driver;

static const char *start(void)
{
	static const char *const names[] = {
		"gdr_open",  "gdr_pin_buffer",	    "gdr_unpin_buffer",	     "gdr_map",
		"gdr_unmap", "gdr_copy_to_mapping", "gdr_copy_from_mapping", NULL
	};
	void *library = dlopen("libgdrapi.so.2", RTLD_NOW);
	if (!library)
		return "GDRCopy (libgdrapi.so.2) is not installed";
	if (ry_bind_calls(library, &gdr, names))
		return "libgdrapi.so.2 is not GDRCopy 2";
	driver = gdr.open();
	return driver ? NULL : "GDRCopy cannot open its driver, /dev/gdrdrv";
}

int ry_gdrcopy_start(char reason[static RY_GPU_REASON_MAX])
{
	pthread_mutex_lock(&lock);
	const char *obstacle = driver ? NULL : start();
	pthread_mutex_unlock(&lock);
	if (obstacle)
		(void)snprintf(reason, RY_GPU_REASON_MAX, "%s", obstacle);
	return obstacle ? -ENODEV : 0;
}

/* It returns an errno, or -1. */
static int error_of(int result)
{
	return result < 0 ? -EIO : -result;
}

int ry_gpu_map(void *start, size_t length, struct ry_gpu_mapping *mapping)
{
	size_t lead = (uintptr_t)start % GPU_PAGE, bytes = ry_round_up(lead + length, GPU_PAGE);
	struct gdr_handle handle;
	void *pages;
	pthread_mutex_lock(&lock);
	int result = gdr.pin_buffer(driver, (uintptr_t)start - lead, bytes, 0, 0, &handle);
	if (!result && (result = gdr.map(driver, handle, &pages, bytes)))
		gdr.unpin_buffer(driver, handle);
	pthread_mutex_unlock(&lock);
	if (!result)
		*mapping = (struct ry_gpu_mapping){ handle.value, pages, bytes, lead };
	return error_of(result);
}

void ry_gpu_unmap(struct ry_gpu_mapping *mapping)
{
	if (!mapping->pages)
		return;
	struct gdr_handle handle = { mapping->handle };
	pthread_mutex_lock(&lock);
	gdr.unmap(driver, handle, mapping->pages, mapping->bytes);
	gdr.unpin_buffer(driver, handle);
	pthread_mutex_unlock(&lock);
	*mapping = (struct ry_gpu_mapping){ 0 };
}

int ry_mapping_read(const struct ry_gpu_mapping *mapping, size_t offset, void *to, size_t length)
{
	return error_of(gdr.copy_from_mapping((struct gdr_handle){ mapping->handle }, to,
					      mapping->pages + mapping->lead + offset, length));
}

/* GDRCopy fences only after a store, and only to a write-combined mapping. That is enough on x86.
 * On Arm a signal could overtake its value, and C's fences do not reach as far as the GPU. */
static void order_stores(void)
{
#ifdef __aarch64__
	__asm__ volatile("dmb sy" ::: "memory");
#endif
}

int ry_mapping_write(const struct ry_gpu_mapping *mapping, size_t offset, const void *from,
		     size_t length)
{
	order_stores();
	int result = gdr.copy_to_mapping((struct gdr_handle){ mapping->handle },
					 mapping->pages + mapping->lead + offset, from, length);
	order_stores();
	return error_of(result);
}
