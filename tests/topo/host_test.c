/* Reading a live host, and leaving NCCL's file on it. */
#include "base/log.h"
#include "cli/topo/report.h"
#include "rigs/machines/invent.h"
#include "rigs/support/suite.h"
#include "topo/from_hwloc.h"
#include "topo/nccl_file.h"

#include <errno.h>
#include <ftw.h>
#include <glob.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static char scratch[32];

static void enter_scratch(void)
{
	strcpy(scratch, "/tmp/railyard-test-XXXXXX");
	ck_assert_ptr_nonnull(mkdtemp(scratch));
	ck_assert(!chdir(scratch) && !setenv("TMPDIR", scratch, 1));
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status, (void)type, (void)walk;
	return remove(path);
}

static void leave_scratch(void)
{
	ck_assert_int_eq(nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

static void forbid_moving_threads(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_setaffinity, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { RY_ROWS(rules), rules };
	ck_assert(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
		  !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

static int read_load_count(struct dl_phdr_info *library, size_t size, void *count)
{
	(void)size;
	*(unsigned long long *)count = library->dlpi_adds;
	return 1;
}

START_TEST(probing_leaves_the_process_as_it_was)
{
	unsigned long long before, after;
	struct ry_machine machine;
	forbid_moving_threads();
	(void)dl_iterate_phdr(read_load_count, &before);
	const char *why = ry_machine_probe(&machine);
	ck_assert_msg(!why, "%s", why);
	(void)dl_iterate_phdr(read_load_count, &after);
	ck_assert_msg(after == before, "%llu libraries were loaded", after - before);
	ck_assert_ptr_null(getenv("HWLOC_PLUGINS_BLACKLIST"));
	ck_assert_uint_ge(machine.numa_count, 1);
	ry_machine_free(&machine);
}
END_TEST

static void put(const char *path, const char *text)
{
	FILE *file = fopen(path, "we");
	ck_assert_msg(file && fprintf(file, "%s\n", text) > 0 && !fclose(file), "%s: %s", path,
		      strerror(errno));
}

static char last_warning[1024];

static void keep_warning(int level, unsigned long subsystems, const char *file, int line,
			 const char *format, ...)
{
	(void)level, (void)subsystems, (void)file, (void)line;
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(last_warning, sizeof(last_warning), format, arguments);
	va_end(arguments);
}

START_TEST(a_failure_leaves_one_device_for_each_nic)
{
	const struct ry_topo_nic nics[] = { { .name = "a", .pci_path = "/sys/0000:01:00.0" },
					    { .name = "b", .pci_path = "/sys/0000:02:00.0" } };
	struct ry_layout layout;
	put("broken.xml", "<topology version=\"2.0\"><object type=\"Nonsense\"/></topology>");
	ck_assert_int_eq(setenv("HWLOC_XMLFILE", "broken.xml", 1), 0);
	ry_log_use(keep_warning);
	ck_assert_int_eq(ry_layout_discover(&layout, nics, 2), 0);
	ck_assert_msg(strstr(last_warning, "hwloc failed on HWLOC_XMLFILE"), "%s", last_warning);
	ck_assert_str_eq(ry_sketch(&layout), "a/b b/a");
	ck_assert_str_eq(layout.devices[1].pci_path, nics[1].pci_path);
	ck_assert_ptr_null(ry_nccl_file_reason(&layout));
	ry_layout_free(&layout);
}
END_TEST

#define GPU "bus/pci/devices/0000:00:01.0/"
#define NIC "bus/pci/devices/0000:00:02.0/"
#define PORT "bus/pci/devices/" /* the parent of both */

/* One file that differs from a healthy host's, and what comes of it. */
static const struct {
	const char *file, *text, *warning;
	unsigned nic_mbps;
} sysfs_stories[] = {
	{ NIC "numa_node", "0", NULL, 200000 },
	{ GPU "current_link_speed", "2.5 GT/s PCIe", NULL, 200000 }, /* only idle */
	{ NIC "current_link_width", "255", NULL, 200000 },	     /* as in virtual machines */
	{ GPU "current_link_width", "8",
	  "GPU 0 (0000:00:01.0) has a narrow PCIe link: 8 of its 16 lanes", 200000 },
	{ NIC "current_link_speed", "8 GT/s", "runs at 126 Gbit/s of a possible 252 Gbit/s",
	  100000 },
	{ PORT "max_link_width", "16", "252 Gbit/s for 400 Gbit/s of network", 400000 },
	{ NIC "numa_node", "1", "NIC a (0000:00:02.0) is far from any GPU: its socket has none",
	  200000 },
};

static void make_healthy_sysfs(void)
{
	static const char *const folders[] = { "bus", "bus/pci", PORT, GPU, NIC };
	for (int i = 0; i < RY_ROWS(folders); i++)
		ck_assert_int_eq(mkdir(folders[i], 0700), 0);
	for (int i = 3; i < RY_ROWS(folders); i++) {
		ck_assert_int_eq(chdir(folders[i]), 0);
		put("numa_node", "0");
		put("current_link_speed", "16.0 GT/s PCIe");
		put("max_link_speed", "16.0 GT/s PCIe");
		put("current_link_width", "16");
		put("max_link_width", "16");
		ck_assert_int_eq(chdir(scratch), 0);
	}
}

static struct ry_machine convert_with_sysfs(void)
{
	char path[32];
	hwloc_topology_t topology;
	struct ry_machine machine;
	char text[8192] = "";
	FILE *xml = ry_invent_xml("socket 0\n  node 0\nsocket 1\n  node 1\n"
				  "bus 0000:00 flat\n  gpu 0000:00:01.0\n  nic 0000:00:02.0\n"
				  "  device 0000:00:03.0 class=0b40\n",
				  path);
	size_t length = fread(text, 1, sizeof(text) - 1, xml);
	ck_assert(!pclose(xml) && !ry_hwloc_init(&topology));
	ck_assert(!hwloc_topology_set_xmlbuffer(topology, text, (int)length + 1) &&
		  !hwloc_topology_load(topology));
	ck_assert_ptr_null(ry_machine_from_hwloc(&machine, topology, scratch));
	hwloc_topology_destroy(topology);
	return machine;
}

START_TEST(sysfs_tells_of_links_and_nodes)
{
	make_healthy_sysfs();
	put(sysfs_stories[_i].file, sysfs_stories[_i].text);
	struct ry_machine machine = convert_with_sysfs();
	struct ry_topo_nic nic = { .name = "a",
				   .pci_path = "0000:00:02.0",
				   .speed_mbps = sysfs_stories[_i].nic_mbps };
	struct ry_topo_report report = { 0 };
	ck_assert_int_eq(ry_layout_make(&report.layout, &machine, &nic, 1), 0);
	ry_topo_examine(&report);
	const char *first = report.warning_count ? report.warnings[0].words.text : "no warning";
	const char *expected = sysfs_stories[_i].warning ? sysfs_stories[_i].warning : "no warning";
	ck_assert_msg(strstr(first, expected), "%s", first);
	free(report.warnings);
	free(report.rows);
	ry_layout_free(&report.layout);
}
END_TEST

static const char *const device_folders[] = { "power", "net", "infiniband", "cxi" };

START_TEST(a_function_of_any_class_is_a_nic_if_it_has_a_network_or_rdma_device)
{
	make_healthy_sysfs();
	ck_assert(!mkdir(PORT "0000:00:03.0", 0700) && !chdir(PORT "0000:00:03.0") &&
		  !mkdir(device_folders[_i], 0700));
	struct ry_machine machine = convert_with_sysfs();
	ck_assert_int_eq(ry_machine_find_adapter(&machine, "0000:00:03.0") != RY_NO_PART, _i > 0);
	ry_machine_free(&machine);
}
END_TEST

static void expect_file(const char *path, const struct ry_layout *layout)
{
	char wanted[4096] = "", found[4096] = "";
	FILE *stream = fmemopen(wanted, sizeof(wanted), "w");
	ck_assert(!ry_nccl_file_write(layout, stream) && !fclose(stream));
	stream = fopen(path, "re");
	ck_assert(stream && fread(found, 1, sizeof(found) - 1, stream) && !fclose(stream));
	ck_assert_str_eq(found, wanted);
}

static glob_t published_files(void)
{
	glob_t files;
	ck_assert_int_eq(glob("railyard-topology-*/*", 0, NULL, &files), 0);
	return files;
}

START_TEST(ranks_leave_one_file_that_outlives_them)
{
	struct ry_layout layout = ry_invent_layout("four-nics", "efa");
	char path[PATH_MAX];
	for (int rank = 0; rank < 8; rank++)
		if (!fork())
			_exit(ry_nccl_file_publish(&layout, path) != 0);
	for (int rank = 0, status; rank < 8; rank++)
		ck_assert(wait(&status) > 0 && status == 0);
	glob_t files = published_files();
	ck_assert_uint_eq(files.gl_pathc, 1);
	expect_file(files.gl_pathv[0], &layout);

	struct ry_layout other = ry_invent_layout("hidden-switches", "efa");
	ck_assert_int_eq(ry_nccl_file_publish(&other, path), 0);
	expect_file(path, &other);
	expect_file(files.gl_pathv[0], &layout);
	globfree(&files);
	ry_layout_free(&layout);
	ry_layout_free(&other);
}
END_TEST

START_TEST(a_parents_file_is_not_the_users)
{
	RY_SKIP_UNLESS(!ry_nccl_file_of_user(), "this host gives NCCL a topology file");
	struct ry_layout layout = ry_invent_layout("four-nics", "efa");
	char path[PATH_MAX];
	ck_assert(!ry_nccl_file_publish(&layout, path) && !setenv("NCCL_TOPO_FILE", path, 1));
	ck_assert_ptr_null(ry_nccl_file_of_user());
	ck_assert_int_eq(setenv("NCCL_TOPO_FILE", "/etc/mine.xml", 1), 0);
	ck_assert_pstr_eq(ry_nccl_file_of_user(), "/etc/mine.xml");
	ry_layout_free(&layout);
}
END_TEST

/* The next place to try is /dev/shm, so this one gets its own. */
START_TEST(a_folder_that_others_can_write_is_passed_over)
{
	RY_SKIP_UNLESS(!unshare(CLONE_NEWNS) &&
			       !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) &&
			       !mount("tmpfs", "/dev/shm", "tmpfs", 0, NULL),
		       "no mount namespace");
	struct ry_layout layout = ry_invent_layout("four-nics", "efa");
	char path[PATH_MAX];
	(void)snprintf(path, sizeof(path), "railyard-topology-%u", geteuid());
	ck_assert(!mkdir(path, 0700) && !chmod(path, 0777));
	ck_assert_int_eq(ry_nccl_file_publish(&layout, path), 0);
	ck_assert_msg(!strncmp(path, "/dev/shm/", 9), "%s", path);
	expect_file(path, &layout);
	ry_layout_free(&layout);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("host");
	TCase *tests = tcase_create("host");
	tcase_add_checked_fixture(tests, enter_scratch, leave_scratch);
	tcase_add_test(tests, probing_leaves_the_process_as_it_was);
	tcase_add_test(tests, a_failure_leaves_one_device_for_each_nic);
	tcase_add_loop_test(tests, sysfs_tells_of_links_and_nodes, 0, RY_ROWS(sysfs_stories));
	tcase_add_loop_test(tests,
			    a_function_of_any_class_is_a_nic_if_it_has_a_network_or_rdma_device, 0,
			    RY_ROWS(device_folders));
	tcase_add_test(tests, ranks_leave_one_file_that_outlives_them);
	tcase_add_test(tests, a_parents_file_is_not_the_users);
	tcase_add_test(tests, a_folder_that_others_can_write_is_passed_over);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
