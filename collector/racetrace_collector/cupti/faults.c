// Turns the first touch of a protected page into a call, after which the access is tried again.
#include <signal.h>
#include <stddef.h>

static int (*serve)(void*);
static struct sigaction previous;

static void on_fault(int number, siginfo_t* info, void* context) {
  // A fault that is not ours happens again, under the handler that was there before.
  if (!serve(info->si_addr)) sigaction(SIGSEGV, &previous, NULL);
}

void catch_faults(int (*function)(void*)) {
  struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
  serve = function;
  sigaction(SIGSEGV, &action, &previous);
}

void release_faults(void) { sigaction(SIGSEGV, &previous, NULL); }
