/* map.h: an intrusive hash table keyed by 64 bits. Equal keys may coexist.
 * Threads: has no lock. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct ry_map_node {
	struct ry_map_node *next;
	uint64_t key;
};

struct ry_map {
	struct ry_map_node **buckets;
	unsigned bits;
	size_t count;
};

int ry_map_init(struct ry_map *map);
void ry_map_destroy(struct ry_map *map);

/* Cannot fail: without memory to grow, the chains just get longer. */
void ry_map_add(struct ry_map *map, struct ry_map_node *node);
void ry_map_remove(struct ry_map *map, struct ry_map_node *node);

static inline struct ry_map_node **ry_map_bucket(const struct ry_map *map, uint64_t key)
{
	return &map->buckets[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - map->bits)];
}

/* An object whose first member is its node can take the result directly. */
static inline void *ry_map_find(const struct ry_map *map, uint64_t key)
{
	struct ry_map_node *node = *ry_map_bucket(map, key);
	while (node && node->key != key)
		node = node->next;
	return node;
}
