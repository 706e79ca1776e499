// Preloaded into every traced process, since only a process's parent learns how it ended. One that starts to use CUDA
// leaves a file, and takes it away when it exits or becomes another program. processes.py reads the files that remain.
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "preload.h"

// A forked child has a copy of these, and one from vfork shares them. Neither is the owner.
static pid_t owner;
static char file[PATH_MAX];

void racetrace_sign_in(void) {
  int saved = errno;
  if (owner == getpid()) close(open(file, O_CREAT | O_WRONLY | O_CLOEXEC, 0600));
  errno = saved;
}

void racetrace_sign_out(void) {
  if (owner == getpid()) unlink(file);
}

void racetrace_at_work(void) {
  pid_t self = getpid();
  if (__atomic_exchange_n(&owner, self, __ATOMIC_RELAXED) == self) return;
  char folder[PATH_MAX];
  racetrace_setting(ROLL_VARIABLE, folder);
  struct timespec now;  // It tells this process from a later one with its pid.
  clock_gettime(CLOCK_MONOTONIC, &now);
  *file = 0;
  if (*folder)
    snprintf(file, sizeof file, "%s/%d %ld.%ld %.64s", folder, self, now.tv_sec, now.tv_nsec, program_invocation_short_name);
  racetrace_sign_in();
}

// Other libraries' destructors may still call CUDA after this one.
__attribute__((destructor)) static void end(void) {
  racetrace_sign_out();
  owner = getpid();
  *file = 0;
}

#define EXITS(name) \
  NEXT(name) \
  void name(int status) { \
    find_##name(); \
    racetrace_sign_out(); \
    next_##name(status); \
    __builtin_unreachable(); \
  }

EXITS(_exit)
EXITS(_Exit)
EXITS(quick_exit)

NEXT(daemon)
int daemon(int keep_folder, int keep_streams) {
  find_daemon();
  racetrace_sign_out();
  int result = next_daemon(keep_folder, keep_streams);
  racetrace_sign_in();
  return result;
}
