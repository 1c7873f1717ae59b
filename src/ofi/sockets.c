/* Finds libfabric's sockets among the descriptors of the process.
 * The kernel hands out the lowest free number, so a new socket is nearly always where the last scan
 * saw a gap. A slow sweep finds the rest: those whose number was closed and reused
 * between scans. */
#include "ofi/sockets.h"

#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

/* Scans are frequent for a second after a socket has come or gone. */
#define SCAN_INTERVAL_BUSY (10 * RY_MS)
#define SCAN_INTERVAL_QUIET (50 * RY_MS)
/* Descriptors that a scan sweeps: many until it has been round once since the last change. */
#define SWEEP_BUSY 64
#define SWEEP_QUIET 16
/* How far past the highest open descriptor a search goes. */
#define MARGIN 128
/* Searches of the whole table for an outgoing socket take at most this fraction of the time. */
#define SEARCH_SHARE 20

/* A peer's endpoint to which one of ours has tried to connect. */
struct ry_destination {
	struct ry_map_node node;
	struct ry_list link;
	union ry_ip_address address;
	struct ry_socket *socket;
	uint64_t retry_at;
	bool searched; /* the whole table, in vain */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ry_list sets = { &sets, &sets };
static struct ry_socket foreign; /* marks a descriptor that is open and not ours */
static struct {
	struct ry_socket **slots; /* NULL where the number was free when last seen */
	int size, top;
	int cursor, unswept; /* of the sweep */
	unsigned records;
	bool changed;
	uint64_t changed_at, search_at, searched_at;
} table;
static _Atomic uint64_t scan_at;
static atomic_int shortage, waiting;

void ry_sockets_lock(void)
{
	waiting++;
	pthread_mutex_lock(&lock);
	waiting--;
}

void ry_sockets_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

static uint64_t hash_host(const union ry_ip_address *address)
{
	uint64_t hash = 0;
	for (size_t i = 0; address->any.sa_family && i < ry_ip_host_length(address); i++)
		hash = (hash + ry_ip_host(address)[i]) * UINT64_C(0x100000001b3);
	return hash;
}

static uint64_t hash_address(const union ry_ip_address *address)
{
	return hash_host(address) ^ (uint64_t)address->v4.sin_port << 48;
}

struct ry_list *ry_socket_set_bucket(struct ry_socket_set *set, const union ry_ip_address *host)
{
	return &set->hosts[hash_host(host) % RY_HOST_BUCKETS];
}

/* Other threads may be opening or closing the descriptor. ThreadSanitizer takes fstat for a use. */
ino_t ry_socket_inode(int fd)
{
	struct stat status;
	return !fstatat(fd, "", &status, AT_EMPTY_PATH) && S_ISSOCK(status.st_mode) ? status.st_ino
										    : 0;
}

static bool is_open(const struct ry_socket *socket)
{
	return socket && socket->inode == ry_socket_inode(socket->fd);
}

static int option_of(int fd, int name)
{
	int value = 0;
	getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){ sizeof(value) });
	return value;
}

/* SO_PEERNAME also answers while connecting and after a reset, but not on every kernel. */
static union ry_ip_address peer_of(int fd, const union ry_ip_address *local)
{
	union ry_ip_address peer = { .v6 = { 0 } };
	if (getpeername(fd, &peer.any, &(socklen_t){ sizeof(peer) }))
		getsockopt(fd, SOL_SOCKET, SO_PEERNAME, &peer, &(socklen_t){ ry_ip_length(local) });
	return peer;
}

static bool belongs_to(struct ry_socket_set *set, const union ry_ip_address *local,
		       struct ry_socket *socket)
{
	if (!ry_ip_same_host(local, &set->address))
		return false;
	socket->set = set;
	socket->destination = NULL;
	if (local->v4.sin_port == set->address.v4.sin_port) {
		socket->kind = option_of(socket->fd, SO_ACCEPTCONN) ? RY_SOCKET_LISTENER
								    : RY_SOCKET_ACCEPTED;
		return true;
	}
	socket->kind = RY_SOCKET_OUTGOING;
	socket->destination = ry_map_find(&set->destinations, hash_address(&socket->peer));
	return socket->destination && ry_ip_equal(&socket->destination->address, &socket->peer) &&
	       !is_open(socket->destination->socket);
}

