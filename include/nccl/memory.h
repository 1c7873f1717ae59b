/* memory.h: registering and flushing NCCL's buffers, on the host or a GPU. */
#pragma once

#include "nccl/net.h"
#include "ofi/nic.h"

/* NCCL's bits for what a NIC can register. */
int ry_memory_kinds(const struct ry_traits *traits);

/* Takes note of what the NICs can do. Call after the self-test, before any comm exists. */
void ry_memory_adopt(const struct ry_nic_list *list);

/* What any of them can register, for the start line. */
const char *ry_memory_describe(void);

ry_nccl_reg_mr_v8_fn ry_nccl_reg_mr;
ry_nccl_reg_mr_dmabuf_fn ry_nccl_reg_mr_dmabuf;
ry_nccl_dereg_mr_fn ry_nccl_dereg_mr;
ry_nccl_iflush_fn ry_nccl_iflush;
