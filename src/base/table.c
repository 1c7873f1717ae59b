/* Hands out ids, and reuses an index as late as it can. */
#include "base/table.h"

#include "base/system.h"

#include <errno.h>

#define ENTRIES_BYTES ((RY_TABLE_CAPACITY + 1) * sizeof(struct ry_table_entry))

/* An index rests for this many removals, so that even a few bits of generation last long. */
#define REST 256

int ry_table_init(struct ry_table *table)
{
	*table = (struct ry_table){ .entries = ry_map_pages(ENTRIES_BYTES) };
	return table->entries ? 0 : -ENOMEM;
}

void ry_table_destroy(struct ry_table *table)
{
	ry_unmap_pages(table->entries, ENTRIES_BYTES);
}

uint32_t ry_table_add(struct ry_table *table, void *object)
{
	struct ry_table_entry *entry;
	uint32_t free_count = table->highest_index - table->count;
	if (free_count < REST && table->highest_index < RY_TABLE_CAPACITY) {
		entry = &table->entries[++table->highest_index];
		entry->id = table->highest_index;
	} else if (free_count) {
		entry = &table->entries[table->first_free];
		table->first_free = entry->next_free;
		entry->id += RY_TABLE_CAPACITY + 1;
	} else {
		return 0;
	}
	entry->object = object;
	table->count++;
	return entry->id;
}

void ry_table_remove(struct ry_table *table, uint32_t id)
{
	uint32_t index = id & RY_TABLE_CAPACITY;
	table->entries[index].object = NULL;
	if (table->count-- == table->highest_index)
		table->first_free = index;
	else
		table->entries[table->last_free].next_free = index;
	table->last_free = index;
}
