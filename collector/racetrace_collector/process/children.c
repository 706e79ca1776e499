// Preloaded into every traced process, so that the programs which it starts are traced whatever environment they get.
// inheritance.py writes the rules that are applied here, and reads the departures that never arrived.
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "preload.h"

typedef char* const* Words;
#define RULES RULES_VARIABLE "="
#define DEPARTURE DEPARTURE_VARIABLE "="

// The entry of RULES_VARIABLE with which this process started. The program may clear its environment later.
static char* own_rules;
// A shared page for the name of a program whose departure could not be noted, as after a chroot or a change of user.
static char* unnoted;

static char* entry_in(Words variables, const char* name, size_t length) {
  for (; variables && *variables; ++variables)
    if (!strncmp(*variables, name, length)) return *variables;
  return NULL;
}

// Each rule is RULE_START, one of SET, PREPEND and APPEND, and NAME=VALUE.
static const char* next_rule(const char* rules) { return rules && (rules = strchr(rules, RULE_START)) ? rules + 1 : NULL; }
static size_t rule_length(const char* rule) { return strchrnul(rule, RULE_START) - rule; }

static void arrive(void);

void racetrace_setting(const char* variable, char value[PATH_MAX]) {
  size_t length = strlen(variable);
  *value = 0;
  arrive();
  for (const char* rule = next_rule(own_rules); rule; rule = next_rule(rule))
    if (!strncmp(rule + 1, variable, length) && rule[1 + length] == '=')
      snprintf(value, PATH_MAX, "%.*s", (int)(rule_length(rule) - length - 2), rule + length + 2);
}

__attribute__((constructor)) static void arrive(void) {
  const char* rules = own_rules ? NULL : entry_in(environ, RULES, strlen(RULES));
  if (!rules) return;
  int saved = errno;
  own_rules = strdup(rules);
  if (getenv(DEPARTURE_VARIABLE)) unlink(getenv(DEPARTURE_VARIABLE));
  char path[PATH_MAX + sizeof UNNOTED_FILE];
  racetrace_setting(DEPARTURES_VARIABLE, path);
  int file = open(strcat(path, "/" UNNOTED_FILE), O_RDWR | O_CLOEXEC);
  if (file >= 0) {
    void* page = mmap(NULL, UNNOTED_BYTES, PROT_WRITE, MAP_SHARED, file, 0);
    unnoted = page == MAP_FAILED ? NULL : page;
    close(file);
  }
  errno = saved;
}

// A racetrace that runs inside this one gives its program rules of its own.
static char* rules_for(Words variables) {
  arrive();
  char* given = entry_in(variables, RULES, strlen(RULES));
  return given ? given : own_rules;
}

// Room for an environment and the entries that the rules change. After a vfork it must be on the stack.
typedef struct { size_t entries, bytes; } Room;

static Room room_for(Words variables) {
  Room room = {3, 1};  // The rules, the departure and the end.
  for (Words entry = variables; entry && *entry; ++entry) ++room.entries;
  for (const char* rule = next_rule(rules_for(variables)); rule; rule = next_rule(rule)) {
    const char* old = entry_in(variables, rule + 1, strchr(rule, '=') - rule);
    room.entries += 1;
    room.bytes += rule_length(rule) + (old ? strlen(old) : 0) + 1;
  }
  return room;
}

static void put(char** variables, char* entry) {
  size_t length = strchr(entry, '=') + 1 - entry;
  int found = 0;
  for (; *variables; ++variables)
    if (!strncmp(*variables, entry, length)) *variables = entry, found = 1;
  if (!found) variables[0] = entry, variables[1] = NULL;
}

// Fills `result` with the variables as the rules want them, and returns whether any had to change.
static int complete(Words variables, char** result, char* text) {
  size_t count = 0;
  for (; variables && variables[count]; ++count) result[count] = variables[count];
  result[count] = NULL;
  char* rules = rules_for(variables);
  int changed = rules && !entry_in(variables, RULES, strlen(RULES));
  if (changed) put(result, rules);
  for (const char* rule = next_rule(rules); rule; rule = next_rule(rule)) {
    const char *name = rule + 1, *value = strchr(name, '=') + 1, *old = entry_in(variables, name, value - name);
    size_t size = rule + rule_length(rule) - value;
    old = old ? old + (value - name) : "";
    if (*old && (*rule == SET || memmem(old, strlen(old), value, size))) continue;
    char* end = mempcpy(text, name, value - name);
    if (*old && *rule == APPEND) end = stpcpy(stpcpy(end, old), ":");
    end = mempcpy(end, value, size);
    if (*old && *rule == PREPEND) end = stpcpy(stpcpy(end, ":"), old);
    *end = 0;
    put(result, text);
    text = end + 1;
    changed = 1;
  }
  return changed;
}

