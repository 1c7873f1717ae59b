#include "ofi/sockets.h"

#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define PAGE_RECORDS 256
#define PAGES 4096 /* Together, the most descriptors that Linux allows by default. */

static struct ry_socket *_Atomic pages[PAGES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool in_range(int fd)
{
	return fd >= 0 && fd < PAGES * PAGE_RECORDS;
}

static struct ry_socket *record_of(int fd)
{
	struct ry_socket *page = in_range(fd) ? pages[fd / PAGE_RECORDS] : NULL;
	return page ? &page[fd % PAGE_RECORDS] : NULL;
}

static ino_t socket_inode(int fd)
{
	struct stat status;
	return !fstat(fd, &status) && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

/* The application may have closed it behind our back, and the number may be in use again. */
static bool is_still_ours(const struct ry_socket *record)
{
	return record->inode && record->inode == socket_inode(record->fd);
}

static void forget(struct ry_socket *record)
{
	if (record->owner && record->owner->hunch.socket == record)
		record->owner->hunch.socket = NULL;
	if (record->owner)
		ry_list_remove(&record->link);
	record->owner = NULL;
	record->inode = 0;
}

static void fill(struct ry_socket *record, int fd, struct ry_sockets *owner)
{
	forget(record);
	record->fd = fd;
	record->epoll = -1;
	record->accepted = record->stray = false;
	record->reads = 0;
	record->questioned_at = 0;
	record->peer.any.sa_family = AF_UNSPEC;
	record->inode = socket_inode(fd);
	if (!owner || !owner->tcp)
		return;
	record->owner = owner;
	ry_list_append(&owner->members, &record->link);
	if (owner->abortive)
		setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
			   sizeof(struct linger));
}

int ry_socket_adopt(int fd, struct ry_sockets *owner)
{
	if (!in_range(fd))
		return fd;
	pthread_mutex_lock(&lock);
	if (!record_of(fd))
		pages[fd / PAGE_RECORDS] = calloc(PAGE_RECORDS, sizeof(struct ry_socket));
	struct ry_socket *record = record_of(fd);
	if (record)
		fill(record, fd, owner);
	pthread_mutex_unlock(&lock);
	if (record)
		return fd;
	close(fd);
	errno = ENOMEM;
	return -1;
}

struct ry_socket *ry_socket_find(int fd)
{
	struct ry_socket *record = record_of(fd);
	return record && record->owner ? record : NULL;
}

void ry_socket_set_peer(struct ry_socket *socket, const struct sockaddr *peer, bool accepted)
{
	pthread_mutex_lock(&lock);
	socket->peer = ry_ip_from(peer);
	socket->accepted = accepted;
	socket->accepted_at = ry_now();
	pthread_mutex_unlock(&lock);
}

int ry_socket_close(int fd)
{
	struct ry_socket *record = record_of(fd);
	if (record && record->inode) {
		pthread_mutex_lock(&lock);
		if (record->owner && record->stray)
			record->owner->strays++;
		forget(record);
		pthread_mutex_unlock(&lock);
	}
	return close(fd);
}

bool ry_sockets_visit(struct ry_sockets *sockets, const union ry_ip_address *host,
		      bool (*visit)(struct ry_socket *))
{
	bool any = false;
	pthread_mutex_lock(&lock);
	RY_LIST_EACH (member, &sockets->members, struct ry_socket, link)
		if (!host || ry_ip_same_host(&member->peer, host))
			any |= visit(member);
	pthread_mutex_unlock(&lock);
	return any;
}

void ry_sockets_close_rest(struct ry_sockets *sockets)
{
	pthread_mutex_lock(&lock);
	RY_LIST_EACH (member, &sockets->members, struct ry_socket, link) {
		bool ours = is_still_ours(member);
		forget(member);
		if (ours)
			close(member->fd);
	}
	pthread_mutex_unlock(&lock);
}

/* A child's copy would keep a connection open after we closed it, or died. The numbers stay taken,
 * since the child's copy of libfabric may still close them. */
static void let_go_in_child(void)
{
	int blank = -1;
	for (unsigned page = 0; page < PAGES; page++) {
		struct ry_socket *records = pages[page];
		for (unsigned i = 0; records && i < PAGE_RECORDS; i++) {
			records[i].owner =
				NULL; /* Another thread may have been editing the list. */
			if (!is_still_ours(&records[i]))
				continue;
			if (blank < 0)
				blank = open("/dev/null", O_RDWR | O_CLOEXEC);
			if (dup3(blank, records[i].fd, O_CLOEXEC) < 0)
				close(records[i].fd);
			records[i].inode = 0;
		}
	}
	if (blank >= 0)
		close(blank);
	pthread_mutex_init(&lock, NULL);
}

static void register_handlers(void)
{
	pthread_atfork(NULL, NULL, let_go_in_child);
}

void ry_sockets_watch_forks(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, register_handlers);
}
