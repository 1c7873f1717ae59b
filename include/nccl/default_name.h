/* default_name.h: keeps NCCL 2.28 and 2.29 coming back to this plugin.
 * When their last communicator goes they forget NCCL_NET_PLUGIN, and next open "libnccl-net.so".
 * The dynamic linker looks among loaded libraries first, so we load an empty one that has this
 * soname and depends on the plugin. The plugin cannot bear that soname itself: ldconfig would then
 * make it the default of every program on the host. */
#pragma once

/* Call once NCCL has chosen the plugin. Threads: one caller at a time. */
void ry_default_name_claim(void);
