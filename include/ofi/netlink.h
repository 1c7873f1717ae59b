/* netlink.h: questions to the kernel, and the attributes of its answers.
 * Threads: any. */
#pragma once

#include <linux/netlink.h>
#include <stdbool.h>
#include <stddef.h>

/* Replaces the question with its answer, cut to `room` bytes. Returns whether an answer of that
 * type came. Not for dumps. */
bool ry_netlink_ask(int protocol, struct nlmsghdr *message, size_t room, int answer_type);

/* The value of an attribute, or NULL. They follow a fixed part of `head_bytes`. */
const void *ry_netlink_attribute(const struct nlmsghdr *message, size_t head_bytes, int type);
