/* fabric.h: what the endpoints of one NIC share. For this layer's files only.
 * All zero but for the first three fields is the state with no endpoint. */
#pragma once

#include "ofi/compat.h"
#include "ofi/interface.h"
#include "ofi/quirks.h"

#include <pthread.h>

struct ry_fabric {
	struct fi_info *info;
	struct fi_info *gpu_info; /* What lanes open with instead; NULL without GPUDirect. */
	const struct ry_quirks *quirks;

	pthread_mutex_t
		lock; /* of the rest; never held while a domain or endpoint opens or closes */
	struct fid_fabric *fid; /* Open while there are users. */
	unsigned users;
	struct ry_interface interface; /* Looked up by the first endpoint, then constant. */
	struct ry_endpoint *retired;   /* Never polled again, and closed with the last user. */
};
