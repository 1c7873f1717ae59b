#include "stats/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static int map(struct ry_segment *segment)
{
	/* If another process could shrink it, the job would get SIGBUS. */
	if (fchmod(segment->fd, S_IRUSR) || ftruncate(segment->fd, (off_t)segment->size) ||
	    fcntl(segment->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		return -errno;
	void *start = mmap(NULL, segment->size, PROT_READ | PROT_WRITE, MAP_SHARED, segment->fd, 0);
	if (start == MAP_FAILED)
		return -errno;
	/* A core dump would fill in every hole. */
	madvise(start, segment->size, MADV_DONTDUMP);
	segment->start = start;
	return 0;
}

int ry_segment_open(struct ry_segment *segment, const char *name, size_t size)
{
	/* Going past this limit would not just fail, but raise SIGXFSZ. */
	struct rlimit limit;
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < size)
		return -EFBIG;
	struct ry_segment made = { .size = size,
				   .fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING) };
	if (made.fd < 0)
		return -errno;
	int error = map(&made);
	if (error)
		close(made.fd);
	else
		*segment = made;
	return error;
}

void ry_segment_close(struct ry_segment *segment)
{
	munmap(segment->start, segment->size);
	if (segment->fd >= 0)
		close(segment->fd);
	segment->start = NULL;
}

int ry_segment_commit(const struct ry_segment *segment, size_t offset, size_t length)
{
	while (fallocate(segment->fd, 0, (off_t)offset, (off_t)length))
		if (errno != EINTR)
			return -errno;
	return 0;
}

void ry_segment_disown(struct ry_segment *segment)
{
	(void)mmap(segment->start, segment->size, PROT_READ | PROT_WRITE,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
	if (segment->fd >= 0)
		close(segment->fd);
	segment->fd = -1;
}
