/* environment.h: defaults for the variables that libfabric and NCCL read.
 * setenv() may free the array that another thread's getenv() is walking. These calls point environ
 * at a changed copy instead, and never alter or free what they have published.
 * Threads: one caller at a time, beside any number of readers of the environment. */
#pragma once

/* Sets a variable, unless the user has, even to nothing. Replaces an earlier default; a NULL value
 * withdraws it. Returns 0, -EEXIST if the user's value stays, -EINVAL or -ENOMEM. */
int ry_environment_default(const char *name, const char *value);

/* Removes a variable, whoever set it. Returns 0 or -ENOMEM. */
int ry_environment_drop(const char *name);

/* Like getenv(), but blind to our defaults. */
const char *ry_environment_user_value(const char *name);

/* Withdraws every default that is still in place. Returns 0 or -ENOMEM. */
int ry_environment_withdraw_all(void);
