/* What is said of a NIC, from made-up fi_info and a made-up sysfs. */
#include "ofi/internal.h"
#include "rigs/fakes/fake_sysfs.h"
#include "rigs/ofi/fake_info.h"
#include "rigs/ofi/rig.h"
#include "rigs/support/suite.h"

#define BRIDGE "/devices/pci0001:3a/0001:3a:00.0"

static const char *const tree[][2] = {
	{ BRIDGE "/0001:3b:00.0/virtio0/vendor", "" },
	{ BRIDGE "/0001:3b:00.1/vendor", "" },
	{ "/bus/pci/devices/0001:3b:00.1", BRIDGE "/0001:3b:00.1" },
	{ "/class/net/eth0/device", BRIDGE "/0001:3b:00.1" },
	{ "/class/net/eth0/speed", "25000\n" },
	{ "/class/net/eth1/device", BRIDGE "/0001:3b:00.1" },
	{ "/class/net/eth1/speed", "0\n" },
	{ "/class/net/ens3/device", BRIDGE "/0001:3b:00.0/virtio0" },
	{ "/class/net/ens3/speed", "-1\n" },
	{ "/class/net/hv0/device", "/class/net" },
	{ "/class/net/hv0/speed", "4294967295\n" },
	{ "/class/infiniband/mlx5_0/device", BRIDGE "/0001:3b:00.1" },
	{ "/class/infiniband/mlx5_0/node_guid", "b859:9f03:00d4:1a2c\n" },
	{ "/class/infiniband/mlx5_0/ports/1/rate", "200 Gb/sec (4X HDR)\n" },
	{ "/class/infiniband/mlx4_0/ports/1/state", "1: DOWN\n" },
	{ "/class/infiniband/mlx4_0/ports/2/state", "4: ACTIVE\n" },
	{ "/class/infiniband/mlx4_0/ports/2/rate", "56 Gb/sec (4X FDR)\n" },
	{ "/class/infiniband/rxe0/parent", "ens3\n" },
	{ "/class/net/eth0.5/lower_eth0", "/class/net/eth0" },
	{ "/class/net/bond0/lower_eth0", "/class/net/eth0" },
	{ "/class/net/bond0/lower_ens3", "/class/net/ens3" },
	{ BRIDGE "/0001:3b:00.0/numa_node", "-1\n" },
	{ BRIDGE "/0001:3b:00.1/numa_node", "3\n" },
};

static void make_tree(void)
{
	make_sysfs(tree, COUNT(tree));
}

static struct ry_nic describe(const char *word, struct fid_nic *hardware, uint32_t version,
			      struct ry_nic *earlier)
{
	struct ry_nic nic = { 0 };
	struct fi_info *info = make_infos(word);
	info->nic = hardware;
	ry_nic_describe(&nic, info, version, sysfs,
			&(struct ry_nic_list){ earlier, earlier != NULL });
	info->nic = NULL;
	fi_freeinfo(info);
	return nic;
}

static void expect_place(struct ry_nic *nic, const char *device)
{
	ck_assert_pstr_eq(nic->pci_path ? strstr(nic->pci_path, BRIDGE) : NULL, device);
	ck_assert(!nic->pci_path == !device);
	ck_assert_int_eq(nic->numa_node, device && strstr(device, ":00.1") ? 3 : -1);
	free(nic->pci_path);
}

static const struct {
	const char *info, *device;
	unsigned speed;
	uint64_t guid; /* 0 for any */
} places[] = {
	{ "tcp=eth0", BRIDGE "/0001:3b:00.1", 25000, 0x13b001 },
	{ "tcp=eth0:1", BRIDGE "/0001:3b:00.1", 25000, 0x13b001 },
	{ "tcp=eth1", BRIDGE "/0001:3b:00.1", 10000, 0x13b001 },
	{ "tcp=ens3", BRIDGE "/0001:3b:00.0", 10000, 0x13b000 },
	{ "tcp=hv0", NULL, 10000, 0 },
	{ "tcp=lo", NULL, 10000, 0 },
	{ "verbs;ofi_rxm=mlx5_0", BRIDGE "/0001:3b:00.1", 200000, 0xb8599f0300d41a2c },
	{ "verbs;ofi_rxm=mlx4_0", NULL, 56000, 0 },
	{ "verbs;ofi_rxm=rxe0", BRIDGE "/0001:3b:00.0", 10000, 0x13b000 },
	{ "tcp=eth0.5", BRIDGE "/0001:3b:00.1", 10000, 0x13b001 },
	{ "tcp=bond0", NULL, 10000, 0 },
};

START_TEST(sysfs_fills_in_for_a_provider_that_says_nothing)
{
	struct fid_nic empty = { 0 };
	for (int with_empty = 0; with_empty < 2; with_empty++) {
		struct ry_nic nic = describe(places[_i].info, with_empty ? &empty : NULL, 0, NULL);
		ck_assert_uint_eq(nic.speed_mbps, places[_i].speed);
		ck_assert(!nic.speed_is_real || places[_i].device);
		ck_assert(nic.guid && (!places[_i].guid || nic.guid == places[_i].guid));
		ck_assert_uint_eq(nic.port, strcmp(nic.name, "mlx4_0") ? 1 : 2);
		expect_place(&nic, places[_i].device);
	}
}
END_TEST

