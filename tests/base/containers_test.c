/* The map, pool and table containers. */
#include "base/map.h"
#include "base/pool.h"
#include "base/table.h"
#include "rigs/support/suite.h"

#include <string.h>

START_TEST(a_pool_keeps_its_reservations_across_slabs_and_reuses_the_warmest)
{
	struct ry_pool pool;
	unsigned char *objects[250];
	ry_pool_init(&pool, 100);
	for (int i = 0; i < 250; i++) {
		if (i % 10 == 0)
			ck_assert_int_eq(ry_pool_reserve(&pool, 10), 0);
		objects[i] = memset(ry_pool_take(&pool), i, 100);
	}
	for (int i = 0; i < 250; i++)
		ck_assert(objects[i][0] == i && objects[i][99] == i);
	ry_pool_give(&pool, objects[3]);
	ry_pool_give(&pool, objects[200]);
	ck_assert_ptr_eq(ry_pool_take(&pool), objects[200]);
	ry_pool_destroy(&pool);
}
END_TEST

START_TEST(a_removed_id_does_not_name_its_successor)
{
	struct ry_table table;
	int object;
	ck_assert_int_eq(ry_table_init(&table), 0);
	uint32_t first = ry_table_add(&table, &object), short_mask = UINT32_MAX >> 6;
	ry_table_remove(&table, first);
	for (int i = 0; i < 100000; i++) {
		uint32_t id = ry_table_add(&table, &object);
		if (ry_table_find(&table, id) != &object ||
		    ry_table_find_part(&table, first & short_mask, short_mask))
			ck_abort_msg("id %u was confused with %u", id, first);
		ry_table_remove(&table, id);
	}
	ck_assert_ptr_null(ry_table_find(&table, 0));
	ry_table_destroy(&table);
}
END_TEST

START_TEST(a_full_table_refuses_until_something_leaves)
{
	struct ry_table table;
	uint32_t last = 0;
	ck_assert_int_eq(ry_table_init(&table), 0);
	for (uint32_t id; (id = ry_table_add(&table, &table));)
		last = id;
	ck_assert_uint_eq(table.count, RY_TABLE_CAPACITY);
	ry_table_remove(&table, last);
	uint32_t next = ry_table_add(&table, &table);
	ck_assert(next && next != last);
	ry_table_destroy(&table);
}
END_TEST

START_TEST(a_map_finds_what_it_holds_as_it_grows)
{
	static struct ry_map_node nodes[1000];
	struct ry_map map;
	ck_assert_int_eq(ry_map_init(&map), 0);
	for (int i = 0; i < RY_ROWS(nodes); i++) {
		nodes[i].key = (uint64_t)i << 12;
		ry_map_add(&map, &nodes[i]);
	}
	for (int i = 0; i < RY_ROWS(nodes); i += 2)
		ry_map_remove(&map, &nodes[i]);
	for (int i = 0; i < RY_ROWS(nodes); i++)
		ck_assert_ptr_eq(ry_map_find(&map, nodes[i].key), i % 2 ? &nodes[i] : NULL);
	ry_map_destroy(&map);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("containers");
	TCase *tests = tcase_create("containers");
	tcase_add_test(tests, a_pool_keeps_its_reservations_across_slabs_and_reuses_the_warmest);
	tcase_add_test(tests, a_removed_id_does_not_name_its_successor);
	tcase_add_test(tests, a_full_table_refuses_until_something_leaves);
	tcase_add_test(tests, a_map_finds_what_it_holds_as_it_grows);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
