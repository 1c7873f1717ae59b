/* An emulated GDRCopy over the fake CUDA driver. A mapping's address faults, as the GPU's does, so
 * the only way through it is by the library's copies. A misuse ends the process. */
#include "rigs/cuda/driver.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

#define GPU_PAGE 65536
#define REQUIRE(condition) \
	((condition) ? (void)0 : ((void)fputs("fake GDRCopy: " #condition "\n", stderr), abort()))

struct pin {
	uintptr_t start;
	size_t bytes;
	bool is_mapped;
};

/* The real handle is a struct of one long, which is passed as a pointer is. */
#pragma GCC visibility push(default)
void *gdr_open(void);
int gdr_pin_buffer(void *driver, uintptr_t start, size_t bytes, uint64_t token, uint32_t space,
		   struct pin **out);
int gdr_unpin_buffer(void *driver, struct pin *pin);
int gdr_map(void *driver, struct pin *pin, void **pages, size_t bytes);
int gdr_unmap(void *driver, struct pin *pin, void *pages, size_t bytes);
int gdr_copy_to_mapping(const struct pin *pin, void *to, const void *from, size_t bytes);
int gdr_copy_from_mapping(const struct pin *pin, void *to, const void *from, size_t bytes);
int fake_gdrcopy_pins(void);
#pragma GCC visibility pop

static atomic_int pins;

int fake_gdrcopy_pins(void)
{
	return pins;
}

void *gdr_open(void)
{
	return getenv("FAKE_GDRCOPY_LACKS_DRIVER") ? NULL : &pins;
}

int gdr_pin_buffer(void *driver, uintptr_t start, size_t bytes, uint64_t token, uint32_t space,
		   struct pin **out)
{
	REQUIRE(driver == &pins && !token && !space);
	if (!bytes || start % GPU_PAGE || getenv("FAKE_GDRCOPY_REFUSES"))
		return EINVAL;
	*out = malloc(sizeof(**out));
	REQUIRE(*out);
	**out = (struct pin){ start, bytes, false };
	pins++;
	return 0;
}

int gdr_unpin_buffer(void *driver, struct pin *pin)
{
	REQUIRE(driver == &pins && !pin->is_mapped);
	free(pin);
	pins--;
	return 0;
}

int gdr_map(void *driver, struct pin *pin, void **pages, size_t bytes)
{
	REQUIRE(driver == &pins && !pin->is_mapped && bytes == pin->bytes);
	pin->is_mapped = true;
	*pages = (void *)pin->start;
	return 0;
}

int gdr_unmap(void *driver, struct pin *pin, void *pages, size_t bytes)
{
	REQUIRE(driver == &pins && pin->is_mapped && pages == (void *)pin->start);
	REQUIRE(bytes == pin->bytes);
	pin->is_mapped = false;
	return 0;
}

static void *behind(const struct pin *pin, const void *address, size_t bytes)
{
	size_t offset = (uintptr_t)address - pin->start;
	REQUIRE(pin->is_mapped && offset < pin->bytes && bytes <= pin->bytes - offset);
	REQUIRE(fake_cuda_bytes(address));
	return fake_cuda_bytes(address);
}

int gdr_copy_to_mapping(const struct pin *pin, void *to, const void *from, size_t bytes)
{
	uint64_t word;
	if (bytes == sizeof(word) && (uintptr_t)to % sizeof(word) == 0) {
		memcpy(&word, from, sizeof(word));
		atomic_store((_Atomic uint64_t *)behind(pin, to, bytes), word);
	} else {
		memcpy(behind(pin, to, bytes), from, bytes);
	}
	return 0;
}

int gdr_copy_from_mapping(const struct pin *pin, void *to, const void *from, size_t bytes)
{
	memcpy(to, behind(pin, from, bytes), bytes);
	return 0;
}
