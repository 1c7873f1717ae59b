/* Has nvcc compile the one-sided patterns against the headers of the NCCL that will run them. */
#include <errno.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/file.h"
#include "cli/collective/comparison.h"

__asm__(".pushsection .rodata\n"
	"kernels_text:\n"
	".incbin \"" RY_SOURCE_DIR "/include/cli/collective/kernels.h\"\n"
	".incbin \"" RY_SOURCE_DIR "/src/cli/collective/kernels.cu\"\n"
	".byte 0\n"
	".popsection");
extern const char kernels_text[] __attribute__((visibility("hidden")));

/* In memory, so that nothing is left behind. Any of the user's processes can open its path. */
static int make_file(struct ry_file_path *path)
{
	int file = memfd_create("kernels", MFD_CLOEXEC);
	if (file < 0)
		RY_DIE("cannot make a file for the one-sided patterns: %m");
	*path = ry_path("/proc/%d/fd/%d", getpid(), file);
	return file;
}

static void run_nvcc(char *source, char *headers, char *library)
{
	char *arguments[] = { "nvcc",
			      "-O2",
			      "-std=c++17",
			      "-arch=native",
			      "-shared",
			      "-Xcompiler=-fPIC",
			      "--expt-relaxed-constexpr",
			      "-I",
			      headers,
			      "-x",
			      "cu",
			      source,
			      "-o",
			      library,
			      NULL };
	pid_t child;
	int status;
	if ((errno = posix_spawnp(&child, arguments[0], NULL, NULL, arguments, environ)))
		RY_DIE("the one-sided patterns need nvcc on PATH: %m");
	if (waitpid(child, &status, 0) < 0 || status)
		RY_DIE("nvcc cannot compile the one-sided patterns against the headers in %s",
		       headers);
}

void ry_comparison_build_kernels(struct ry_comparison *comparison)
{
	struct ry_nccl_job *job = &comparison->job;
	const char *wanted = comparison->kernels_wanted, *nccl = job->nccl_path;
	struct ry_file_path source, library;
	if (wanted)
		library = ry_path("%s%s", *wanted == '/' ? "" : "./", wanted);
	else
		make_file(&library);
	RY_PRINT(job->kernels_path, "%s", library.text);
	if (wanted && !access(wanted, F_OK))
		return;
	struct ry_file_path headers = ry_path("%.*s../include", (int)(basename(nccl) - nccl), nccl);
	if (access(ry_path("%s/nccl_device.h", headers.text).text, R_OK))
		headers = ry_path("/usr/include");
	if (access(ry_path("%s/nccl_device.h", headers.text).text, R_OK))
		RY_DIE("the one-sided patterns need NCCL 2.28.7 or later, with nccl_device.h in ../include from %s, or in /usr/include",
		       nccl);
	int file = make_file(&source);
	if (dprintf(file, "%s", kernels_text) < 0)
		RY_DIE("cannot write the one-sided patterns: %m");
	run_nvcc(source.text, headers.text, library.text);
	close(file);
}
