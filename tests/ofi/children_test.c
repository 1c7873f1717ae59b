/* What a child process inherits from endpoints that carry traffic. */
#include "ofi/rig.h"
#include "support/suite.h"

#include <errno.h>
#include <fcntl.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define DESCRIPTORS_MAX 1024

static int count_surviving_exec(void)
{
	int count = 0;
	for (int fd = 0; fd < DESCRIPTORS_MAX; fd++)
		count += fcntl(fd, F_GETFD) == 0;
	return count;
}

static int count_network_sockets(void)
{
	int count = 0;
	for (int fd = 0; fd < DESCRIPTORS_MAX; fd++) {
		int family;
		socklen_t size = sizeof(family);
		count +=
			!getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &size) && family == AF_INET;
	}
	return count;
}

static void write_once(struct rig *rig, struct rig_transfer *transfer)
{
	rig->from.event_count = rig->to.event_count = 0;
	memset(transfer->destination, 0, transfer->write.length);
	rig_post_write(rig, transfer);
	rig_poll_until(rig, 1, 0);
	ck_assert_int_eq(rig->from.events[0].error, 0);
	ck_assert(!memcmp(transfer->destination, transfer->source, transfer->write.length));
}

static int exit_status_of(pid_t child)
{
	int status;
	ck_assert_int_eq(waitpid(child, &status, 0), child);
	ck_assert(WIFEXITED(status));
	return WEXITSTATUS(status);
}

START_TEST(no_descriptor_survives_exec)
{
	struct rig rig;
	struct rig_transfer transfer;
	int before = count_surviving_exec();
	rig_open(&rig, _i / 2, RY_ROLE_OUT, _i % 2);
	rig_prepare(&rig, &transfer, 100000);
	write_once(&rig, &transfer);
	ck_assert_int_eq(count_surviving_exec(), before);
	rig_close(&rig);
	rig_release(&transfer);
}
END_TEST

START_TEST(a_forked_child_holds_no_connection_and_disturbs_none)
{
	struct rig rig;
	struct rig_transfer transfer;
	int before = count_network_sockets();
	rig_open(&rig, _i, RY_ROLE_OUT, true);
	rig_prepare(&rig, &transfer, 100000);
	write_once(&rig, &transfer);
	ck_assert(_i == RIG_SHM || count_network_sockets() >= before + 4);

	pid_t child = fork();
	if (!child)
		exit(count_network_sockets() - before); /* with libfabric's destructors */
	ck_assert_int_eq(exit_status_of(child), 0);
	write_once(&rig, &transfer);
	rig_close(&rig);
	rig_release(&transfer);
}
END_TEST

/* The application's sockets take the very numbers that ours had. */
START_TEST(a_child_keeps_the_sockets_of_the_application)
{
	struct rig rig;
	rig_open(&rig, RIG_NATIVE_TCP, RY_ROLE_OUT, true);
	rig_close(&rig);
	for (int i = 0; i < 40; i++)
		ck_assert_int_ge(socket(AF_INET, SOCK_STREAM, 0), 0);
	int held = count_network_sockets();
	pid_t child = fork();
	if (!child)
		_exit(count_network_sockets());
	ck_assert_int_eq(exit_status_of(child), held);
}
END_TEST

START_TEST(what_libfabric_opens_for_the_application_is_left_alone)
{
	struct rig rig;
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fid_fabric *fabric;
	struct fid_pep *listener;
	rig_open(&rig, RIG_NATIVE_TCP, RY_ROLE_OUT, true);
	hints->ep_attr->type = FI_EP_MSG;
	ck_assert_int_eq(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", "0", FI_SOURCE, hints, &info),
			 0);
	ck_assert_int_eq(fi_fabric(info->fabric_attr, &fabric, NULL), 0);
	int before = count_surviving_exec();
	ck_assert_int_eq(fi_passive_ep(fabric, info, &listener, NULL), 0);
	ck_assert_int_eq(count_surviving_exec(), before + 1);
	fi_close(&listener->fid);
	fi_close(&fabric->fid);
	fi_freeinfo(info);
	fi_freeinfo(hints);
	rig_close(&rig);
}
END_TEST

int main(void)
{
	rig_confine();
	Suite *suite = suite_create("child processes");
	TCase *tests = tcase_create("children");
	tcase_add_loop_test(tests, no_descriptor_survives_exec, 0, 2 * RIG_PROVIDERS);
	tcase_add_loop_test(tests, a_forked_child_holds_no_connection_and_disturbs_none, 0,
			    RIG_PROVIDERS);
	tcase_add_test(tests, a_child_keeps_the_sockets_of_the_application);
	tcase_add_test(tests, what_libfabric_opens_for_the_application_is_left_alone);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
