/* selftest_loop.h: one small transfer in host memory from a NIC to itself, with a deadline. */
#pragma once

#include "ofi/endpoint.h"

/* These return 0; -ETIMEDOUT if the transfer never ended; -EBADMSG if wrong bytes arrived; -ENOMSG
 * if the bytes came without their immediate; or the provider's error. */
int ry_loop_write_with_immediate(const struct ry_nic *nic);
int ry_loop_read(const struct ry_nic *nic);

const char *ry_loop_explain(int error);
