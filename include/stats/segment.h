/* segment.h: memory that other processes of the same user find through /proc/PID/fd.
 * It has no name in any file system, so it ends with the process, however that ends. */
#pragma once

#include <stddef.h>

struct ry_segment {
	void *start;
	size_t size;
	int fd;
};

/* Reserves zeroed address space. Returns 0 or -errno. */
int ry_segment_open(struct ry_segment *segment, const char *name, size_t size);
void ry_segment_close(struct ry_segment *segment);

/* Gets pages for a range, whose first touch could otherwise raise SIGBUS. Returns 0 or -errno. */
int ry_segment_commit(const struct ry_segment *segment, size_t offset, size_t length);

/* In the child of a fork: leaves private zeros in its place. */
void ry_segment_disown(struct ry_segment *segment);
