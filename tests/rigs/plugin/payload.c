/* Writes and checks message contents, and maps guarded memory for them. */
#include "rigs/plugin/payload.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "rigs/plugin/expect.h"
#include "rigs/plugin/gpu.h"

/* Payloads are cut from one endless repeat of this noise, so that memcpy and memcmp do the work.
 * Its length is prime: a chunk that lands at the wrong offset does not meet its own bytes. */
#define NOISE_BYTES 262139

static unsigned char noise[NOISE_BYTES];
static pthread_once_t noise_made = PTHREAD_ONCE_INIT;

uint64_t ry_test_seed(void)
{
	const char *text = getenv("TEST_SEED");
	if (!text || !*text) {
		uint32_t fresh = 0;
		RY_EXPECT(getrandom(&fresh, sizeof(fresh), 0) == sizeof(fresh), "no random seed");
		return fresh;
	}
	char *end = NULL;
	uint64_t seed = strtoull(text, &end, 0);
	RY_EXPECT(!*end, "TEST_SEED must be a whole number");
	return seed;
}

/* SplitMix64. */
uint64_t ry_draw(uint64_t *state)
{
	uint64_t value = *state += UINT64_C(0x9e3779b97f4a7c15);
	value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
	return value ^ value >> 31;
}

static void make_noise(void)
{
	uint64_t state = 0;
	for (size_t i = 0; i < NOISE_BYTES; i++)
		noise[i] = (unsigned char)(ry_draw(&state) % RY_BLANK);
}

/* The payload's bytes from `at` on, as far as they lie in one piece. */
static const unsigned char *piece_at(uint64_t id, size_t at, size_t size, size_t *length)
{
	(void)pthread_once(&noise_made, make_noise);
	size_t start = (ry_draw(&id) % NOISE_BYTES + at) % NOISE_BYTES;
	*length = size - at < NOISE_BYTES - start ? size - at : NOISE_BYTES - start;
	return noise + start;
}

void ry_payload_write(unsigned char *data, size_t size, uint64_t id)
{
	data = ry_visible(data);
	for (size_t at = 0, length = 0; at < size; at += length) {
		const unsigned char *piece = piece_at(id, at, size, &length);
		memcpy(data + at, piece, length);
	}
}

static const char *meaning_of(unsigned char byte)
{
	if (byte == RY_BLANK)
		return "never written";
	return byte == RY_SCRIBBLE ? "read after the sender had its buffer back" : "other data";
}

void ry_payload_expect(const unsigned char *data, size_t size, uint64_t id)
{
	data = ry_visible(data);
	for (size_t at = 0, length = 0; at < size; at += length) {
		const unsigned char *piece = piece_at(id, at, size, &length);
		if (memcmp(data + at, piece, length) == 0)
			continue;
		for (size_t i = 0; i < length; i++)
			RY_EXPECT(data[at + i] == piece[i], "byte %zu of %zu is %#x, not %#x: %s",
				  at + i, size, data[at + i], piece[i], meaning_of(data[at + i]));
		RY_FAIL("a message of %zu bytes was still changing after it was done", size);
	}
}

void ry_blank_expect(const unsigned char *data, size_t size, const char *what)
{
	data = ry_visible(data);
	if (!size || (data[0] == RY_BLANK && memcmp(data, data + 1, size - 1) == 0))
		return;
	size_t at = 0;
	while (at < size - 1 && data[at] == RY_BLANK)
		at++;
	RY_FAIL("%s was written: byte %zu of %zu is %#x", what, at, size, data[at]);
}

static size_t page_bytes(void)
{
	return (size_t)sysconf(_SC_PAGESIZE);
}

unsigned char *ry_blank_map(size_t size)
{
	unsigned char *pages =
		mmap(NULL, size + 2 * page_bytes(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	RY_EXPECT(pages != MAP_FAILED, "cannot map %zu bytes", size);
	unsigned char *data = pages + page_bytes();
	RY_EXPECT(!mprotect(data, size, PROT_READ | PROT_WRITE), "cannot use %zu bytes", size);
	(void)madvise(data, size, MADV_HUGEPAGE); /* Page faults are most of a large test's time. */
	return memset(data, RY_BLANK, size);
}

unsigned char *ry_blank_map_on(int gpu, size_t size)
{
	unsigned char *data = ry_gpu_allocate(gpu, size);
	memset(ry_visible(data), RY_BLANK, size);
	return data;
}

void ry_blank_unmap(unsigned char *data, size_t size)
{
	if (ry_is_on_gpu(data))
		ry_gpu_free(data);
	else
		RY_EXPECT(!munmap(data - page_bytes(), size + 2 * page_bytes()),
			  "cannot unmap a buffer");
}
