// Starts the command in its later arguments with an empty environment. The first argument says how.
#include <fcntl.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define HOW(name) if (!strcmp(argv[1], name))

int main(int, char** argv) {
  char *none[] = {nullptr}, *others[] = {(char*)"LD_PRELOAD=libdl.so.2", (char*)"PYTHONPATH=/", nullptr};
  char **command = argv + 2, *path = argv[2];
  pid_t child;
  int status = 1;
  HOW("inherit") execv(path, command);
  HOW("execve") execve(path, command, others);
  HOW("execle") execle(path, path, nullptr, none);
  HOW("execvpe") execvpe(path, command, none);
  HOW("fexecve") fexecve(open(path, O_RDONLY), command, none);
  HOW("syscall") syscall(SYS_execve, path, command, nullptr);
  HOW("execveat") syscall(SYS_execveat, AT_FDCWD, path, command, none, 0);
  HOW("posix_spawn") posix_spawn(&child, path, nullptr, nullptr, command, none), wait(&status);
  HOW("posix_spawnp") posix_spawnp(&child, path, nullptr, nullptr, command, others), wait(&status);
  clearenv();
  HOW("execv") execv(path, command);
  HOW("execlp") execlp(path, path, nullptr);
  HOW("system") status = system(path);
  HOW("popen") status = pclose(popen(path, "w"));
  return status != 0;
}
