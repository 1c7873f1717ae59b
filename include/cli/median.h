/* median.h: the figure that a benchmark reports for several runs. */
#pragma once

#include <stddef.h>

/* Sorts `values`. NaN if there are none. */
double ry_median(double *values, size_t count);
