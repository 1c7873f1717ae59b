/* Asks MPI launchers where ranks run: Open MPI's through PMIx, and MPICH's through PMI-1. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cli/doctor/job/protocol.h"

#define NAME_BYTES 256
#define LINE_BYTES 1024

/* From the PMIx standard's ABI, so that building needs no MPI. */
#define PMIX_STRING 3

struct pmix_process {
	char job[256];
	uint32_t rank;
};

struct pmix_value {
	uint16_t type;
	char *string;
};

/* mpirun puts its own libpmix on the loader's path. */
static void fetch_from_pmix(char (*names)[NAME_BYTES], uint32_t count)
{
	void *library = dlopen("libpmix.so.2", RTLD_NOW | RTLD_GLOBAL);
	if (!library)
		return;
	int (*init)(struct pmix_process *, void *, size_t) = dlsym(library, "PMIx_Init");
	int (*get)(const struct pmix_process *, const char *, const void *, size_t,
		   struct pmix_value **) = dlsym(library, "PMIx_Get");
	int (*finalize)(const void *, size_t) = dlsym(library, "PMIx_Finalize");
	struct pmix_process process;
	if (!init || !get || !finalize || init(&process, NULL, 0))
		return;
	struct pmix_value *value;
	for (process.rank = 0; process.rank < count; process.rank++)
		if (!get(&process, "pmix.hname", NULL, 0, &value) && value->type == PMIX_STRING)
			RY_PRINT(names[process.rank], "%s", value->string);
	finalize(NULL, 0);
}

/* In a child, since the library starts threads and we fork later. */
void ry_ask_pmix(struct ry_job_launch *launch, uint64_t deadline)
{
	uint32_t count = launch->own.rank ? 1 : launch->own.world_size;
	char(*names)[NAME_BYTES] = mmap(NULL, count * sizeof(*names), PROT_READ | PROT_WRITE,
					MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (names == MAP_FAILED)
		RY_DIE("out of memory");
	pid_t child = ry_fork_helper();
	if (child == 0) {
		fetch_from_pmix(names, count);
		_exit(EXIT_SUCCESS);
	}
	(void)ry_helpers_reap(&child, 1, deadline);
	for (uint32_t rank = 0; rank < count && *names[rank]; rank++)
		*RY_APPEND(launch->hosts, launch->host_count) = ry_format("%s", names[rank]);
	munmap(names, count * sizeof(*names));
}

struct pmi {
	int link, error;
	uint64_t deadline;
};

/* Sends a line, and returns what follows `key` in the answer, which is words of KEY=VALUE. */
static struct ry_words request(struct pmi *pmi, struct ry_words command, const char *key)
{
	char line[LINE_BYTES];
	size_t length = (size_t)snprintf(line, sizeof(line), "cmd=%s\n", command.text);
	pmi->error = pmi->error ?: ry_socket_send(pmi->link, line, length, pmi->deadline);
	for (length = 0; !pmi->error && length < sizeof(line) - 1; length++) {
		pmi->error = ry_socket_receive(pmi->link, &line[length], 1, pmi->deadline);
		if (line[length] == '\n')
			break;
	}
	line[length] = '\0';
	const char *value = key ? strstr(line, key) : NULL;
	value = value ? value + strlen(key) : "";
	return ry_say("%.*s", (int)strcspn(value, " "), value);
}

void ry_ask_pmi(struct ry_job_launch *launch, uint64_t deadline)
{
	uint64_t link;
	char own[NAME_BYTES] = "";
	if (ry_parse_count(getenv("PMI_FD") ?: "", &link) || link > INT_MAX)
		return;
	struct pmi pmi = { (int)link, .deadline = deadline };
	(void)gethostname(own, sizeof(own) - 1);
	request(&pmi, ry_say("init pmi_version=1 pmi_subversion=1"), NULL);
	struct ry_words store = request(&pmi, ry_say("get_my_kvsname"), " kvsname=");
	/* That variable has the name by which mpirun reached this host. */
	if (!launch->own.rank)
		request(&pmi,
			ry_say("put kvsname=%s key=railyard value=%s", store.text,
			       getenv("MPIR_CVAR_CH3_INTERFACE_HOSTNAME") ?: own),
			NULL);
	request(&pmi, ry_say("barrier_in"), NULL);
	struct ry_words leader =
		request(&pmi, ry_say("get kvsname=%s key=railyard", store.text), " value=");
	request(&pmi, ry_say("finalize"), NULL);
	if (pmi.error)
		RY_DIE("mpirun, asked where rank 0 runs, %s. It waits for every rank; give --job HOST to have a missing one named.",
		       ry_frame_trouble(pmi.error));
	if (*leader.text)
		*RY_APPEND(launch->hosts, launch->host_count) = ry_format("%s", leader.text);
}
