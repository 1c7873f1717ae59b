/* listener.h: `railyard bench --listen`: holds the receivers for one run of another host. */
#pragma once

#include "cli/bench/options.h"

/* 0, or -1 after saying why. */
int ry_bench_listen(const struct ry_bench_options *options);