/* Fills in all but the inode. `first` may be NULL; it wins if several endpoints fit. */
static bool matches(struct ry_socket *socket, struct ry_socket_set *first)
{
	union ry_ip_address local = { .v6 = { 0 } };
	if (getsockname(socket->fd, &local.any, &(socklen_t){ sizeof(local) }) ||
	    (local.any.sa_family != AF_INET && local.any.sa_family != AF_INET6))
		return false;
	socket->peer = peer_of(socket->fd, &local);
	bool fits = first && belongs_to(first, &local, socket);
	for (struct ry_list *link = sets.next; !fits && link != &sets; link = link->next)
		fits = belongs_to(RY_OWNER(link, struct ry_socket_set, link), &local, socket);
	/* libfabric sets SO_REUSEADDR when it connects, which an ordinary client does not. */
	return fits && option_of(socket->fd, SO_TYPE) == SOCK_STREAM &&
	       (socket->kind != RY_SOCKET_OUTGOING || option_of(socket->fd, SO_REUSEADDR));
}

/* The number may change hands between two queries, so they are repeated between two fstats. Those
 * come second because they can block on a network file. */
static bool identify(struct ry_socket *socket, struct ry_socket_set *first)
{
	if (!matches(socket, first))
		return false;
	socket->inode = ry_socket_inode(socket->fd);
	return socket->inode && matches(socket, first) && is_open(socket);
}

static struct ry_socket *record_at(int fd)
{
	return fd < table.size && table.slots[fd] != &foreign ? table.slots[fd] : NULL;
}

static bool make_room(int fd)
{
	if (fd >= table.size) {
		int size = 2 * fd + MARGIN;
		void *slots = realloc((void *)table.slots, (size_t)size * sizeof(void *));
		if (!slots)
			return false;
		table.slots = (struct ry_socket **)slots;
		while (table.size < size)
			table.slots[table.size++] = NULL;
	}
	if (fd >= table.top)
		table.top = fd + 1;
	return true;
}

static void forget(struct ry_socket *socket)
{
	if (!socket)
		return;
	if (socket->destination)
		socket->destination->socket = NULL;
	ry_list_unlink(&socket->host_link);
	ry_list_unlink(&socket->queue_link);
	table.slots[socket->fd] = NULL;
	table.records--;
	table.changed = true;
	free(socket);
}

static bool record(const struct ry_socket *found)
{
	struct ry_socket *socket = make_room(found->fd) ? malloc(sizeof(*socket)) : NULL;
	if (!socket)
		return false;
	*socket = *found;
	forget(record_at(socket->fd));
	table.slots[socket->fd] = socket;
	table.records++;
	table.changed = true;
	ry_list_init(&socket->host_link);
	ry_list_init(&socket->queue_link);
	if (socket->destination) {
		forget(socket->destination->socket);
		socket->destination->socket = socket;
		socket->destination->searched = false;
	}
	if (socket->set) {
		ry_list_append(ry_socket_set_bucket(socket->set, &socket->peer),
			       &socket->host_link);
		ry_list_append(&socket->set->found, &socket->queue_link);
		socket->set->has_found = true;
	}
	return true;
}

/* Brings one slot up to date. Returns whether the descriptor is open. */
static bool examine(int fd, struct ry_socket_set *first)
{
	if (is_open(record_at(fd)))
		return true;
	forget(record_at(fd));
	struct ry_socket socket = { .fd = fd };
	errno = 0;
	if (identify(&socket, first) && record(&socket))
		return true;
	bool open = errno != EBADF;
	if (open ? make_room(fd) : fd < table.size)
		table.slots[fd] = open ? &foreign : NULL;
	return open;
}

