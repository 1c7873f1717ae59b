/* What each personality of the strict provider says about itself. */
#include "rigs/strict/client.h"

static const struct {
	const char *switches, *provider, *fabric, *domain;
	int entries;
	size_t address, key, inject;
} listings[] = {
	{ "PROVIDER=efa-both", "efa", "efa-direct", "rdmap0s0-rdm", 6, 32, 4, 32 },
	{ "PROVIDER=efa", "efa", "efa", "rdmap0s0-rdm", 3, 32, 4, 4096 },
	{ "PROVIDER=cxi", "cxi", "cxi", "cxi0", 12, 8, 8, 192 },
	{ "PROVIDER=opx", "opx", "OPX", "hfi1_0", 3, 40, 8, 16 },
};

START_TEST(each_rail_is_listed_as_the_provider_would)
{
	use(listings[_i].switches);
	use("RAILS=3");
	struct fi_info *list = look_up(usual_hints());
	ck_assert_ptr_nonnull(list);
	struct fi_info *first = fi_dupinfo(list);
	const struct fi_info *last = list;
	int entries = 1;
	for (; last->next; last = last->next)
		entries++;
	ck_assert_int_eq(entries, listings[_i].entries);
	ck_assert_int_eq(last->nic->bus_attr->attr.pci.bus_id, 3);
	fi_freeinfo(list);
	ck_assert_str_eq(first->fabric_attr->prov_name, listings[_i].provider);
	ck_assert_str_eq(first->fabric_attr->name, listings[_i].fabric);
	ck_assert_str_eq(first->domain_attr->name, listings[_i].domain);
	ck_assert_uint_eq(first->src_addrlen, listings[_i].address);
	ck_assert_uint_eq(first->domain_attr->mr_key_size, listings[_i].key);
	ck_assert_uint_eq(first->tx_attr->inject_size, listings[_i].inject);
	ck_assert_uint_ge(first->nic->link_attr->speed, 100000000000);
	fi_freeinfo(first);
}
END_TEST

static const struct {
	const char *switches, *fabric; /* NULL for no match */
	uint64_t without_mode, with_caps, order;
	int without_mr_mode;
} matches[] = {
	{ "PROVIDER=efa-both", "efa", .without_mode = FI_CONTEXT2 },
	{ "PROVIDER=efa-both", "efa", .without_mr_mode = FI_MR_LOCAL },
	{ "PROVIDER=efa-both", "efa", .order = FI_ORDER_SAS },
	{ "PROVIDER=efa-direct", .without_mr_mode = FI_MR_PROV_KEY },
	{ "PROVIDER=efa-direct", .with_caps = FI_HMEM },
	{ "PROVIDER=efa-direct GPU=both", .without_mr_mode = FI_MR_HMEM },
	{ "PROVIDER=efa-direct-rx-cq-data", .without_mode = FI_RX_CQ_DATA },
	{ "PROVIDER=cxi", "cxi", .without_mr_mode = FI_MR_PROV_KEY },
	{ "PROVIDER=cxi", .without_mr_mode = FI_MR_ENDPOINT },
	{ "PROVIDER=opx", .without_mode = FI_ASYNC_IOV },
	{ "PROVIDER=opx", .order = FI_ORDER_SAS },
	{ "PROVIDER=opx-stub", .without_mode = FI_CONTEXT2 },
};

START_TEST(hints_must_offer_what_the_provider_needs)
{
	use(matches[_i].switches);
	struct fi_info *hints = usual_hints();
	hints->mode &= ~matches[_i].without_mode;
	hints->caps |= matches[_i].with_caps;
	hints->tx_attr->msg_order = matches[_i].order;
	hints->domain_attr->mr_mode &= ~matches[_i].without_mr_mode;
	struct fi_info *list = look_up(hints);
	ck_assert_pstr_eq(list ? list->fabric_attr->name : NULL, matches[_i].fabric);
	fi_freeinfo(list);
}
END_TEST

