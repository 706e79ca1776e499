// Preloaded into every process of a build, which may name its compiler and its libraries by any path.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int in_linker;

// nvcc starts again through nvcc_arguments.py, once.
__attribute__((constructor)) static void start(int count, char** arguments) {
  char self[PATH_MAX] = "";
  if (readlink("/proc/self/exe", self, sizeof self - 1) < 0) return;
  const char* name = strrchr(self, '/') + 1;
  const char* last = strrchr(name, '-') ? strrchr(name, '-') + 1 : name;
  in_linker = !strcmp(last, "ld") || !strncmp(last, "ld.", 3) || !strcmp(last, "lld") || !strcmp(last, "mold");
  char *python = getenv("RACETRACE_BUILD_PYTHON"), *script = getenv("RACETRACE_BUILD_SCRIPT");
  if (strcmp(name, "nvcc") || !python || !script) return;
  char** command = calloc(count + 5, sizeof *command);
  memcpy(command, (char*[]){python, "-I", "-S", script, self}, 5 * sizeof *command);
  memcpy(command + 5, arguments + 1, count * sizeof *command);
  execv(python, command);
  perror("racetrace: cannot run its Python");
  _exit(70);
}

// A linker that opens the static runtime gets the shared one beside it, and takes a file for what it holds.
static const char* redirect(const char* path, char other[PATH_MAX]) {
  const char* name = in_linker && path ? strstr(path, "libcudart_static.a") : NULL;
  char real[PATH_MAX];
  int saved = errno;
  if (name && !name[strlen("libcudart_static.a")] && realpath(path, real)) {
    *strrchr(real, '/') = 0;
    for (int version = 13; version >= 12; --version)
      if (snprintf(other, PATH_MAX, "%s/libcudart.so.%d", real, version) < PATH_MAX && !access(other, R_OK)) return other;
  }
  errno = saved;
  return path;
}

#define OPENS_STREAM(function) \
  FILE* function(const char* path, const char* mode) { \
    static FILE* (*next)(const char*, const char*); \
    char other[PATH_MAX]; \
    if (!next) next = dlsym(RTLD_NEXT, #function); \
    return next(redirect(path, other), mode); \
  }
#define OPENS_FILE(function) \
  int function(const char* path, int flags, ...) { \
    static int (*next)(const char*, int, ...); \
    char other[PATH_MAX]; \
    va_list rest; \
    va_start(rest, flags); \
    int mode = va_arg(rest, int); \
    va_end(rest); \
    if (!next) next = dlsym(RTLD_NEXT, #function); \
    return next(redirect(path, other), flags, mode); \
  }

OPENS_STREAM(fopen)
OPENS_STREAM(fopen64)
OPENS_FILE(open)
OPENS_FILE(open64)
