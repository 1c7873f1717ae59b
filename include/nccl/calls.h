/* calls.h: the plugin's functions in the newest ABI's form. Older ABIs adapt to these. */
#pragma once

#include "nccl/net.h"

ry_nccl_result ry_to_nccl(int error);
ry_nccl_result ry_nccl_missing(const char *call, const char *argument); /* Warns. */

/* The context is NULL before v11. */
ry_nccl_listen_v11_fn ry_nccl_listen;
ry_nccl_result ry_nccl_connect(void *context, int device, int traffic_class, void *handle,
			       void **comm);
ry_nccl_devices_fn ry_nccl_devices;
ry_nccl_accept_v6_fn ry_nccl_accept;
ry_nccl_isend_v10_fn ry_nccl_isend;
ry_nccl_irecv_v10_fn ry_nccl_irecv;
ry_nccl_test_fn ry_nccl_test;
ry_nccl_close_fn ry_nccl_close_comm;
ry_nccl_close_fn ry_nccl_close_listen;
ry_nccl_close_fn ry_nccl_finalize;
ry_nccl_close_fn ry_nccl_finalize_v11;
