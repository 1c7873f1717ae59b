/* fake_info.h: made-up results of fi_getinfo, for hardware that the tests do not have. */
#pragma once

#include <rdma/fabric.h>

/* One entry per word of the form "provider[/fabric]=domain[@address]"; free with fi_freeinfo. */
struct fi_info *make_infos(const char *words);
