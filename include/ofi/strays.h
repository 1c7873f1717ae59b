/* strays.h: connections to an endpoint's port that came from no peer. Threads: any. */
#pragma once

#include "ofi/endpoint.h"

/* How many were dropped since the last call. Always 0 unless the provider uses TCP. */
unsigned ry_endpoint_take_strays(struct ry_endpoint *endpoint);
