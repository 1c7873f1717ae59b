/* Name lists, and the choice of NICs among made-up results of fi_getinfo. */
#include "ofi/select.h"
#include "rigs/ofi/fake_info.h"
#include "rigs/ofi/rig.h"
#include "rigs/support/suite.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

static const struct {
	const char *list, *name;
	int port;
	bool taken;
} names[] = {
	{ NULL, "eth0", RY_ANY_PORT, true },
	{ "", "eth0", RY_ANY_PORT, true },
	{ " ^= , ", "eth0", RY_ANY_PORT, true },
	{ "eth", "eth0", RY_ANY_PORT, true },
	{ "eth", "veth0", RY_ANY_PORT, false },
	{ "eth1", "eth10", RY_ANY_PORT, true },
	{ "eth10", "eth1", RY_ANY_PORT, false },
	{ "=eth1", "eth10", RY_ANY_PORT, false },
	{ "=eth0,eth1", "eth1", RY_ANY_PORT, true },
	{ " = eth0 , eth1\n", "eth1", RY_ANY_PORT, true },
	{ "ib,,", "eth0", RY_ANY_PORT, false },
	{ ":1", "eth0", RY_ANY_PORT, false },
	{ "^docker,lo", "docker0", RY_ANY_PORT, false },
	{ "^docker,lo", "eth0", RY_ANY_PORT, true },
	{ "^=eth1", "eth1", RY_ANY_PORT, false },
	{ "^=eth1", "eth10", RY_ANY_PORT, true },
	{ "=mlx5_0:1,mlx5_1:2", "mlx5_1", 2, true },
	{ "=mlx5_0:1,mlx5_1:2", "mlx5_1", 1, false },
	{ "=mlx5_0:1", "mlx5_0", RY_ANY_PORT, true },
	{ "mlx5", "mlx5_0", 2, true },
	{ "^eth0,^eth1", "eth1", RY_ANY_PORT, false },
	{ "^eth0, ^ eth1", "eth2", RY_ANY_PORT, true },
	{ "=eth0,=eth1", "eth1", RY_ANY_PORT, true },
	{ "eth,^=eth1", "eth1", RY_ANY_PORT, false },
	{ "eth,^=eth1", "eth10", RY_ANY_PORT, true },
	{ "eth,^", "eth0", RY_ANY_PORT, true },
	{ "rdmap1-rdm", "rdmap1", RY_ANY_PORT, true },
	{ "rdmap1-rdm", "rdmap10-rdm", RY_ANY_PORT, false },
};

START_TEST(name_lists_read_as_nccl_reads_them)
{
	struct ry_name_list list = ry_name_list_parse(names[_i].list);
	ck_assert_int_eq(ry_name_list_takes(&list, names[_i].name, names[_i].port),
			 names[_i].taken);
}
END_TEST

#define LO "tcp=lo@::1 tcp=lo@127.0.0.1"
#define DOCKER "tcp=docker0@172.17.0.1"
#define HOST \
	"tcp;ofi_rxm=eth0@10.0.0.2 shm=shm tcp=eth10@10.0.10.2 tcp=eth0@fe80::1 tcp=eth0@fd00::2 " \
	"tcp=eth0@10.0.0.2 tcp=eth0@10.0.0.3 tcp=eth0:1@10.0.0.4 tcp=eth2@10.0.2.2 " \
	"tcp=veth1@fe80::2 tcp=br-0123456789ab@172.18.0.1 tcp=virbr0@192.168.122.1 " DOCKER " " LO