static void scan_gaps(struct ry_socket_set *first)
{
	int lowest_free = eventfd(0, EFD_CLOEXEC);
	shortage = lowest_free < 0 ? errno : 0;
	if (lowest_free >= 0) {
		close(lowest_free);
		if (make_room(lowest_free)) {
			forget(record_at(lowest_free));
			table.slots[lowest_free] = NULL;
		}
	}
	/* A burst of connections may have left some open above others that have closed again. */
	for (int fd = 0, still_free = 0; still_free < 4; fd++)
		if (fd >= table.size || !table.slots[fd])
			still_free += !examine(fd, first);
}

/* Lets other threads have the lock now and then. */
static void scan_all(struct ry_socket_set *first)
{
	table.searched_at = ry_now();
	for (int fd = 0; fd < table.top + MARGIN; fd++) {
		examine(fd, first);
		if (fd % SWEEP_BUSY == SWEEP_BUSY - 1 && waiting) {
			ry_sockets_unlock();
			ry_sleep(20 * RY_US);
			ry_sockets_lock();
		}
	}
}

static void sweep(void)
{
	int count = table.unswept > 0 ? SWEEP_BUSY : SWEEP_QUIET;
	if (table.unswept > 0)
		table.unswept -= count;
	while (count--) {
		if (table.cursor >= table.top + MARGIN)
			table.cursor = 0;
		examine(table.cursor++, NULL);
	}
}

void ry_sockets_scan(uint64_t now)
{
	if (now < atomic_load_explicit(&scan_at, memory_order_relaxed) ||
	    pthread_mutex_trylock(&lock))
		return;
	scan_gaps(NULL);
	sweep();
	if (table.changed) {
		table.changed = false;
		table.changed_at = now;
		table.unswept = table.top + MARGIN;
	}
	bool busy = table.unswept > 0 || now < table.changed_at + RY_SECOND;
	scan_at = now + (busy ? SCAN_INTERVAL_BUSY : SCAN_INTERVAL_QUIET);
	ry_sockets_unlock();
}

int ry_sockets_shortage(void)
{
	return shortage;
}

static struct ry_destination *destination_for(struct ry_socket_set *set,
					      const union ry_ip_address *peer)
{
	struct ry_destination *destination = ry_map_find(&set->destinations, hash_address(peer));
	if (destination || !(destination = calloc(1, sizeof(*destination))))
		return destination;
	destination->node.key = hash_address(peer);
	destination->address = *peer;
	ry_map_add(&set->destinations, &destination->node);
	ry_list_append(&set->destination_list, &destination->link);
	return destination;
}

bool ry_socket_set_expect(struct ry_socket_set *set, const union ry_ip_address *peer)
{
	struct ry_destination *destination = destination_for(set, peer);
	if (!destination)
		return false;
	if (destination->socket)
		examine(destination->socket->fd, set);
	uint64_t now = ry_now();
	if (destination->socket || now < destination->retry_at)
		return destination->socket;
	scan_gaps(set);
	if (!destination->socket && !destination->searched && now >= table.search_at) {
		destination->searched = true;
		scan_all(set);
		table.search_at = now + SEARCH_SHARE * (ry_now() - now);
	}
	/* There may be none: the peer refused at once, or it made the connection. */
	if (!destination->socket)
		destination->retry_at = now + RY_MS;
	return destination->socket;
}

void ry_socket_set_withdraw(struct ry_socket_set *set, const union ry_ip_address *peer)
{
	struct ry_destination *destination = ry_map_find(&set->destinations, hash_address(peer));
	if (!destination)
		return;
	/* The last chance to find it. One search serves all that were missed before it. */
	if (!destination->socket && destination->retry_at > table.searched_at)
		scan_all(set);
	if (destination->socket)
		destination->socket->destination = NULL;
	ry_map_remove(&set->destinations, &destination->node);
	ry_list_unlink(&destination->link);
	free(destination);
}

bool ry_socket_verify(struct ry_socket *socket)
{
	if (is_open(socket))
		return true;
	forget(socket);
	return false;
}

