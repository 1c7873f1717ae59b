/* invent.h: machines for tests, from descriptions in the form that make-machine takes. */
#pragma once

#include "topo/layout.h"

#include <stdio.h>

/* A stream of hwloc's XML, for pclose(), and its path. A description of one line names a file in
 * machines/. */
FILE *ry_invent_xml(const char *description, char path[32]);
struct ry_machine ry_invent_machine(const char *description);

/* With the NICs that the provider would find there. */
struct ry_layout ry_invent_layout(const char *description, const char *provider);

/* "a+b:0 c/d:1,2": each device's name, any standby, and its GPUs. Valid until the next call. */
const char *ry_sketch(const struct ry_layout *layout);