/* `chosen` lists the positions of the entries that become NICs, counted from 0. */
static const struct {
	const char *infos, *ifname;
	int family;
	const char *chosen;
} stories[] = {
	/* Interfaces */
	{ HOST, NULL, AF_UNSPEC, "5 8 2" },
	{ HOST, "eth1", AF_UNSPEC, "2" },
	{ HOST, "=eth1", AF_UNSPEC, "" },
	{ HOST, "=lo", AF_UNSPEC, "14" },
	{ HOST, "docker,eth2", AF_UNSPEC, "12 8" },
	{ HOST, "^docker", AF_UNSPEC, "5 8 2" },
	{ HOST, "^=eth0", AF_UNSPEC, "8 2" },
	{ HOST, "veth", AF_UNSPEC, "9" },
	{ HOST, NULL, AF_INET6, "4" },
	{ HOST, "eth2", AF_INET6, "" },
	{ HOST " tcp=ib0@10.1.0.2", NULL, AF_UNSPEC, "15" },
	{ HOST " tcp=ib0@fe80::3", NULL, AF_UNSPEC, "5 8 2" },
	{ "tcp=br-ex@10.0.0.2 " DOCKER, NULL, AF_UNSPEC, "0" },
	{ "tcp=eth0@169.254.0.2 tcp=eth0@fd00::2", NULL, AF_UNSPEC, "1" },
	{ "tcp=eth0@169.254.0.2 tcp=eth0@fd00::2", "eth", AF_UNSPEC, "1" },
	{ "tcp=eth0@169.254.0.2 tcp=eth0@10.0.0.2", "eth", AF_UNSPEC, "1" },
	{ LO " " DOCKER " tcp=eth0@fe80::1", NULL, AF_UNSPEC, "3" },
	{ LO " " DOCKER, NULL, AF_UNSPEC, "2" },
	{ LO " tcp=virbr0@192.168.122.1", NULL, AF_UNSPEC, "1" },

	/* Providers */
	{ "tcp;ofi_rxm=lo@127.0.0.1 net;ofi_rxm=lo@127.0.0.1 net=lo@127.0.0.1", NULL, AF_UNSPEC,
	  "2" },
	{ "shm=shm sockets=lo@127.0.0.1 new=new0 tcp;ofi_rxm=lo@127.0.0.1", NULL, AF_UNSPEC, "3" },
	{ "shm=shm udp;ofi_rxd=lo@127.0.0.1 new=new0", NULL, AF_UNSPEC, "2" },
	{ "shm=shm sockets=lo@127.0.0.1", NULL, AF_UNSPEC, "1" },
	{ "shm=shm", "=eth0", AF_INET6, "0" },
	{ "efa/efa-direct=rdmap1-rdm efa/efa-direct=rdmap0-rdm efa/efa=rdmap1-rdm "
	  "efa/efa=rdmap0-rdm " LO,
	  "=lo", AF_UNSPEC, "1 0" },
	{ LO " efa/efa-direct=rdmap0-rdm", NULL, AF_UNSPEC, "2" },
	{ "cxi=cxi0 cxi=cxi0 cxi=cxi1 cxi=cxi1 tcp=hsn0@10.0.0.2", "hsn", AF_UNSPEC, "0 2" },
	{ "psm3/RoCE-10.0.0.0=mlx5_0 verbs;ofi_rxm=mlx5_0-xrc@10.0.0.2 verbs;ofi_rxm=mlx5_0@fe80::1 "
	  "verbs;ofi_rxm=mlx5_0@10.0.0.2 verbs;ofi_rxm=mlx5_0@10.0.0.3 verbs;ofi_rxm=mlx5_1@10.0.1.2 "
	  "verbs;ofi_rxd=mlx5_0-dgram " LO,
	  NULL, AF_UNSPEC, "3 5" },
	{ "psm3=autoselect_one:irdma0;irdma1 psm3=irdma0 psm3=irdma1 " LO, NULL, AF_UNSPEC, "1 2" },
	{ "psm3/TCP-10.0.0.0=eth0 tcp=eth0@10.0.0.2", NULL, AF_UNSPEC, "1" },
	{ "verbs;ofi_rxm=hfi1_0@10.0.0.2 psm3=hfi1_0 opx=hfi1_0", NULL, AF_UNSPEC, "2" },
};

