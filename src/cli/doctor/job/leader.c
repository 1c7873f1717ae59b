/* Rank 0's part in `doctor --job`: it takes the roll, directs the rounds, and gives the verdict.
 * It never waits for one host, so that none can hold up the rest. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include "cli/doctor/job/protocol.h"

#define WATCH_INTERVAL (100 * RY_MS)
#define SEND_WAIT RY_SECOND /* A socket takes any one message at once, unless nobody reads it. */
#define SPARE_DESCRIPTORS 64
#define EVENTS_AT_ONCE 256

struct caller {
	int link;      /* -1 once closed */
	uint32_t rank; /* RY_NO_RANK until it has said hello */
	uint64_t heard, place;
	union ry_ip_address address;
	struct ry_job_inbox inbox;
};

struct leader {
	const struct ry_doctor *doctor;
	struct ry_fleet job;
	struct ry_job_hello hello; /* our own */
	uint64_t session, last_arrival;
	int events, listener;
	struct caller **callers, **by_rank;
	size_t caller_count;
};

static struct ry_job_message message;

static void drop(struct leader *leader, struct caller *caller, int error)
{
	close(caller->link);
	caller->link = -1;
	struct ry_job_host *host =
		caller->rank == RY_NO_RANK ? NULL : &leader->job.hosts[caller->rank];
	if (host && (host->attendance == RY_CHECKING || host->attendance == RY_PRESENT)) {
		host->attendance = RY_LOST;
		host->has_hung_up = error == -ECONNRESET || error == -EPROTO;
		host->trouble = ry_format("%s", ry_call_trouble(error));
	}
}

static void tell(struct leader *leader, struct caller *caller, const struct ry_job_message *what)
{
	int error = caller->link < 0 ? 0 : ry_job_send(caller->link, what, ry_now() + SEND_WAIT);
	if (error)
		drop(leader, caller, error);
}

static void dismiss(struct leader *leader, struct caller *caller, bool fails, struct ry_words text)
{
	message.kind = RY_JOB_VERDICT;
	message.verdict.status = fails;
	memset(message.verdict.text, 0, sizeof(message.verdict.text));
	RY_PRINT(message.verdict.text, "%.255s", text.text);
	tell(leader, caller, &message);
}

static struct ry_words objection_to(const struct leader *leader, const struct ry_job_hello *hello)
{
	if (hello->world_size != leader->job.size)
		return ry_say("it counts %u ranks, and rank 0 counts %u", hello->world_size,
			      leader->job.size);
	if (*hello->job && *leader->hello.job && strcmp(hello->job, leader->hello.job) != 0)
		return ry_say("it is of job %s, and rank 0 of job %s; give each its own --port",
			      hello->job, leader->hello.job);
	if (leader->by_rank[hello->rank])
		return ry_say("%s is rank %u already", leader->job.hosts[hello->rank].name,
			      hello->rank);
	return (struct ry_words){ "" };
}

static bool host_is_taken(const struct leader *leader, const struct ry_job_hello *hello)
{
	for (uint32_t rank = 1; hello->rank && rank < leader->job.size; rank++)
		if (leader->by_rank[rank] && leader->by_rank[rank]->place == hello->place)
			return true;
	return hello->rank && hello->place == leader->hello.place;
}

static void greet(struct leader *leader, struct caller *caller, struct ry_job_hello hello)
{
	struct ry_words objection = objection_to(leader, &hello);
	if (*objection.text) {
		struct ry_words refusal = ry_say("%s is refused: %s", hello.host, objection.text);
		RY_WARN("%s", refusal.text);
		dismiss(leader, caller, true, refusal);
		return;
	}
	struct ry_job_host *host = &leader->job.hosts[hello.rank];
	RY_PRINT(host->name, "%s", hello.host);
	ry_make_plain(host->name);
	host->attendance = host_is_taken(leader, &hello) ? RY_SPARE : RY_CHECKING;
	caller->rank = hello.rank;
	caller->place = hello.place;
	leader->by_rank[hello.rank] = caller;
	leader->last_arrival = ry_now();
	if (host->attendance == RY_SPARE)
		return;
	if (hello.version != RY_JOB_VERSION) {
		host->attendance = RY_FOREIGN;
		host->trouble = ry_format(
			"runs another version of 'railyard doctor' (release %s) than rank 0 (%s)",
			hello.release, leader->hello.release);
		return;
	}
	message.kind = RY_JOB_WELCOME;
	message.session = leader->session;
	tell(leader, caller, &message);
}

/* One that is of an earlier round was given up when the partner was lost. */
static bool take_result(struct ry_fleet *job, uint32_t rank)
{
	unsigned round = message.result.round, number = message.result.number;
	struct ry_meeting *meeting =
		round + 1 == job->rounds ? ry_job_meeting(job, rank, round) : NULL;
	if (!meeting)
		return true;
	if (meeting->ranks[RY_HERE] != rank || number >= meeting->count ||
	    !ry_path_is_valid(&message.result.path, job->hosts[rank].inventory,
			      job->hosts[meeting->ranks[RY_THERE]].inventory))
		return false;
	meeting->paths[number] = message.result.path;
	meeting->finished++;
	return true;
}

