// What exit_marker.c and children.c share. They are built into one library.
#pragma once

#include <dlfcn.h>
#include <limits.h>

#include "constants.h"

// dlsym is not safe in a signal handler or after a fork, so each of these is looked up at the start.
#define NEXT(name) \
  static __typeof__(name)* next_##name; \
  __attribute__((constructor)) static void find_##name(void) { \
    if (!next_##name) next_##name = dlsym(RTLD_NEXT, #name); \
  }

#pragma GCC visibility push(hidden)
void racetrace_sign_in(void);
void racetrace_sign_out(void);
// The value that racetrace gave a variable, or "". The program may have cleared its environment since.
void racetrace_setting(const char* variable, char value[PATH_MAX]);
#pragma GCC visibility pop