int ry_socket_pin(const struct ry_socket *socket)
{
	if (!is_open(socket))
		return -1;
	int pinned = fcntl(socket->fd, F_DUPFD_CLOEXEC, 0);
	if (pinned < 0) /* Dropping connections matters most when descriptors have run out. */
		return errno == EMFILE ? socket->fd : -1;
	if (ry_socket_inode(pinned) == socket->inode)
		return pinned;
	close(pinned);
	return -1;
}

void ry_socket_unpin(const struct ry_socket *socket, int pinned)
{
	if (pinned != socket->fd)
		close(pinned);
}

static void free_table_if_unused(void)
{
	if (table.records || !ry_list_empty(&sets))
		return;
	free((void *)table.slots);
	memset(&table, 0, sizeof(table));
}

int ry_socket_set_open(struct ry_socket_set *set, const union ry_ip_address *address)
{
	if (ry_map_init(&set->destinations))
		return -ENOMEM;
	set->address = *address;
	for (unsigned i = 0; i < RY_HOST_BUCKETS; i++)
		ry_list_init(&set->hosts[i]);
	ry_list_init(&set->found);
	ry_list_init(&set->destination_list);
	ry_list_append(&sets, &set->link);
	scan_at = 0;
	scan_gaps(set);
	if (!set->has_found)
		scan_all(set);
	return 0;
}

void ry_socket_set_freeze(struct ry_socket_set *set)
{
	if (ry_list_linked(&set->link))
		scan_all(set);
	ry_list_remove(&set->link);
}

void ry_socket_set_close(struct ry_socket_set *set)
{
	for (unsigned i = 0; i < RY_HOST_BUCKETS; i++) {
		RY_LIST_EACH (socket, &set->hosts[i], struct ry_socket, host_link) {
			if (socket->kind == RY_SOCKET_ACCEPTED && is_open(socket))
				close(socket->fd);
			forget(socket);
		}
	}
	RY_LIST_EACH (destination, &set->destination_list, struct ry_destination, link)
		free(destination);
	ry_map_destroy(&set->destinations);
	free_table_if_unused();
}

int ry_plain_socket_open(int family)
{
	ry_sockets_lock();
	int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd < 0) {
		fd = -errno;
	} else if (!record(&(struct ry_socket){
			   .fd = fd, .inode = ry_socket_inode(fd), .kind = RY_SOCKET_PLAIN })) {
		close(fd);
		fd = -ENOMEM;
	}
	ry_sockets_unlock();
	return fd;
}

void ry_plain_socket_close(int fd)
{
	if (fd < 0)
		return;
	ry_sockets_lock();
	forget(record_at(fd));
	close(fd);
	free_table_if_unused();
	ry_sockets_unlock();
}

/* A child's copy would keep a connection open after we closed it, or died. The numbers stay taken,
 * since the child's copy of libfabric may still close them. */
static void drop_in_child(void)
{
	int saved_errno = errno, blank = -1;
	for (int fd = 0, top = table.top; table.slots && fd < top + MARGIN; fd++) {
		if (fd >= top && fcntl(fd, F_GETFD) >= 0)
			top = fd + 1;
		if (!is_open(record_at(fd)) && !identify(&(struct ry_socket){ .fd = fd }, NULL))
			continue;
		if (blank < 0)
			blank = open("/dev/null", O_RDWR | O_CLOEXEC);
		if (dup3(blank, fd, O_CLOEXEC) < 0)
			close(fd);
	}
	if (blank >= 0)
		close(blank);
	while (!ry_list_empty(&sets))
		ry_list_remove(sets.next);
	waiting = 0;
	ry_sockets_unlock();
	errno = saved_errno;
}

/* Registered first, so that a fork takes this lock after any other of the plugin's. */
__attribute__((constructor(101))) static void watch_forks(void)
{
	pthread_atfork(ry_sockets_lock, ry_sockets_unlock, drop_in_child);
}