static bool take_check(struct ry_fleet *job, struct caller *caller)
{
	struct ry_job_host *host = &job->hosts[caller->rank];
	if (message.kind == RY_JOB_FINDING) {
		ry_job_report(job, caller->rank, message.finding.check, message.finding.severity,
			      message.finding.fix, "%s", message.finding.message);
	} else if (message.kind == RY_JOB_FACT && host->fact_count < RY_FACTS_MAX) {
		*RY_APPEND(host->facts, host->fact_count) = message.fact;
	} else if (message.kind == RY_JOB_CHECKED) {
		caller->address = message.checked.address;
		ry_job_admit(job, caller->rank, &message.checked.inventory);
	} else {
		return false;
	}
	return true;
}

/* False if the message is out of place. */
static bool take_message(struct leader *leader, struct caller *caller)
{
	struct ry_fleet *job = &leader->job;
	if (message.kind == RY_JOB_PING)
		tell(leader, caller, &message);
	else if (caller->rank != RY_NO_RANK && job->hosts[caller->rank].attendance == RY_CHECKING)
		return take_check(job, caller);
	else if (caller->rank != RY_NO_RANK)
		return message.kind == RY_JOB_RESULT && take_result(job, caller->rank);
	else if (message.kind == RY_JOB_HELLO)
		greet(leader, caller, message.hello);
	else
		return false;
	return true;
}

static void listen_to(struct leader *leader, struct caller *caller)
{
	int error = 0;
	while (caller->link >= 0 && !error &&
	       !(error = ry_job_receive(caller->link, &caller->inbox, &message))) {
		caller->heard = ry_now();
		error = take_message(leader, caller) ? 0 : -EPROTO;
	}
	if (caller->link >= 0 && error != -EAGAIN)
		drop(leader, caller, error);
}

static void watch(const struct leader *leader, int link, struct caller *caller)
{
	if (epoll_ctl(leader->events, EPOLL_CTL_ADD, link,
		      &(struct epoll_event){ EPOLLIN, { .ptr = caller } }))
		RY_DIE("cannot watch a connection: %m");
}

static void add_caller(struct leader *leader, int link)
{
	struct caller *caller = ry_zeroed(1, sizeof(*caller));
	*caller = (struct caller){ link, RY_NO_RANK, .heard = ry_now() };
	*RY_APPEND(leader->callers, leader->caller_count) = caller;
	watch(leader, link, caller);
}

static void accept_callers(struct leader *leader)
{
	union ry_ip_address address;
	int link;
	while ((link = ry_socket_accept(leader->listener, &address)) >= 0)
		add_caller(leader, link);
	if (link != -EAGAIN)
		RY_DIE("cannot accept another host: %s", strerror(-link));
}

/* Handles what arrives for a moment, and gives up on those who have been silent too long. */
static void attend(struct leader *leader)
{
	struct epoll_event events[EVENTS_AT_ONCE];
	uint64_t start = ry_now();
	for (uint64_t now = start; now < start + WATCH_INTERVAL; now = ry_now()) {
		int count = epoll_wait(leader->events, events, EVENTS_AT_ONCE,
				       (int)((start + WATCH_INTERVAL - now) / RY_MS) + 1);
		for (int i = 0; i < count; i++)
			if (events[i].data.ptr)
				listen_to(leader, events[i].data.ptr);
			else
				accept_callers(leader);
	}
	for (size_t i = 0; i < leader->caller_count; i++) {
		struct caller *caller = leader->callers[i];
		if (caller->link >= 0 && caller->heard + leader->doctor->remote.timeout < start &&
		    ry_socket_wait(caller->link, POLLIN, 0))
			drop(leader, caller, -ETIMEDOUT);
	}
}

static bool awaits_hosts(const struct leader *leader)
{
	bool is_patient = ry_now() - leader->last_arrival < leader->doctor->remote.timeout;
	for (uint32_t rank = 0; rank < leader->job.size; rank++) {
		enum ry_attendance attendance = leader->job.hosts[rank].attendance;
		if (attendance == RY_CHECKING ||
		    (attendance == RY_ABSENT && is_patient && !leader->job.rounds))
			return true;
	}
	return false;
}

static bool awaits_results(const struct ry_fleet *job)
{
	for (uint32_t rank = 0; job->rounds && rank < job->size; rank++) {
		const struct ry_meeting *meeting = ry_job_meeting(job, rank, job->rounds - 1);
		if (meeting && meeting->finished < meeting->count)
			return true;
	}
	return false;
}

