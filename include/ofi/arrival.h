/* arrival.h: whether packets for an interface's address arrive by that interface, when others of
 * the host are in the same subnet. Threads: any. */
#pragma once

#include "ofi/interface.h"

/* Whether this entry of the host's list is another interface in the same subnet. */
bool ry_is_sibling(const struct ry_interface *interface, const struct ifaddrs *entry);

/* NULL if they do; else the setting that the site has to make. May take 20 ms. */
const char *ry_arrival_obstacle(const struct ry_interface *interface, const struct ifaddrs *all);