static void expect_chosen(const char *words, const struct ry_nic_filter *filter,
			  const char *expected)
{
	struct fi_info *infos = make_infos(words);
	struct ry_nic_selection selection;
	ry_select_nics(ry_select_provider(infos), filter, &selection);

	char chosen[64] = "";
	for (unsigned i = 0; i < selection.count; i++) {
		int position = 0;
		for (const struct fi_info *at = infos; at != selection.infos[i]; at = at->next)
			position++;
		size_t used = strlen(chosen);
		(void)snprintf(chosen + used, sizeof(chosen) - used, "%s%d", i ? " " : "",
			       position);
	}
	ck_assert_str_eq(chosen, expected);
	fi_freeinfo(infos);
}

START_TEST(one_entry_per_nic_of_the_best_provider)
{
	struct ry_nic_filter filter = { .names = ry_name_list_parse(stories[_i].ifname),
					.family = stories[_i].family };
	expect_chosen(stories[_i].infos, &filter, stories[_i].chosen);
}
END_TEST

#define VERBS \
	"verbs;ofi_rxm=mlx5_0@10.0.0.2 verbs;ofi_rxm=mlx5_1@10.0.1.2 verbs;ofi_rxm=mlx5_10@10.0.2.2 " LO
#define EFA "efa=rdmap0-rdm efa=rdmap1-rdm " LO

static const struct {
	const char *infos, *rails, *ifname, *hca, *chosen;
} settings[] = {
	{ HOST, "eth2,lo", "=eth0", NULL, "8 14" },
	{ HOST, "'=eth10'", NULL, "^eth", "2" },
	{ HOST, "^eth1", "eth", NULL, "5 8" },
	{ HOST, "^eth2", "eth2", NULL, "" },
	{ HOST, "^=eth0", NULL, NULL, "8 2" },
	{ VERBS, NULL, "=lo", "mlx5_1", "1 2" },
	{ VERBS, NULL, NULL, "=mlx5_0:1,mlx5_1:2", "1" },
	{ VERBS, NULL, NULL, "^=mlx5_1", "0 2" },
	{ VERBS, "=mlx5_0", NULL, "mlx5_1", "0" },
	{ VERBS, "^mlx5_10", NULL, "mlx5_1", "1" },
	{ VERBS, "lo", NULL, NULL, "" },
	{ EFA, NULL, NULL, "mlx5", "0 1" },
	{ EFA, "=rdmap1", NULL, NULL, "1" },
	{ EFA, "^=rdmap1-rdm", NULL, NULL, "0" },
};

static int second_port(const struct fi_info *info)
{
	(void)info;
	return 2;
}

START_TEST(a_list_of_rails_replaces_or_narrows_the_lists_of_nccl)
{
	struct ry_nic_filter filter = { .rails = ry_name_list_parse(settings[_i].rails),
					.names = ry_name_list_parse(settings[_i].ifname),
					.hcas = ry_name_list_parse(settings[_i].hca),
					.port_of = second_port };
	expect_chosen(settings[_i].infos, &filter, settings[_i].chosen);
}
END_TEST

START_TEST(more_nics_than_fit_are_left_out)
{
	char words[2048] = "cxi=cxi0";
	for (int i = 1; i < RY_NICS_MAX + 5; i++)
		(void)snprintf(words + strlen(words), 24, " cxi=cxi%d", i);
	struct fi_info *infos = make_infos(words);
	struct ry_nic_selection selection;
	ry_select_nics(infos, &(struct ry_nic_filter){ 0 }, &selection);
	ck_assert_uint_eq(selection.count, RY_NICS_MAX);
	fi_freeinfo(infos);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("ofi selection");
	TCase *tests = tcase_create("selection");
	tcase_add_loop_test(tests, name_lists_read_as_nccl_reads_them, 0, COUNT(names));
	tcase_add_loop_test(tests, one_entry_per_nic_of_the_best_provider, 0, COUNT(stories));
	tcase_add_loop_test(tests, a_list_of_rails_replaces_or_narrows_the_lists_of_nccl, 0,
			    COUNT(settings));
	tcase_add_test(tests, more_nics_than_fit_are_left_out);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
