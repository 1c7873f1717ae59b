/* environment.h: our values for the variables that libfabric and NCCL read.
 * setenv() may free the array that another thread's getenv() is walking, so these calls point
 * environ at a changed copy instead. Beside each of our values stands a marker, _RAILYARD_<NAME>,
 * by which a child process tells it from the user's.
 * Threads: one caller at a time, beside other threads' getenv() and setenv(). */
#pragma once

/* Sets a variable, unless the user has, even to nothing. Replaces an earlier value of ours; NULL
 * withdraws it. Returns 0, -EEXIST if the user's value stays, -EINVAL or -ENOMEM. */
int ry_environment_default(const char *name, const char *value);

/* Sets a variable even if the user has. Withdrawing it brings the user's value back. */
int ry_environment_override(const char *name, const char *value);

/* Removes a variable for good, whoever set it. Returns 0 or -ENOMEM. */
int ry_environment_drop(const char *name);

/* Like getenv(), but blind to our values, including those of a parent process. The name ends at an
 * '=', if it has one. */
const char *ry_environment_user_value(const char *name);

/* Spares the variables whose names start with `kept`, unless that is NULL. Returns 0 or -ENOMEM. */
int ry_environment_withdraw_all(const char *kept);
