/* table.h: numbers that name our objects on the wire, and stop naming them once removed.
 * An id is an index with a generation above it, and is never 0.
 * Threads: has no lock. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define RY_TABLE_INDEX_BITS 17
#define RY_TABLE_CAPACITY ((1U << RY_TABLE_INDEX_BITS) - 1)

struct ry_table_entry {
	void *object;
	uint32_t id;
	uint32_t next_free;
};

struct ry_table {
	struct ry_table_entry *entries;
	uint32_t count;
	uint32_t highest_index;
	uint32_t first_free, last_free;
};

int ry_table_init(struct ry_table *table);
void ry_table_destroy(struct ry_table *table);

/* Returns 0 when the table is full. Never allocates. */
uint32_t ry_table_add(struct ry_table *table, void *object);
void ry_table_remove(struct ry_table *table, uint32_t id);

/* Finds by the bits of an id that `mask` keeps, which must include the index. */
static inline void *ry_table_find_part(const struct ry_table *table, uint32_t id, uint32_t mask)
{
	const struct ry_table_entry *entry = &table->entries[id & RY_TABLE_CAPACITY];
	return (entry->id & mask) == id ? entry->object : NULL;
}

static inline void *ry_table_find(const struct ry_table *table, uint32_t id)
{
	return ry_table_find_part(table, id, UINT32_MAX);
}
