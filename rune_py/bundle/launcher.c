/* bin/NAME in a bundle: runs the libexec/TARGET/NAME that best fits the GPU.
 *
 * It asks the CUDA driver for device 0, which is the card that DeviceContext()
 * opens, so CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER mean here what they mean
 * to the program. RUNE_ARCH=sm_NN picks for that card instead, and asks nothing.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
  CANNOT_RUN = 126, /* a shell's status for a command that is there but cannot run */
  NEEDED_CUDA_VERSION = 13000, /* driver 580 */
  CUDA_ERROR_NO_DEVICE = 100,
  ATTRIBUTE_MAJOR = 75,
  ATTRIBUTE_MINOR = 76,
};

struct target {
  int capability; /* 90 for sm_90 */
  char suffix;    /* 'a': that chip alone; 'f': its family; 0: every later GPU too */
};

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

static int parse_target(const char *text, struct target *target) {
  if (strncmp(text, "sm_", 3) != 0) return 0;
  /* Not strtol: newer headers turn it into a function that only glibc 2.38 and later have. */
  const char *rest = text + 3;
  int capability = 0;
  while (*rest >= '0' && *rest <= '9' && capability < 1000)
    capability = 10 * capability + *rest++ - '0';
  *target = (struct target){capability, *rest};
  return capability >= 10 && capability < 1000 &&
         (!*rest || !strcmp(rest, "a") || !strcmp(rest, "f"));
}

static int runs_on(struct target build, int card) {
  if (build.suffix == 'a') return card == build.capability;
  return card >= build.capability && (!build.suffix || card / 10 == build.capability / 10);
}

/* The newest build is the best, and of two as new, the more specialised. */
static int rank(struct target build) {
  return build.capability * 3 + (build.suffix == 'a' ? 2 : build.suffix == 'f');
}

static void *driver_function(void *driver, const char *name) {
  void *function = dlsym(driver, name);
  if (!function) fail("the NVIDIA driver here is incomplete: libcuda.so.1 has no %s.", name);
  return function;
}

/* Returns device 0's compute capability, and writes its name. */
static int ask_driver(char *name, int name_size) {
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
  if (!driver)
    fail("this program needs an NVIDIA GPU, and no NVIDIA driver was found (libcuda.so.1).\n"
         "Install driver 580 or later. In a container, pass the GPU in (docker run --gpus all).");
  int (*get_version)(int *) = driver_function(driver, "cuDriverGetVersion");
  int (*init)(unsigned) = driver_function(driver, "cuInit");
  int (*get_device)(int *, int) = driver_function(driver, "cuDeviceGet");
  int (*get_attribute)(int *, int, int) = driver_function(driver, "cuDeviceGetAttribute");
  int (*get_name)(char *, int, int) = driver_function(driver, "cuDeviceGetName");

  int device, major, minor, version, status = init(0);
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  if (status == CUDA_ERROR_NO_DEVICE && visible)
    fail("this program needs an NVIDIA GPU, and CUDA_VISIBLE_DEVICES=%s leaves none.", visible);
  if (status == CUDA_ERROR_NO_DEVICE)
    fail("this program needs an NVIDIA GPU, and the driver finds none.");
  if (status || (status = get_version(&version)) || (status = get_device(&device, 0)) ||
      (status = get_attribute(&major, ATTRIBUTE_MAJOR, device)) ||
      (status = get_attribute(&minor, ATTRIBUTE_MINOR, device)) ||
      (status = get_name(name, name_size, device)))
    fail("the NVIDIA driver does not work (CUDA error %d). See what nvidia-smi says.", status);
  /* With a ptxas of the user's own, MAX accepts older drivers. */
  if (version < NEEDED_CUDA_VERSION && !getenv("MODULAR_NVPTX_COMPILER_PATH"))
    fail("this program needs NVIDIA driver 580 or later (CUDA 13.0), and this one is for "
         "CUDA %d.%d.", version / 1000, version % 1000 / 10);
  return major * 10 + minor;
}

static int find_card(char *name, int name_size) {
  const char *named = getenv("RUNE_ARCH");
  if (!named || !*named) return ask_driver(name, name_size);
  struct target target;
  if (!parse_target(named, &target)) fail("RUNE_ARCH=%s is not of the form sm_80.", named);
  snprintf(name, name_size, "the GPU that RUNE_ARCH names");
  return target.capability;
}

static char *choose_build(const char *builds, int card, const char *card_name) {
  struct dirent **entries;
  int count = scandir(builds, &entries, NULL, versionsort), best_rank = 0;
  char *best = NULL, *offered = "";
  for (int i = 0; i < count; i++) {
    struct target build;
    char *path = join(join(builds, "/", entries[i]->d_name), "/", program);
    if (!parse_target(entries[i]->d_name, &build) || access(path, F_OK) != 0) continue;
    offered = join(offered, *offered ? ", " : "", entries[i]->d_name);
    if (runs_on(build, card) && rank(build) > best_rank) best = path, best_rank = rank(build);
  }
  /* An audit knows a launcher by the second line of this message. */
  if (!*offered)
    fail("its builds are missing from %s.\nCopy the whole bundle, or link to this file.", builds);
  if (!best)
    fail("this bundle has no build for %s (sm_%d). It was built for %s.\n"
         "Ask for one made with `rune-py bundle --arch sm_%d`.", card_name, card, offered, card);
  return best;
}

int main(int argc, char **argv) {
  (void)argc;
  static char self[PATH_MAX], card_name[256];
  if (!realpath("/proc/self/exe", self)) fail("cannot find its own file: %s", strerror(errno));
  char *slash = strrchr(self, '/');
  *slash = '\0';
  program = slash + 1;

  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2"))
    fail("this program needs an x86-64-v3 processor (with AVX2), and this one is older.");
  int card = find_card(card_name, sizeof card_name);
  char *build = choose_build(join(self, "/", "../libexec"), card, card_name);
  /* Otherwise MAX pins over a gigabyte for the first host buffer, which can take a second. */
  setenv("MODULAR_DEVICE_CONTEXT_HOST_MEMORY_MANAGER_CHUNK_PERCENT", "0", 0);
  execv(build, argv);
  fail("cannot run %s: %s", build, strerror(errno));
}
