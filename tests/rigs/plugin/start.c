/* Starts the built plugin, then prints its log and the environment that NCCL would go on with. */
#include "rigs/plugin/library.h"
#include "rigs/plugin/log.h"

#include <stdio.h>
#include <unistd.h>

int main(void)
{
	void *context = NULL;
	ry_load(RY_NET_ABI_NEWEST);
	bool started = !ry_net_init(&ry_plugin, &context, 1, ry_keep_log);
	ry_logged_print();
	for (char **entry = environ; *entry; entry++)
		(void)puts(*entry);
	if (started)
		ry_communicator_close(context);
	return !started;
}
