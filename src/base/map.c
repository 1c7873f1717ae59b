/* Adds and removes the nodes of a hash table, and grows it. */
#include "base/map.h"

#include "base/system.h"

#include <errno.h>
#include <stdlib.h>

#define FIRST_BITS 5

static int make_buckets(struct ry_map *map, unsigned bits)
{
	*map = (struct ry_map){ .buckets = ry_allocate(sizeof(void *) << bits), .bits = bits };
	return map->buckets ? 0 : -ENOMEM;
}

int ry_map_init(struct ry_map *map)
{
	return make_buckets(map, FIRST_BITS);
}

void ry_map_destroy(struct ry_map *map)
{
	free(map->buckets);
}

static void link_node(struct ry_map *map, struct ry_map_node *node)
{
	struct ry_map_node **bucket = ry_map_bucket(map, node->key);
	node->next = *bucket;
	*bucket = node;
	map->count++;
}

static void grow(struct ry_map *map)
{
	struct ry_map larger;
	if (make_buckets(&larger, map->bits + 1))
		return;
	for (size_t i = 0; i < (size_t)1 << map->bits; i++) {
		while (map->buckets[i]) {
			struct ry_map_node *node = map->buckets[i];
			map->buckets[i] = node->next;
			link_node(&larger, node);
		}
	}
	ry_map_destroy(map);
	*map = larger;
}

void ry_map_add(struct ry_map *map, struct ry_map_node *node)
{
	if (map->count >> map->bits)
		grow(map);
	link_node(map, node);
}

void ry_map_remove(struct ry_map *map, struct ry_map_node *node)
{
	struct ry_map_node **at = ry_map_bucket(map, node->key);
	while (*at != node)
		at = &(*at)->next;
	*at = node->next;
	map->count--;
}
