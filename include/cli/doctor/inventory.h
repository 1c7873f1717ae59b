/* inventory.h: a host's rails, as the plugin finds them. It travels to the other host as it is. */
#pragma once

#include <stdint.h>

#include "ofi/nic.h"
#include "topo/layout.h"

#define RY_INVENTORY_RAILS_MAX 64
#define RY_ADDRESS_TEXT_BYTES 64

enum ry_link_state {
	RY_LINK_UNKNOWN,
	RY_LINK_UP,
	RY_LINK_DOWN,
	RY_LINK_STATES,
};

struct ry_rail_entry {
	char name[RY_NIC_NAME_MAX], device[RY_DEVICE_NAME_MAX];
	char address[RY_ADDRESS_TEXT_BYTES]; /* its IP address, or else its PCI address; or empty */
	char subnet[RY_ADDRESS_TEXT_BYTES];  /* empty unless it is a network interface */
	uint32_t speed_mbps;
	uint32_t link;	 /* enum ry_link_state */
	int32_t standby; /* of its device: another rail, or RY_NO_NIC */
};

struct ry_inventory {
	char host[RY_NIC_NAME_MAX], provider[RY_NIC_NAME_MAX];
	uint32_t dialect, is_software, uses_sockets; /* as in struct ry_nic */
	uint32_t demanded_rails;
	uint32_t failures; /* among the host's own checks */
	uint32_t count;	   /* 0 if the plugin does not start */
	struct ry_rail_entry rails[RY_INVENTORY_RAILS_MAX];
};

/* Whether a job on this rail's device would go on, given which rails work. */
bool ry_device_survives(const struct ry_inventory *inventory, unsigned rail, const bool *works);

/* For one that came from outside: whether its numbers are in range and its texts end. */
bool ry_inventory_is_valid(const struct ry_inventory *inventory);
