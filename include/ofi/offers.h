/* offers.h: asking libfabric what it has. */
#pragma once

#include <rdma/fabric.h>

/* Lists, for fi_freeinfo, every offer whose rules this layer can keep and that FI_PROVIDER allows.
 * Returns 0, -ENODATA if there is none, or another -errno. Does not log. */
int ry_offers_query(struct fi_info **offers);

/* The same offer with GPU memory and reads, for fi_freeinfo; NULL if there is none. */
struct fi_info *ry_offer_for_gpu(const struct fi_info *offer);
