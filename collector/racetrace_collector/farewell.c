// Preloaded into every traced process, since only a process's parent learns how it ended. One that starts to use CUDA
// leaves a file, and takes it away when it exits or becomes another program. processes.py reads the files that remain.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

// A forked child has a copy of these, and one from vfork shares them. Neither is the owner.
static pid_t owner;
static char file[PATH_MAX];

static void sign_in(void) {
  int saved = errno;
  if (owner == getpid()) close(open(file, O_CREAT | O_WRONLY | O_CLOEXEC, 0600));
  errno = saved;
}

static void sign_out(void) {
  if (owner == getpid()) unlink(file);
}

void racetrace_at_work(void) {
  pid_t self = getpid();
  if (__atomic_exchange_n(&owner, self, __ATOMIC_RELAXED) == self) return;
  const char* folder = getenv(ROLL_VARIABLE);
  struct timespec now;  // It tells this process from a later one with its pid.
  clock_gettime(CLOCK_MONOTONIC, &now);
  *file = 0;
  if (folder)
    snprintf(file, sizeof file, "%s/%d %ld.%ld %.64s", folder, self, now.tv_sec, now.tv_nsec, program_invocation_short_name);
  sign_in();
}

// Other libraries' destructors may still call CUDA after this one.
__attribute__((destructor)) static void end(void) {
  sign_out();
  owner = getpid();
  *file = 0;
}

// dlsym is not safe in a signal handler or after a fork, so each of these is looked up at the start.
#define NEXT(name) \
  static __typeof__(name)* next_##name; \
  __attribute__((constructor)) static void find_##name(void) { \
    if (!next_##name) next_##name = dlsym(RTLD_NEXT, #name); \
  }
#define EXITS(name) \
  NEXT(name) \
  void name(int status) { \
    find_##name(); \
    sign_out(); \
    next_##name(status); \
    __builtin_unreachable(); \
  }
#define LEAVES_UNLESS_IT_FAILS(name, parameters, arguments) \
  NEXT(name) \
  int name parameters { \
    find_##name(); \
    sign_out(); \
    int result = next_##name arguments; \
    sign_in(); \
    return result; \
  }
// The C library's own execl calls its execv directly, past the one here.
#define TAKES_A_LIST(name, call) \
  int name(const char* path, const char* first, ...) { \
    va_list rest; \
    int count = 1; \
    va_start(rest, first); \
    for (const char* word = first; word; word = va_arg(rest, char*)) ++count; \
    va_end(rest); \
    char* words[count]; \
    words[0] = (char*)first; \
    va_start(rest, first); \
    for (int i = 1; i < count; ++i) words[i] = va_arg(rest, char*); \
    int result = call; \
    va_end(rest); \
    return result; \
  }

typedef char* const* Words;
EXITS(_exit)
EXITS(_Exit)
EXITS(quick_exit)
LEAVES_UNLESS_IT_FAILS(daemon, (int keep_folder, int keep_streams), (keep_folder, keep_streams))
LEAVES_UNLESS_IT_FAILS(execv, (const char* path, Words words), (path, words))
LEAVES_UNLESS_IT_FAILS(execvp, (const char* path, Words words), (path, words))
LEAVES_UNLESS_IT_FAILS(execve, (const char* path, Words words, Words variables), (path, words, variables))
LEAVES_UNLESS_IT_FAILS(execvpe, (const char* path, Words words, Words variables), (path, words, variables))
LEAVES_UNLESS_IT_FAILS(fexecve, (int program, Words words, Words variables), (program, words, variables))
TAKES_A_LIST(execl, execv(path, words))
TAKES_A_LIST(execlp, execvp(path, words))
TAKES_A_LIST(execle, execve(path, words, va_arg(rest, Words)))
