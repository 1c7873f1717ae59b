/* Prints what the built plugin logs as it starts. */
#include "rigs/plugin/library.h"
#include "rigs/plugin/log.h"

int main(void)
{
	ry_load(RY_NET_ABI_NEWEST);
	ry_communicator_close(ry_communicator_open());
	ry_logged_print();
	return 0;
}
