/* stranger.h: a process that speaks the provider's protocol, but not the job's. */
#pragma once

/* Hears two decoded handles: of its target, and of the target's peer. Sends the target packets that
 * must all be dropped, tells how many as an int, and waits at ry_meet. */
void ry_stranger_run(int line, int variant);
