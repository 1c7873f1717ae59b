/* rails.h: cutting rank 0's rails, be they those of scripts/with-rails, of the strict provider, of
 * the software EFA device or of scripts/in-roce-vm. Anywhere else, a scenario refuses to run. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* In the conductor, before it forks; then in each rank, before it loads the plugin. */
void ry_rails_prepare(void);
void ry_rails_enter(int rank);
bool ry_rails_are_tcp(void);

/* `how` and `way` are the words of with-rails, or else of STRICT_CONTROL. EFA has only one `how`,
 * and soft-RoCE's link just goes down. */
void ry_rail_cut(int rail, const char *how, const char *way);
void ry_rail_restore(int rail);
/* Host b loses the address of its first rail without a word, and gets the n-th of the others. */
void ry_rails_renumber_b(int n);

/* What both ranks have sent on the rail so far. */
uint64_t ry_rail_bytes(int rail);
/* Restores it, and waits until data that the cut had kept has arrived. */
void ry_rail_release(int rail);
/* Watches for a moment, and gives the rail's part of the traffic on the first `rails`. */
double ry_rail_share(int rail, int rails);
