/* Counts a lane's writes on the efa fabric, and hides the failures that do not end one.
 *
 * A write that the provider emulates is several packets. It reports the loss of each, may go on
 * reading the source, and may yet report success, by when the context would be another write's. So
 * such a write stays posted. The lane takes no more, lets the others end, and then counts as
 * broken.
 */
#include "base/system.h"
#include "ofi/internal.h"

/* Each write that is cut short makes its receiver reset a lane. */
#define TIME_TO_DRAIN (50 * RY_MS)

bool ry_emulates_writes(const struct ry_endpoint *endpoint)
{
	bool emulated = true;
	size_t size = sizeof(emulated);
	fi_getopt(&endpoint->ep->fid, FI_OPT_ENDPOINT, RY_OPT_EFA_EMULATED_WRITE, &emulated, &size);
	return emulated;
}

void ry_writes_start(struct ry_endpoint *endpoint)
{
	if (endpoint->role == RY_ROLE_CONTROL || !endpoint->nic->fabric->quirks->may_emulate_writes)
		return;
	endpoint->writes.emulated = ry_emulates_writes(endpoint);
	endpoint->writes.counted = endpoint->role == RY_ROLE_OUT;
}

int ry_writes_on_polled(struct ry_endpoint *endpoint, struct ry_completion *completions, int count)
{
	struct ry_writes *writes = &endpoint->writes;
	int kept = 0;
	for (int i = 0; i < count; i++) {
		writes->in_flight--;
		if (!completions[i].error || !writes->emulated)
			completions[kept++] = completions[i];
		else if (!writes->failed_at)
			writes->failed_at = ry_now();
	}
	if (writes->failed_at &&
	    (writes->in_flight <= 0 || ry_now() - writes->failed_at > TIME_TO_DRAIN))
		endpoint->broken = true;
	return count < 0 ? count : kept;
}
