/* Finds rank 0's host, and the names of all hosts, from the launcher. */
#include <ctype.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "cli/doctor/job/protocol.h"

#define NAME_BYTES 256
#define LONGEST_NUMBER 9

static const char *variable(const char *name)
{
	const char *value = getenv(name);
	return value && !ry_is_word(value, "") ? value : NULL;
}

/* Reads "07" or "07-12", and returns what follows; or NULL. */
static const char *read_range(const char *text, unsigned long range[2], int *width)
{
	for (int i = 0; i < 2; i++) {
		int digits = (int)strspn(text, "0123456789");
		if (!digits || digits > LONGEST_NUMBER)
			return NULL;
		*width = i || *width ? *width : digits;
		range[i] = range[1] = strtoul(text, NULL, 10);
		text += digits;
		if (i || *text != '-')
			break;
		text++;
	}
	return range[0] <= range[1] && (*text == ',' || *text == ']') ? text : NULL;
}

/* Adds the hosts that start with `name` and go on as the text does, up to its next bare comma. */
/* NOLINTNEXTLINE(misc-no-recursion): once for each pair of brackets, which NAME_BYTES bounds. */
static bool expand(struct ry_job_launch *launch, char name[NAME_BYTES], size_t length,
		   const char *text)
{
	size_t plain = strcspn(text, ",[]");
	if (length + plain + LONGEST_NUMBER >= NAME_BYTES || text[plain] == ']' ||
	    launch->host_count == RY_JOB_RANKS_MAX)
		return false;
	memcpy(name + length, text, plain);
	length += plain;
	text += plain;
	if (*text != '[') {
		*RY_APPEND(launch->hosts, launch->host_count) =
			ry_format("%.*s", (int)length, name);
		return length > 0;
	}
	const char *end = strchr(text, ']');
	int common_width = 0;
	/* Open MPI puts the width first, as in "a[3:7-12]". */
	if (isdigit((unsigned char)text[1]) && text[2] == ':') {
		common_width = text[1] - '0';
		text += 2;
	}
	while (end && text < end) {
		unsigned long range[2];
		int width = common_width;
		if (!(text = read_range(text + 1, range, &width)))
			return false;
		for (unsigned long number = range[0]; number <= range[1]; number++) {
			int digits = snprintf(name + length, NAME_BYTES - length, "%0*lu", width,
					      number);
			if (!expand(launch, name, length + (size_t)digits, end + 1))
				return false;
		}
	}
	return end != NULL;
}

bool ry_expand_hosts(struct ry_job_launch *launch, const char *list)
{
	char name[NAME_BYTES];
	bool in_brackets = false, is_valid = expand(launch, name, 0, list);
	for (; is_valid && *list; list++) {
		in_brackets = (in_brackets || *list == '[') && *list != ']';
		if (*list == ',' && !in_brackets)
			is_valid = expand(launch, name, 0, list + 1);
	}
	return is_valid;
}

static void read_list(struct ry_job_launch *launch, const char *name, const char *ending)
{
	char *list = ry_format("%s", variable(name));
	ry_trim(variable(name), list, strlen(list) + 1);
	list[strcspn(list, ending)] = '\0';
	if (!ry_expand_hosts(launch, list))
		RY_REFUSE("%s is not a list of up to %d hosts, such as node[01-08]: '%.100s'", name,
			  RY_JOB_RANKS_MAX, list);
	free(list);
}

/* Open MPI 4 lists mpirun's own host first, even if no rank runs there. */
static void read_open_mpi_list(struct ry_job_launch *launch)
{
	uint64_t used;
	read_list(launch, "OMPI_MCA_orte_node_regex", "@");
	if (ry_parse_count(variable("OMPI_MCA_orte_num_nodes") ?: "", &used) ||
	    used >= launch->host_count)
		return;
	free(launch->hosts[0]);
	memmove(launch->hosts, launch->hosts + 1, --launch->host_count * sizeof(*launch->hosts));
}

/* An MPI launcher comes before Slurm, whose variables may then describe its daemons. */
static void list_hosts(struct ry_job_launch *launch, bool needs_leader, uint64_t deadline)
{
	bool is_open_mpi = variable("OMPI_COMM_WORLD_RANK");
	if (variable("RANK") && !needs_leader && variable("TORCHELASTIC_RUN_ID"))
		return; /* torchrun numbers the hosts as they come. */
	if (is_open_mpi && variable("OMPI_MCA_orte_node_regex"))
		read_open_mpi_list(launch);
	else if (is_open_mpi && variable("PMIX_NAMESPACE"))
		ry_ask_pmix(launch, deadline);
	else if (variable("MPI_LOCALNRANKS") && variable("PMI_FD") && needs_leader)
		ry_ask_pmi(launch, deadline);
	else if (variable("SLURM_STEP_NODELIST"))
		read_list(launch, "SLURM_STEP_NODELIST", "");
	else if (variable("SLURM_JOB_NODELIST"))
		read_list(launch, "SLURM_JOB_NODELIST", "");
	else if (variable("SLURM_NODELIST"))
		read_list(launch, "SLURM_NODELIST", "");
}

