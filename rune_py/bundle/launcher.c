/* bin/NAME in a bundle: runs the libexec/TARGET/NAME that best fits the GPU.
 *
 * It asks the CUDA driver for device 0, which is the GPU that DeviceContext()
 * opens, so CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER mean here what they mean
 * to the program.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "choose.h"

/* A shell's status for a command that is there but cannot run. */
enum { CANNOT_RUN = 126 };

static const char *program = "launcher";

__attribute__((noreturn, format(printf, 1, 2))) static void fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fprintf(stderr, "%s: ", program);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  exit(CANNOT_RUN);
}

static char *join(const char *first, const char *separator, const char *second) {
  char *joined;
  if (asprintf(&joined, "%s%s%s", first, separator, second) < 0) fail("out of memory");
  return joined;
}

static char *choose_build(const char *builds, int capability, const char *gpu_name) {
  struct dirent **entries;
  int count = scandir(builds, &entries, NULL, versionsort), best_rank = 0;
  char *best = NULL, *offered = "";
  for (int i = 0; i < count; i++) {
    struct target build;
    char *path = join(join(builds, "/", entries[i]->d_name), "/", program);
    if (!parse_target(entries[i]->d_name, &build) || access(path, F_OK) != 0) continue;
    offered = join(offered, *offered ? ", " : "", entries[i]->d_name);
    if (runs_on(build, capability) && rank(build) > best_rank)
      best = path, best_rank = rank(build);
  }
  /* The audit recognises a launcher by the second line of this message. */
  if (!*offered)
    fail("its builds are missing from %s.\nCopy the whole bundle, or link to this file.", builds);
  if (!best)
    fail("this bundle has no build for %s (sm_%d). It was built for %s.\n"
         "Ask for one made with `rune-py bundle --arch sm_%d`.",
         gpu_name, capability, offered, capability);
  return best;
}

struct gpu {
  int capability;
  char name[NAME_BYTES], problem[PROBLEM_BYTES];
};

/* A child asks, because compute-sanitizer hangs if a process starts CUDA and then execs. */
static const struct gpu *ask_for_gpu(void) {
  struct gpu *gpu =
      mmap(NULL, sizeof *gpu, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pid_t child = gpu == MAP_FAILED ? -1 : fork();
  if (child < 0) fail("cannot ask for the GPU: %s", strerror(errno));
  if (child == 0) {
    gpu->capability = find_gpu(0, "this program", gpu->name, gpu->problem);
    _exit(0);
  }
  waitpid(child, NULL, 0);
  if (!gpu->capability) fail("%s", *gpu->problem ? gpu->problem : "the CUDA driver crashed.");
  return gpu;
}

int main(int argc, char **argv) {
  (void)argc;
  static char self[PATH_MAX];
  if (!realpath("/proc/self/exe", self)) fail("cannot find its own file: %s", strerror(errno));
  char *slash = strrchr(self, '/');
  *slash = '\0';
  program = slash + 1;

  const struct gpu *gpu = ask_for_gpu();
  char *build = choose_build(join(self, "/", "../libexec"), gpu->capability, gpu->name);
  /* Otherwise MAX pins over a gigabyte for the first host buffer, which can take a second. */
  setenv("MODULAR_DEVICE_CONTEXT_HOST_MEMORY_MANAGER_CHUNK_PERCENT", "0", 0);
  execv(build, argv);
  fail("cannot run %s: %s", build, strerror(errno));
}