START_TEST(the_provider_knows_best)
{
	static const size_t bits_per_second[] = { 400000000000, 0, (size_t)-1 };
	struct fi_bus_attr bus = { .bus_type = FI_BUS_PCI, .attr.pci = { 1, 0x3b, 0, 1 } };
	struct fi_link_attr link = { .speed = bits_per_second[_i] };
	struct fid_nic hardware = { .bus_attr = &bus, .link_attr = &link };
	struct ry_nic nic = describe("efa=rdmap59s0-rdm", &hardware, 0, NULL);
	ck_assert_uint_eq(nic.speed_mbps, _i ? 10000 : 400000);
	ck_assert(nic.speed_is_real == !_i);
	expect_place(&nic, BRIDGE "/0001:3b:00.1");
}
END_TEST

START_TEST(ports_of_one_pci_function_differ_in_guid)
{
	struct ry_nic first = describe("tcp=eth0", NULL, 0, NULL);
	struct ry_nic second = describe("tcp=eth1", NULL, 0, &first);
	ck_assert(second.guid && second.guid != first.guid);
	free(first.pci_path);
	free(second.pci_path);
}
END_TEST

static const struct {
	const char *info;
	uint32_t version;
	bool software, immediate, resolves_writers;
	size_t max_send;
} traits[] = {
	{ "net=x", FI_VERSION(1, 17), true, true, false, 1 << 30 },
	{ "tcp;ofi_rxm=x", FI_VERSION(2, 6), true, false, false, 1 << 30 },
	{ "efa/efa=x", FI_VERSION(2, 6), false, true, false, 8448 },
	{ "efa/efa-direct=x", FI_VERSION(2, 6), false, true, true, 8192 },
	{ "cxi=x", FI_VERSION(2, 6), false, false, false, 1 << 30 },
	{ "opx=x", FI_VERSION(2, 3), false, false, false, 1 << 30 },
	{ "opx=x", FI_VERSION(2, 4), false, true, false, 1 << 30 },
	{ "shm=x", FI_VERSION(2, 6), true, true, false, 4096 },
	{ "new=x", FI_VERSION(2, 6), false, false, false, 1 << 30 },
};

START_TEST(advertised_abilities_are_cut_to_what_works)
{
	struct ry_nic nic = describe(traits[_i].info, NULL, traits[_i].version, NULL);
	ck_assert_int_eq(nic.traits.software, traits[_i].software);
	ck_assert_int_eq(nic.traits.immediate, traits[_i].immediate);
	ck_assert_int_eq(nic.traits.resolves_writers, traits[_i].resolves_writers);
	ck_assert_uint_eq(nic.traits.max_send, traits[_i].max_send);
	ck_assert_uint_eq(nic.traits.max_write, 1 << 30);
	ck_assert_uint_gt(nic.traits.max_endpoints, 0);
}
END_TEST

START_TEST(efa_reports_the_length_of_a_write_from_1_20)
{
	ck_assert(!describe("efa/efa=x", NULL, FI_VERSION(1, 19), NULL).traits.write_lengths);
	ck_assert(describe("efa/efa=x", NULL, FI_VERSION(1, 20), NULL).traits.write_lengths);
}
END_TEST

static uint32_t protocol_id(const char *word)
{
	return describe(word, NULL, 0, NULL).protocol_id;
}

START_TEST(protocol_ids_are_equal_where_endpoints_can_talk)
{
	ck_assert_uint_eq(protocol_id("tcp/a=x@10.0.0.1"), protocol_id("tcp/b=y@10.0.1.1"));
	ck_assert_uint_eq(protocol_id("tcp=x@10.0.0.1"), protocol_id("net=x@10.0.0.1"));
	ck_assert_uint_ne(protocol_id("tcp=x@10.0.0.1"), protocol_id("tcp=x@fd00::1"));
	ck_assert_uint_ne(protocol_id("tcp=x@10.0.0.1"), protocol_id("tcp;ofi_rxm=x@10.0.0.1"));
	ck_assert_uint_ne(protocol_id("efa/efa=x"), protocol_id("efa/efa-direct=x"));
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("ofi descriptions");
	TCase *tests = tcase_create("descriptions");
	tcase_add_unchecked_fixture(tests, make_tree, remove_sysfs);
	tcase_add_loop_test(tests, sysfs_fills_in_for_a_provider_that_says_nothing, 0,
			    COUNT(places));
	tcase_add_loop_test(tests, the_provider_knows_best, 0, 3);
	tcase_add_test(tests, ports_of_one_pci_function_differ_in_guid);
	tcase_add_loop_test(tests, advertised_abilities_are_cut_to_what_works, 0, COUNT(traits));
	tcase_add_test(tests, protocol_ids_are_equal_where_endpoints_can_talk);
	tcase_add_test(tests, efa_reports_the_length_of_a_write_from_1_20);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
