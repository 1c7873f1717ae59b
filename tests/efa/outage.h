/* outage.h: begins and ends outages of the software EFA device. */
#pragma once

#include "rigs/support/suite.h"

#include <stdio.h>
#include <stdlib.h>

/* Takes the lines of docs/dev/efa-device.md. */
static inline void set_outages(const char *lines)
{
	FILE *file = fopen(getenv("EFA_OUTAGES"), "we");
	ck_assert(file && fputs(lines, file) >= 0 && !fclose(file));
}
