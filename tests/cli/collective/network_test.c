/* The networks that `bench nccl` compares: how each is written, and the environment it gets. */
#include "cli/collective/comparison.h"

#include <stdlib.h>

#include "rigs/support/suite.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof(*(array))))

static struct ry_network network;

static const struct {
	const char *spec, *label;
	enum ry_network_kind kind;
	const char *library, *settings[3];
} good[] = {
	{ "railyard", "railyard", RY_NETWORK_RAILYARD, "", { 0 } },
	{ " Socket ", "socket", RY_NETWORK_SOCKET, "", { 0 } },
	{ "best=socket,A=1,B_2=,", "best", RY_NETWORK_SOCKET, "", { "A=1", "B_2=" } },
	{ "railyard A=1, B==lo", "railyard", RY_NETWORK_RAILYARD, "", { "A=1", "B==lo" } },
	{ "1.5x=socket,P=LL,Simple,Q=a b",
	  "1.5x",
	  RY_NETWORK_SOCKET,
	  "",
	  { "P=LL,Simple", "Q=a b" } },
	{ "libnet.so.1", "libnet.so.1", RY_NETWORK_PLUGIN, "libnet.so.1", { 0 } },
	{ "/a b/v=2/n.so,F=^x,y", "n.so", RY_NETWORK_PLUGIN, "/a b/v=2/n.so", { "F=^x,y" } },
	{ "railyard@v8,A=b@7", "railyard@8", RY_NETWORK_RAILYARD, "", { "A=b@7" } },
	{ "/me@2/n.so@10", "n.so@10", RY_NETWORK_PLUGIN, "/me@2/n.so", { 0 } },
	{ "/me@2/n.so", "n.so", RY_NETWORK_PLUGIN, "/me@2/n.so", { 0 } },
	{ "peer=./socket", "peer", RY_NETWORK_PLUGIN, "./socket", { 0 } },
};

START_TEST(a_spec_is_read_as_people_write_it)
{
	ry_network_parse(&network, good[_i].spec);
	ck_assert_str_eq(network.label, good[_i].label);
	ck_assert_int_eq(network.kind, good[_i].kind);
	ck_assert_str_eq(network.library, good[_i].library);
	for (size_t i = 0; i < 3; i++)
		ck_assert_pstr_eq(network.settings[i], good[_i].settings[i]);
}
END_TEST

#define EIGHT(text) text text text text text text text text
static const char *const bad[] = {
	"",
	"tcp",
	"label=",
	"railyard@5",
	"railyard@",
	"socket@8",
	"A=1",
	"railyard,socket",
	"socket,=1",
	"socket,NO_VALUE",
	(EIGHT("12345678") "=socket"),
	("socket" EIGHT(",A=1,B=2,C=3,D=4,E=5")),
};

START_TEST(a_bad_spec_is_refused)
{
	ry_network_parse(&network, bad[_i]);
}
END_TEST

static const struct {
	const char *spec, *variable, *inherited, *wanted;
} environments[] = {
	{ "railyard", "NCCL_NET", "Socket", "Railyard" },
	{ "railyard", "NCCL_NET_PLUGIN", "ofi", "railyard" },
	{ "railyard", "LD_LIBRARY_PATH", "/other", "/folder:/other" },
	{ "railyard", "LD_LIBRARY_PATH", "", "/folder" },
	{ "railyard,LD_LIBRARY_PATH=/own", "LD_LIBRARY_PATH", "/other", "/folder:/own" },
	{ "railyard,LD_PRELOAD=/a.so:/b.so", "LD_PRELOAD", NULL, "/a.so:/b.so" },
	{ "socket", "NCCL_DEBUG_SUBSYS", NULL, "INIT,ENV,NET,REG" },
	{ "railyard", "NCCL_TUNER_PLUGIN", NULL, NULL },
	{ "railyard", "NCCL_MIN_NCHANNELS", NULL, NULL },
	{ "railyard+tuner", "NCCL_TUNER_PLUGIN", "none", "railyard" },
	{ "railyard+tuner", "NCCL_MIN_NCHANNELS", NULL, "4" },
	{ "railyard+tuner", "NCCL_MIN_NCHANNELS", "8", "8" },
	{ "railyard+tuner", "NCCL_P2P_NET_CHUNKSIZE", NULL, "524288" },
	{ "railyard+tuner@8,NCCL_MIN_NCHANNELS=2", "NCCL_MIN_NCHANNELS", NULL, "2" },
	{ "socket", "NCCL_CONF_FILE", "/job.conf", "/dev/null" },
	{ "socket", "NCCL_NET", "IB", "Socket" },
	{ "socket", "NCCL_NET_PLUGIN", "railyard", "none" },
	{ "n.so", "NCCL_NET", "Railyard", NULL },
	{ "n.so", "NCCL_NET_PLUGIN", "none", "/folder/n.so" },
	{ "socket", "NCCL_SOCKET_IFNAME", NULL, "=lo" },
	{ "socket", "NCCL_SOCKET_IFNAME", "", "=lo" },
	{ "socket", "NCCL_SOCKET_IFNAME", "eth9", "eth9" },
	{ "socket", "NCCL_COMM_ID", "elsewhere:1", NULL },
	{ "socket", "NCCL_DEBUG", "WARN", "INFO" },
	{ "socket", "NCCL_DEBUG_FILE", "/log", "" },
	{ "socket", "CUDA_DEVICE_MAX_CONNECTIONS", "1", "32" },
	{ "socket", "NCCL_PROTO", "LL", "LL" },
	{ "socket,NCCL_PROTO=Simple", "NCCL_PROTO", "LL", "Simple" },
	{ "socket,NCCL_DEBUG_SUBSYS=ALL", "NCCL_DEBUG_SUBSYS", NULL, "ALL" },
};

START_TEST(the_environment_selects_the_network_whatever_was_inherited)
{
	const char *variable = environments[_i].variable;
	const char *inherited = environments[_i].inherited;
	ck_assert_int_eq(inherited ? setenv(variable, inherited, 1) : unsetenv(variable), 0);
	ry_network_parse(&network, environments[_i].spec);
	memcpy(network.library, "/folder/n.so", sizeof("/folder/n.so"));
	ry_network_set_environment(&network, &(struct ry_nccl_job){ .registered = true });
	ck_assert_pstr_eq(getenv(variable), environments[_i].wanted);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("network specs");
	TCase *tests = tcase_create("network");
	tcase_add_loop_test(tests, a_spec_is_read_as_people_write_it, 0, COUNT(good));
	tcase_add_loop_exit_test(tests, a_bad_spec_is_refused, 2, 0, COUNT(bad));
	tcase_add_loop_test(tests, the_environment_selects_the_network_whatever_was_inherited, 0,
			    COUNT(environments));
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