static void order_tests(struct leader *leader)
{
	const struct ry_fleet *job = &leader->job;
	for (uint32_t rank = 0; rank < job->size; rank++) {
		const struct ry_meeting *meeting = ry_job_meeting(job, rank, job->rounds - 1);
		if (!meeting || meeting->ranks[RY_HERE] != rank)
			continue;
		uint32_t partner = meeting->ranks[RY_THERE];
		message.kind = RY_JOB_TEST;
		message.test =
			(struct ry_job_test){ job->rounds - 1, leader->doctor->report_file != NULL,
					      meeting->count,
					      .address = leader->by_rank[partner]->address };
		memcpy(&message.test.inventory, job->hosts[partner].inventory,
		       ry_inventory_bytes(job->hosts[partner].inventory));
		for (unsigned i = 0; i < meeting->count; i++)
			for (int end = 0; end < RY_ENDS; end++)
				message.test.rails[i][end] = (uint8_t)meeting->paths[i].rails[end];
		tell(leader, leader->by_rank[rank], &message);
	}
}

static void open_port(struct leader *leader)
{
	struct rlimit limit;
	getrlimit(RLIMIT_NOFILE, &limit);
	if (limit.rlim_max < leader->job.size + SPARE_DESCRIPTORS)
		RY_DIE("rank 0 needs a descriptor for each of %u ranks, but may open only %ju; raise ulimit -Hn",
		       leader->job.size, (uintmax_t)limit.rlim_max);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
	/* A host's own name often leads to loopback, so only one that is given outright counts. */
	struct ry_remote remote = leader->doctor->remote;
	const char *name = remote.host.name;
	if (strncmp(name, "127.", 4) != 0 && strcmp(name, "::1") != 0 &&
	    !ry_is_word(name, "localhost"))
		*remote.host.name = '\0';
	watch(leader, leader->listener = ry_remote_listen(&remote), NULL);
}

/* Before anything else is open, so that it inherits none of it. */
static pid_t start_own_member(struct ry_doctor *doctor, const struct ry_launch *own, int *link)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		RY_DIE("cannot make a socket pair: %m");
	pid_t member = ry_fork_helper();
	if (member < 0)
		ry_exit(1);
	close(ends[!member]);
	if (!member)
		ry_job_serve(doctor, own, ends[0]);
	*link = ends[1];
	return member;
}

/* "a" tries the file without harming what is in it. */
static bool write_report(const char *path, const char *mode, json_t *report)
{
	FILE *file = fopen(path, mode);
	if (file && report)
		ry_json_finish(report, file);
	if (file && !(ferror(file) | fclose(file)))
		return true;
	RY_WARN("cannot write the report to %s: %m", path);
	return false;
}

void ry_job_lead(struct ry_doctor *doctor, const struct ry_job_launch *launch)
{
	static struct leader leader;
	uint32_t size = launch->own.world_size;
	struct ry_fleet *job = &leader.job;
	if (doctor->report_file && !write_report(doctor->report_file, "ae", NULL))
		ry_exit(1);
	int own_link;
	pid_t member = start_own_member(doctor, &launch->own, &own_link);
	leader = (struct leader){
		doctor,
		{ ry_zeroed(size, sizeof(*job->hosts)), size, doctor->here.least_mbps,
		  .strict = doctor->strict },
		ry_job_hello(doctor, &launch->own),
		ry_random(),
		ry_now(),
		epoll_create1(EPOLL_CLOEXEC),
		.listener = -1,
		.by_rank = ry_zeroed(size, sizeof(struct caller *)),
	};
	add_caller(&leader, own_link);
	while (leader.callers[0]->link >= 0 &&
	       !leader.by_rank[0]) /* so that no other claims its rank */
		attend(&leader);
	if (size > 1)
		open_port(&leader);
	do {
		if (job->rounds)
			order_tests(&leader);
		while (awaits_hosts(&leader) || awaits_results(job))
			attend(&leader);
	} while (ry_job_plan_round(job));
	close(leader.listener); /* What the job starts next may want the port. */

	ry_job_place_the_absent(job, launch);
	ry_job_conclude(job);
	(doctor->json ? ry_job_print_json : ry_job_print_text)(job);
	bool fails = job->has_failed;
	if (doctor->report_file)
		fails |= !write_report(doctor->report_file, "we", ry_job_qualification(job));
	(void)fflush(stdout); /* A launcher may kill us once another rank has failed. */
	for (uint32_t rank = 0; rank < size; rank++)
		if (leader.by_rank[rank])
			dismiss(&leader, leader.by_rank[rank], fails,
				rank && job->hosts[rank].is_unfit
					? ry_say("%s is unfit; rank 0, on %s, says why",
						 job->hosts[rank].name, leader.hello.host)
					: (struct ry_words){ "" });
	(void)ry_helpers_reap(&member, 1, ry_now() + RY_DRIVER_GRACE);
	ry_exit(fails);
}
