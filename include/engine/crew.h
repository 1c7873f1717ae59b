/* crew.h: who copies an engine's bulk data on a software provider.
 * NCCL's thread polls anyway, so it takes the first lane; workers take the rest. The engines that
 * are busy at once share the cores, each by using fewer lanes. */
#pragma once

#include "engine/state.h"

/* Hands the lanes to workers, if there are CPUs to spare; and takes them back. */
void ry_crew_hire(struct ry_engine *engine);
void ry_crew_dismiss(struct ry_engine *engine);

/* For the two lanes with this index, one of which has just opened. */
void ry_crew_assign(struct ry_engine *engine, unsigned index);

void ry_crew_tick(struct ry_engine *engine);