/* Slurm may know a node by a name that no resolver has. Only then is its controller asked. */
static void ask_slurm_for_address(struct ry_host_port *node)
{
	struct addrinfo *found;
	if (!getaddrinfo(node->name, NULL, NULL, &found)) {
		freeaddrinfo(found);
		return;
	}
	if (setenv("RY_NODE", node->name, 1))
		return;
	/* NOLINTNEXTLINE(cert-env33-c): the command is a constant. */
	FILE *answer = popen("scontrol show node \"$RY_NODE\" 2>/dev/null", "re");
	if (!answer)
		return;
	for (char word[NAME_BYTES]; fscanf(answer, "%255s", word) == 1;)
		(void)sscanf(word, "NodeAddr=%255s", node->name);
	(void)pclose(answer);
}

/* An mpirun may carry the variables of the batch shell to other hosts. So may whatever gives a rank
 * outside a step. Within one, a wrapper or torchrun stays on the task's host. */
static bool slurm_placed_us(void)
{
	struct ry_launch own;
	uint64_t task;
	ry_launch_read(&own);
	if (variable("MPI_LOCALNRANKS") || variable("OMPI_COMM_WORLD_RANK") ||
	    variable("MV2_COMM_WORLD_RANK"))
		return false;
	return variable("SLURM_STEP_NUM_TASKS") || !own.world_size ||
	       (!ry_parse_count(variable("SLURM_PROCID") ?: "", &task) && task == own.rank);
}

const char *ry_slurm_name(const char *host)
{
	if (slurm_placed_us())
		return variable("SLURMD_NODENAME");
	/* The kernel's name may have a domain, which sbatch would not know. */
	static struct ry_job_launch job;
	if (!ry_expand_hosts(&job, variable("SLURM_JOB_NODELIST") ?: ""))
		return NULL;
	for (size_t i = 0; i < job.host_count; i++) {
		size_t length = strlen(job.hosts[i]);
		if (strncmp(job.hosts[i], host, length) == 0 && strchr(".", host[length]))
			return job.hosts[i];
	}
	return NULL;
}

int ry_job_port(int usual)
{
	const char *text = variable("MASTER_PORT");
	bool torchrun_holds_it = false;
	uint64_t port;
	(void)ry_parse_bool(variable("TORCHELASTIC_USE_AGENT_STORE") ?: "", &torchrun_holds_it);
	if (!text || torchrun_holds_it)
		return usual;
	if (ry_parse_count(text, &port) || !port || port > UINT16_MAX)
		RY_REFUSE("MASTER_PORT must be a port from 1 to 65535, not '%s'; or give --port",
			  text);
	return (int)port;
}

void ry_job_find(struct ry_job_launch *launch, struct ry_remote *remote)
{
	*launch = (struct ry_job_launch){ 0 };
	ry_launch_read(&launch->own);
	if (!launch->own.world_size)
		RY_REFUSE(
			"--job needs a launcher: start it once on each host with srun or mpirun, or set WORLD_SIZE, a RANK below that, and MASTER_ADDR");
	if (launch->own.world_size > RY_JOB_RANKS_MAX)
		RY_REFUSE("--job takes up to %d ranks, not %u", RY_JOB_RANKS_MAX,
			  launch->own.world_size);
	if (launch->own.world_size == 1)
		return;
	char *leader = remote->host.name;
	struct ry_host_port master;
	if (!*leader && variable("MASTER_ADDR")) {
		if (ry_host_parse(variable("MASTER_ADDR"), &master) || !*master.name)
			RY_REFUSE("MASTER_ADDR must be a host, not '%s'", variable("MASTER_ADDR"));
		RY_PRINT(remote->host.name, "%s", master.name);
	}
	list_hosts(launch, !*leader, ry_now() + remote->timeout);
	launch->ranks_per_host =
		variable("SLURM_STEP_TASKS_PER_NODE") ?: variable("SLURM_TASKS_PER_NODE");
	if (!*leader && !launch->host_count)
		RY_REFUSE(
			"the launcher does not tell where rank 0 runs; set MASTER_ADDR, or give --job HOST");
	if (*leader)
		return;
	RY_PRINT(remote->host.name, "%s", launch->hosts[0]);
	if (launch->own.rank && variable("SLURMD_NODENAME"))
		ask_slurm_for_address(&remote->host);
}
