/* `railyard env`: the shell commands that make a job use the install that this program came with.
 */
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/own_files.h"
#include "cli/commands.h"
#include "cli/net_plugin.h"

static const char help[] =
	"Usage: railyard env [--replace-ofi]\n\n"
	"Prints the shell commands that make NCCL use this install of Railyard, and fail rather\n"
	"than fall back. Use it as: eval \"$(railyard env)\"\n"
	"After an error it prints `false`, so that the eval fails too.\n\n"
	"  --replace-ofi  also answer to the names of aws-ofi-nccl, for job scripts written for it\n";

static void prepend(const char *variable, const char *folder, const char *special)
{
	const char *found = strpbrk(folder, special);
	if (found)
		RY_DIE("%s cannot hold the folder '%s', because of its '%c'. Move the install.",
		       variable, folder, *found);
	printf("export %s='", variable);
	for (const char *at = folder; *at; at++)
		(void)(*at == '\'' ? fputs("'\\''", stdout) : putchar(*at));
	printf("'\"${%1$s:+:$%1$s}\"\n", variable);
}

/* A folder that is there already, such as /usr/bin, keeps its place. */
static bool is_on_path(const char *folder)
{
	char entry[PATH_MAX];
	const char *path = getenv("PATH");
	for (; path && *path; path += strspn(path, ":")) {
		int length = (int)strcspn(path, ":");
		if (*path == '/' && realpath(ry_path("%.*s", length, path).text, entry) &&
		    !strcmp(entry, folder))
			return true;
		path += length;
	}
	return false;
}

static void print_commands(int argc, char **argv)
{
	bool replaces_ofi = false;
	const struct ry_option options[] = { { "replace-ofi", .target = &replaces_ofi }, { 0 } };
	ry_read_options("env", argc, argv, options, help);

	char program[PATH_MAX], plugin[PATH_MAX];
	const char *own = ry_net_own_library();
	if (!own || !realpath("/proc/self/exe", program))
		RY_DIE("cannot find the " RY_OWN_LIBRARY " that came with this program.");
	RY_PRINT(plugin, "%s", own);
	const char *bin = dirname(program), *lib = dirname(plugin);
	struct ry_file_path aliases = ry_path("%s/railyard", lib);
	if (replaces_ofi && access(ry_path("%s/libnccl-net.so", aliases.text).text, F_OK))
		RY_DIE("--replace-ofi needs %s/libnccl-net.so, which `make install` makes.",
		       aliases.text);

	/* RY_DIE drops what is buffered, so the shell gets all of this or none. */
	(void)setvbuf(stdout, NULL, _IOFBF, BUFSIZ);
	/* At the front of the path, a system folder would hide what the user has put there. */
	if (!ry_is_system_folder(lib))
		prepend("LD_LIBRARY_PATH", lib, ":;$");
	if (replaces_ofi)
		prepend("LD_LIBRARY_PATH", aliases.text, ":;$");
	if (!is_on_path(bin))
		prepend("PATH", bin, ":");
	/* No other plugin has this name, so the order of LD_LIBRARY_PATH does not matter. */
	(void)puts("export NCCL_NET_PLUGIN=railyard NCCL_NET=Railyard");
}

/* An eval of nothing succeeds. A child does the work, since any error ends its process at once. */
int ry_env_main(int argc, char **argv)
{
	(void)signal(SIGCHLD, SIG_DFL); /* If our caller ignores it, no status would reach us. */
	pid_t child = fork();
	if (child == 0) {
		print_commands(argc, argv);
		return EXIT_SUCCESS;
	}
	int ending, status = EXIT_FAILURE;
	if (child < 0)
		RY_WARN("cannot start a process: %m");
	else if (waitpid(child, &ending, 0) == child && WIFEXITED(ending))
		status = WEXITSTATUS(ending);
	if (status)
		(void)puts("false");
	return status;
}
