/* closer.h: threads for the closes that a provider may drag out. Threads: any. */
#pragma once

/* Runs the job in a thread of its own, and waits for it for up to 50 ms: not at all if an earlier
 * one is overdue, and to its end if no thread will start. */
void ry_closer_run(void (*job)(void *), void *argument);