static const struct {
	const char *switches;
	int name;
	bool value;
	int result;
} options[] = {
	{ "PROVIDER=efa", NEWER_OPT_EFA_WRITE_128, true, -FI_EOPNOTSUPP },
	{ "PROVIDER=efa ORDERED_128=1", NEWER_OPT_EFA_WRITE_128, true, 0 },
	{ "PROVIDER=cxi ORDERED_128=1", NEWER_OPT_EFA_WRITE_128, true, -FI_ENOPROTOOPT },
	{ "PROVIDER=efa-direct", NEWER_OPT_CUDA_API_PERMITTED, false, 0 },
	{ "PROVIDER=efa", NEWER_OPT_CUDA_API_PERMITTED, false, -FI_EINVAL },
	{ "PROVIDER=efa GPU=claimed", NEWER_OPT_CUDA_API_PERMITTED, false, -FI_EOPNOTSUPP },
	{ "PROVIDER=efa GPU=both", NEWER_OPT_CUDA_API_PERMITTED, false, 0 },
	{ "PROVIDER=cxi", NEWER_OPT_CUDA_API_PERMITTED, false, -FI_EOPNOTSUPP },
	{ "PROVIDER=opx GPU=claimed", NEWER_OPT_CUDA_API_PERMITTED, false, 0 },
	{ "PROVIDER=opx", NEWER_OPT_SHARED_MEMORY_PERMITTED, false, -FI_ENOPROTOOPT },
};

START_TEST(options_get_the_providers_answer)
{
	struct node node;
	use(options[_i].switches);
	node_create(&node, look_up(usual_hints()), NULL);
	ck_assert_int_eq(fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, options[_i].name,
				   &options[_i].value, sizeof(bool)),
			 options[_i].result);
	node_close(&node);
}
END_TEST

START_TEST(a_cxi_endpoint_outlives_its_regions)
{
	struct node node;
	use("PROVIDER=cxi");
	node_open(&node);
	ck_assert_uint_gt(node.buffer.key, UINT32_MAX);
	ck_assert_int_eq(fi_close(&node.ep->fid), -FI_EBUSY);
	ck_assert_int_eq(fi_close(&node.cq->fid), -FI_EBUSY);
	ck_assert_int_eq(fi_close(&node.domain->fid), -FI_EBUSY);
	node_close(&node);
}
END_TEST

START_TEST(opx_has_room_for_16_endpoints_at_a_time)
{
	struct node nodes[16];
	use("PROVIDER=opx");
	for (int i = 0; i < RY_ROWS(nodes); i++)
		node_open(&nodes[i]);
	node_close(&nodes[0]);
	node_open(&nodes[0]);
	for (int i = 0; i < RY_ROWS(nodes); i++)
		node_close(&nodes[i]);
}
END_TEST

static const struct {
	const char *switches;
	bool by_peermem, by_dmabuf;
} gpu_ways[] = {
	{ "GPU=claimed", false, false },
	{ "GPU=peermem", true, false },
	{ "GPU=dmabuf", false, true },
	{ "GPU=both", true, true },
};

START_TEST(gpu_memory_registers_only_in_the_ways_switched_on)
{
	struct node node;
	use("PROVIDER=efa");
	use(gpu_ways[_i].switches);
	node_open(&node);
	for (int by_dmabuf = 0; by_dmabuf <= 1; by_dmabuf++) {
		struct mr_request request;
		struct fid_mr *mr;
		request_gpu(&request, by_dmabuf);
		bool works = try_register(&node, &request, &mr) == 0;
		ck_assert(works == (by_dmabuf ? gpu_ways[_i].by_dmabuf : gpu_ways[_i].by_peermem));
		if (works)
			fi_close(&mr->fid);
	}
	node_close(&node);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("strict getinfo");
	TCase *tests = tcase_create("getinfo");
	tcase_add_loop_test(tests, each_rail_is_listed_as_the_provider_would, 0, RY_ROWS(listings));
	tcase_add_loop_test(tests, hints_must_offer_what_the_provider_needs, 0, RY_ROWS(matches));
	tcase_add_loop_test(tests, options_get_the_providers_answer, 0, RY_ROWS(options));
	tcase_add_test(tests, a_cxi_endpoint_outlives_its_regions);
	tcase_add_test(tests, opx_has_room_for_16_endpoints_at_a_time);
	tcase_add_loop_test(tests, gpu_memory_registers_only_in_the_ways_switched_on, 0,
			    RY_ROWS(gpu_ways));
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
