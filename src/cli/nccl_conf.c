/* Puts NCCL's configuration files into the environment, as NCCL does before it loads a plugin. */
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/commands.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define BLANKS " \t\r"
#define LONGEST_VALUE 1023

/* NCCL takes all before the first '=' as the name, and all after it as the value. */
static const char *flaw_in_line(const char *name, const char *value)
{
	size_t length = strlen(value);
	if (strncmp(name, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		return "takes the byte-order mark as part of the name";
	if (strpbrk(name, BLANKS))
		return "takes the spaces, and any 'export', as part of the name";
	if (length > LONGEST_VALUE)
		return "takes only the first 1023 bytes of the value";
	if (length && value[length - 1] == '\r')
		return "before 2.30 takes the Windows line end as part of the value";
	if (length && (strchr(BLANKS "\"'", *value) || strchr(BLANKS, value[length - 1])))
		return "takes the quotes or spaces as part of the value";
	return NULL;
}

/* A variable that is set stays as it is. */
static bool load_file(const char *path)
{
	FILE *file = fopen(path, "re");
	if (!file)
		return false;
	RY_INFO("NCCL also takes variables from %s", path);
	char *line = NULL;
	size_t capacity = 0;
	for (unsigned number = 1; getline(&line, &capacity, file) > 0; number++) {
		line[strcspn(line, "\n")] = '\0';
		char *value = strchr(line, '=');
		if (!value || line[strspn(line, BLANKS BYTE_ORDER_MARK)] == '#')
			continue;
		*value++ = '\0';
		const char *flaw = flaw_in_line(line, value);
		if (flaw)
			RY_WARN("in line %u of %s, NCCL %s. Write bare NAME=value lines, with Unix line ends.",
				number, path, flaw);
		value[strnlen(value, LONGEST_VALUE)] = '\0';
		(void)setenv(line, value, 0);
	}
	free(line);
	bool was_read = !ferror(file);
	(void)fclose(file);
	return was_read;
}

/* NCCL 2.30 looks in $HOME, and earlier releases in the home folder of the user database. */
static void load_home_file(void)
{
	const struct passwd *user = getpwuid(getuid());
	const char *home = getenv("HOME");
	char *newer = ry_format("%s/.nccl.conf", home ? home : "");
	char *older = ry_format("%s/.nccl.conf", user ? user->pw_dir : "");
	struct stat new_file, old_file;
	bool has_newer = home && stat(newer, &new_file) == 0;
	bool has_older = user && stat(older, &old_file) == 0;
	bool are_one = has_newer && has_older && new_file.st_dev == old_file.st_dev &&
		       new_file.st_ino == old_file.st_ino;
	if (has_newer || has_older)
		load_file(has_newer ? newer : older);
	if ((has_newer || has_older) && !are_one)
		RY_WARN("%s is used here, but NCCL %s would not read it, as HOME is not this user's home folder. Name it in NCCL_CONF_FILE.",
			has_newer ? newer : older, has_newer ? "before 2.30" : "2.30 and later");
	free(newer);
	free(older);
}

void ry_load_nccl_conf(void)
{
	const char *chosen = getenv("NCCL_CONF_FILE");
	if (!chosen || !*chosen)
		load_home_file();
	else if (!load_file(chosen))
		RY_WARN("cannot read NCCL_CONF_FILE=%s: %m. Correct or unset it; NCCL goes on without, in silence.",
			chosen);
	load_file("/etc/nccl.conf");
}
