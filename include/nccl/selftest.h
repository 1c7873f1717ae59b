/* selftest.h: finds out at start-up what the NICs really do, and corrects their traits.
 * Each NIC talks only to itself, and nothing stays open. No engine may be open meanwhile.
 * Where the layout knows this process's GPU, only that GPU's NICs are tried, and they speak for the
 * others of their model. */
#pragma once

#include "base/settings.h"
#include "ofi/nic.h"
#include "topo/layout.h"

/* Checks the size limits, that a NIC opens, and write-with-data. Returns 0, or -errno after a
 * warning. */
int ry_selftest_bulk(struct ry_nic_list *list, const struct ry_layout *layout,
		     const struct ry_settings *settings);

/* Gives GPU traits to the NICs that earn them; self_read is then the same on all of those. Returns
 * -ENODEV after a warning if the settings require GPUDirect and a NIC has none. */
int ry_selftest_gpu(struct ry_nic_list *list, const struct ry_layout *layout,
		    const struct ry_settings *settings);
