/* Maps the shared tables, gives this process a host in them, and locks them. */
#include "rigs/efa/device.h"

#include "base/file.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

struct efa_network *efa_network;
struct efa_host *efa_self;

static void make_lock(void)
{
	pthread_mutexattr_t attributes;
	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&efa_network->lock, &attributes);
}

static void map_tables(void)
{
	struct stat status;
	int file = open(ry_path("%s/network", efa_folder()).text, O_RDWR | O_CREAT | O_CLOEXEC,
			S_IRUSR | S_IWUSR);
	if (file < 0 || flock(file, LOCK_EX) || fstat(file, &status) ||
	    ftruncate(file, sizeof(*efa_network)))
		strict_fail("cannot open the network in %s: %m", efa_folder());
	efa_network = mmap(NULL, sizeof(*efa_network), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	if (efa_network == MAP_FAILED)
		strict_fail("cannot map the network: %m");
	(void)madvise(efa_network, sizeof(*efa_network), MADV_DONTDUMP);
	if (!status.st_size)
		make_lock();
	flock(file, LOCK_UN); /* The mapping would keep it. */
	close(file);
}

static void attach(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, map_tables);
}

void efa_lock(void)
{
	if (pthread_mutex_lock(&efa_network->lock) == EOWNERDEAD)
		pthread_mutex_consistent(&efa_network->lock);
}

void efa_unlock(void)
{
	pthread_mutex_unlock(&efa_network->lock);
}

bool efa_is_alive(const struct efa_host *host)
{
	return host == efa_self || (host->pid && !kill(host->pid, 0));
}

/* As on hardware, a child cannot use what its parent has opened. */
static void leave_in_child(void)
{
	efa_self = NULL;
}

/* A new process takes a dead one's place, and so its addresses. */
void efa_join(void)
{
	attach();
	(void)prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* Others copy to and from our memory. */
	pthread_atfork(NULL, NULL, leave_in_child);
	efa_lock();
	struct efa_host *host = efa_network->hosts;
	while (efa_is_alive(host))
		if (++host == efa_network->hosts + EFA_MAX_HOSTS)
			strict_fail("the network has room for only %d processes", EFA_MAX_HOSTS);
	if (host->pid)
		memset(host, 0, offsetof(struct efa_host, handles));
	host->pid = getpid();
	efa_self = host;
	efa_unlock();
}

void efa_hold(bool held)
{
	attach();
	efa_network->held = held;
	efa_progress();
}

void efa_step(void)
{
	attach();
	efa_network->step++;
}

static bool is_running(pid_t pid)
{
	char line[512];
	ry_read_line(line, sizeof(line), "/proc/%d/stat", pid);
	const char *name_end = strrchr(line, ')');
	return name_end && !strchr("TtZ", name_end[2]);
}

/* A process that was stopped with the lock in hand would stop the whole network. */
EFA_EXPORT int kill(pid_t pid, int sig)
{
	if (sig != SIGSTOP || pid <= 0 || pid == getpid())
		return (int)syscall(SYS_kill, pid, sig);
	attach();
	efa_lock();
	int result = (int)syscall(SYS_kill, pid, sig);
	while (!result && is_running(pid))
		sched_yield();
	efa_unlock();
	return result;
}
