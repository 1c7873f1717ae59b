/* netdev.h: the kernel's network interfaces, and whether each can lead to another host. */
#pragma once

#include <ifaddrs.h>

/* Most certain first. */
enum ry_uplink {
	RY_UPLINK_PHYSICAL,	 /* a NIC, or a VLAN, bond or bridge on one */
	RY_UPLINK_VETH,		 /* into another namespace: out of a container, or into one */
	RY_UPLINK_DEFAULT_ROUTE, /* any other that carries the default route */
	RY_UPLINK_DUMMY,	 /* holds an address that other interfaces may route to */
	RY_UPLINK_NONE,		 /* host-only bridges, overlays and tunnels */
};

struct ry_netdevs {
	struct ry_netdev *links;
	unsigned count;
	struct ifaddrs *addresses; /* in the kernel's order */
};

/* Leaves empty what cannot be read. */
void ry_netdevs_read(struct ry_netdevs *netdevs);
void ry_netdevs_free(struct ry_netdevs *netdevs);

/* An unknown interface counts as physical. */
enum ry_uplink ry_netdev_uplink(const struct ry_netdevs *netdevs, const char *name);
