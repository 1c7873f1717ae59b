/* report.h: a finished contest, on standard output. */
#pragma once

#include "cli/bench/measure.h"

void ry_contest_print(const struct ry_contest *contest);
void ry_contest_print_json(const struct ry_contest *contest);