typedef struct { char entry[sizeof DEPARTURE + PATH_MAX + 64]; } Departure;
static char* file_of(Departure* departure) { return departure->entry + strlen(DEPARTURE); }

// Leaves a file that says where the program is. The first process that loads this library on the other side removes it.
static void depart(Departure* departure, const char* program, int searched, char** variables) {
  char folder[PATH_MAX];
  *file_of(departure) = 0;
  racetrace_setting(DEPARTURES_VARIABLE, folder);
  if (!*folder || !program) return;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  sprintf(departure->entry, DEPARTURE "%s/%ld %ld.%ld", folder, syscall(SYS_gettid), now.tv_sec, now.tv_nsec);
  put(variables, departure->entry);
  int file = open(file_of(departure), O_CREAT | O_WRONLY | O_CLOEXEC, 0600);
  if (file < 0) {
    if (unnoted && errno != EMFILE) strncpy(unnoted, program, UNNOTED_BYTES - 1);
    return;
  }
  const char* parts[] = {program, getcwd(folder, PATH_MAX) ? folder : "", searched && getenv("PATH") ? getenv("PATH") : ""};
  for (int i = 0; i < 3 && write(file, parts[i], strlen(parts[i]) + 1) > 0;) ++i;
  close(file);
}

static void turn_back(Departure* departure) {
  int saved = errno;
  unlink(file_of(departure));
  errno = saved;
}

// Declares `traced`, the environment to pass on in place of `variables`, and `departure`.
#define PREPARE(program, searched, variables) \
  Room room = room_for(variables); \
  char *traced[room.entries], text[room.bytes]; \
  Departure departure; \
  complete(variables, traced, text); \
  depart(&departure, program, searched, traced)

#define BECOMES(name, parameters, program, searched, arguments) \
  int name parameters { \
    find_##name(); \
    PREPARE(program, searched, variables); \
    racetrace_sign_out(); \
    int result = next_##name arguments; \
    racetrace_sign_in(); \
    turn_back(&departure); \
    return result; \
  }

#define SPAWNS(name, searched) \
  NEXT(name) \
  int name(pid_t* child, const char* path, const posix_spawn_file_actions_t* actions, \
           const posix_spawnattr_t* attributes, Words words, Words variables) { \
    find_##name(); \
    PREPARE(path, searched, variables); \
    int error = next_##name(child, path, actions, attributes, words, traced); \
    if (error) turn_back(&departure); \
    return error; \
  }

// The C library's own execl calls its execve directly, past the one here.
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

// Older C libraries have no execveat of their own.
NEXT(syscall)
static void find_execveat(void) { find_syscall(); }
#define next_execveat(...) next_syscall(SYS_execveat, __VA_ARGS__)

NEXT(execve)
NEXT(execvpe)
NEXT(fexecve)
BECOMES(execve, (const char* path, Words words, Words variables), path, 0, (path, words, traced))
BECOMES(execvpe, (const char* path, Words words, Words variables), path, 1, (path, words, traced))
BECOMES(fexecve, (int program, Words words, Words variables), *words, 1, (program, words, traced))
BECOMES(execveat, (int folder, const char* path, Words words, Words variables, int flags), *path ? path : *words, 0,
        (folder, path, words, traced, flags))
int execv(const char* path, Words words) { return execve(path, words, environ); }
int execvp(const char* path, Words words) { return execvpe(path, words, environ); }
TAKES_A_LIST(execl, execv(path, words))
TAKES_A_LIST(execlp, execvp(path, words))
TAKES_A_LIST(execle, execve(path, words, va_arg(rest, Words)))
SPAWNS(posix_spawn, 0)
SPAWNS(posix_spawnp, 1)

// system and popen pass on this process's own environment, past the functions here, so it is that which is mended.
static void complete_own_environment(void) {
  Room room = room_for(environ);
  char **variables = malloc(room.entries * sizeof *variables), *text = malloc(room.bytes);
  if (variables && text && complete(environ, variables, text)) environ = variables;
  else free(variables), free(text);
}

NEXT(system)
int system(const char* command) {
  find_system();
  complete_own_environment();
  return next_system(command);
}

NEXT(popen)
FILE* popen(const char* command, const char* mode) {
  find_popen();
  complete_own_environment();
  return next_popen(command, mode);
}

// Some programs make the system call themselves. Like the C library's, this reads six arguments however many were
// passed, and the last then comes from the caller's frame.
__attribute__((no_sanitize_address)) long syscall(long number, ...) {
  long a[6];
  va_list rest;
  va_start(rest, number);
  for (int i = 0; i < 6; ++i) a[i] = va_arg(rest, long);
  va_end(rest);
  if (number == SYS_execve) return execve((char*)a[0], (Words)a[1], (Words)a[2]);
  if (number == SYS_execveat) return execveat(a[0], (char*)a[1], (Words)a[2], (Words)a[3], a[4]);
  find_syscall();
  return next_syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}
