/* The files in /dev/shm behind the shm provider's endpoints. */
#include "base/system.h"
#include "ofi/internal.h"

#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <rdma/fi_cm.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* shm names the file in /dev/shm after what follows the scheme in its address. */
#define SEGMENT_SCHEME "fi_ns://"
#define SEGMENT_PREFIX "railyard-shm-"
#define ORPHAN_SECONDS 60

int ry_segment_name(struct ry_endpoint *endpoint)
{
	char name[RY_ADDRESS_MAX];
	int length = snprintf(name, sizeof(name), SEGMENT_SCHEME SEGMENT_PREFIX "%d-%016" PRIx64,
			      getpid(), ry_random());
	return fi_setname(&endpoint->ep->fid, name, (size_t)length + 1);
}

/* A killed process leaves its segments in /dev/shm. Each live one is locked, so those that have had
 * time to be locked and are not can go. */
void ry_segment_lock_and_remove_orphans(struct ry_endpoint *endpoint)
{
	const char *own = (const char *)endpoint->address.bytes + strlen(SEGMENT_SCHEME);
	endpoint->segment = shm_open(own, O_RDONLY, 0);
	flock(endpoint->segment, LOCK_SH);
	glob_t found;
	if (glob("/dev/shm/" SEGMENT_PREFIX "*", GLOB_NOSORT, NULL, &found))
		return;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		struct stat status;
		int file = open(found.gl_pathv[i], O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
		if (file < 0)
			continue;
		if (!fstat(file, &status) && status.st_uid == geteuid() &&
		    time(NULL) - status.st_mtime > ORPHAN_SECONDS &&
		    !flock(file, LOCK_EX | LOCK_NB))
			unlink(found.gl_pathv[i]);
		close(file);
	}
	globfree(&found);
}
