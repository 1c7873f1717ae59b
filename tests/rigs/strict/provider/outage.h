/* outage.h: what the file named by STRICT_CONTROL says is wrong with the rails just now.
 * Any thread. A bad line ends the process. */
#pragma once

#include "rigs/strict/provider/wire.h"

#define STRICT_MAX_OUTAGES 64

enum strict_fate {
	STRICT_UP,
	STRICT_HOLD,
	STRICT_DROP,
	STRICT_FAIL,
	STRICT_LATE,
	STRICT_NO_REGISTRATION,
};

enum strict_way {
	STRICT_IN = 1,
	STRICT_OUT = 2,
	STRICT_TO_ITSELF = 4,
};

struct strict_outages {
	unsigned count;
	struct strict_outage {
		struct strict_port port; /* A process id of 0 stands for all. */
		enum strict_fate fate;
		unsigned ways;
	} lines[STRICT_MAX_OUTAGES];
};

void strict_outages_read(struct strict_outages *outages);
enum strict_fate strict_fate_of(const struct strict_outages *outages, struct strict_port from,
				struct strict_port to, bool to_itself);
bool strict_refuses_registration(struct strict_port port);
