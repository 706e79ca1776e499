// The part of a hardware backend inside the traced process. It reports each driver call to racetrace, which answers
// with commands: read this memory, call that function. If racetrace goes away, the program runs on untraced.
#pragma once

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>

#include "protocol.h"

// From exit_marker.c, where that is preloaded.
extern "C" __attribute__((weak, visibility("default"))) void racetrace_at_work();

namespace racetrace {

typedef uint64_t (*Function)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);

struct Invocation {
  char name[64];
  uint64_t context, in_scratch, arguments[8];
  int32_t run(Function function) const {
    const uint64_t* a = arguments;
    return (int32_t)function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]);
  }
};

// Each backend has its own way to call from inside a callback. After BUSY, the call may still use its arguments.
static int32_t invoke(const Invocation& invocation);

static Function driver_function(const char* name) {
  static void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  return driver ? (Function)dlsym(driver, name) : nullptr;
}

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static int connection = -1;
static std::atomic<bool> detached, muted[1 << 12][2];
static thread_local bool own_call, holding;

static bool transfer(void* data, size_t size, bool sending) {
  while (size && !detached) {
    ssize_t done = sending ? send(connection, data, size, MSG_NOSIGNAL) : recv(connection, data, size, MSG_WAITALL);
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) {
      fputs("racetrace: the connection to racetrace was lost, so the rest of this run is not traced\n", stderr);
      close(connection);
      connection = -1;
      detached = true;
    } else {
      data = (char*)data + done;
      size -= done;
    }
  }
  return !detached;
}

// A child cannot use its parent's CUDA state, and must not keep racetrace waiting on the parent's connection.
static void forked() {
  if (connection >= 0) close(connection);
  connection = -1;
  detached = true;
}

static void connect_once() {
  if (connection >= 0 || detached) return;
  const char* name = getenv(SOCKET);
  sockaddr_un address = {AF_UNIX};
  detached = !name || strlen(name) >= sizeof address.sun_path;
  if (detached) return;
  if (racetrace_at_work) racetrace_at_work();
  memcpy(address.sun_path + 1, name, strlen(name));
  connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  pthread_atfork(nullptr, nullptr, forked);
  while (connect(connection, (sockaddr*)&address, offsetof(sockaddr_un, sun_path) + 1 + strlen(name)) && errno == EINTR) {
  }
  // Whoever listens can call into this process, so it must be the same user.
  ucred server;
  socklen_t size = sizeof server;
  if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &server, &size) || server.uid != geteuid()) shutdown(connection, SHUT_RDWR);
}

// Arguments may point into a scratch area, which is sent back afterwards.
static void serve_call(uint64_t given, uint64_t size) {
  Invocation invocation;
  char* scratch = (char*)calloc(size + 1, 1);
  if (transfer(&invocation, sizeof invocation, false) && transfer(scratch, given, false)) {
    for (int i = 0; i < 8; ++i) invocation.arguments[i] += (invocation.in_scratch >> i & 1) * (uint64_t)scratch;
    int64_t result = invoke(invocation);
    transfer(&result, sizeof result, true);
    if (result == BUSY) return;
    if (result == 0) transfer(scratch, size, true);
  }
  free(scratch);
}

static void send_text(const char* text) {
  uint64_t size = strlen(text);
  transfer(&size, sizeof size, true);
  transfer((void*)text, size, true);
}

// The program's own frames lie beyond a deep stack of the driver's.
static void send_callers() {
  void *frames[64], *kept[CALLER_FRAMES] = {};
  for (int i = 0, count = 0, depth = backtrace(frames, 64); i < depth && count < CALLER_FRAMES; ++i) {
    Dl_info info;
    const char* file = dladdr(frames[i], &info) ? info.dli_fname : "";
    if (!strstr(file, "/libcuda") && !strstr(file, "/libcupti") && !strstr(file, "/libracetrace")) kept[count++] = frames[i];
  }
  transfer(kept, sizeof kept, true);
}

static void send_place(uint64_t address) {
  Dl_info info;
  link_map* object = nullptr;
  char path[PATH_MAX];
  bool found = dladdr1((void*)address, &info, (void**)&object, RTLD_DL_LINKMAP) && object &&
               realpath(*object->l_name ? object->l_name : "/proc/self/exe", path);
  address -= found ? object->l_addr : 0;
  transfer(&address, sizeof address, true);
  send_text(found ? path : "");
}

static uint64_t converse(uint64_t* request) {
  connect_once();
  transfer(request, 8 * (1 + REQUEST_WORDS), true);
  for (struct { uint64_t command, a, b, c; } next; transfer(&next, sizeof next, false);) {
    if (next.command == RETURN) return next.a;
    if (next.command == CALL) serve_call(next.a, next.b);
    if (next.command == READ) transfer((void*)next.a, next.b, true);
    if (next.command == READ_STRING) send_text((char*)next.a);
    if (next.command == BACKTRACE) send_callers();
    if (next.command == LOCATE) send_place(next.a);
  }
  return 0;
}

// Threads take turns. One that starts a launch can keep its turn until the driver has returned from that.
static void report(int moment, uint32_t id, const char* name, const void* parameters, int result, void* context) {
  bool known = id < sizeof muted / sizeof muted[0] && moment <= EXIT;
  if (own_call || (!holding && (detached || (known && muted[id][moment])))) return;
  int saved_errno = errno;
  if (!holding) pthread_mutex_lock(&turn);
  own_call = true;
  uint64_t request[1 + REQUEST_WORDS] = {(uint64_t)moment, id, (uint64_t)name, (uint64_t)parameters, (uint32_t)result,
                                         (uint64_t)context, (uint64_t)syscall(SYS_gettid)};
  uint64_t answer = converse(request);
  if (known && answer == MUTE) muted[id][moment] = true;
  own_call = false;
  holding = answer == HOLD;
  if (!holding) pthread_mutex_unlock(&turn);
  errno = saved_errno;
}

}  // namespace racetrace
