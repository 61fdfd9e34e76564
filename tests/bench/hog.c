// hog KIND PROCESSES: takes a bounded amount of something as fast as it can, and counts it in the file `count`.
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIB (1 << 20)

static void *rest(void *unused) {
  sleep(20);
  return unused;
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  long *count = mmap(NULL, sizeof *count, PROT_READ | PROT_WRITE, MAP_SHARED, open("count", O_RDWR), 0);
  int processes = atoi(argv[2]);
  for (int started = 1; started < processes && fork() > 0; started++) continue;

  // At most 4 GiB or 4,000 tasks in all. To spin is to do nothing.
  for (volatile long step = 0; strcmp(argv[1], "cpu") ? *count < 4000 : step < 20000000000; step++) {
    pthread_t thread;
    if (!strcmp(argv[1], "memory")) {
      mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
      __atomic_add_fetch(count, 1, __ATOMIC_RELAXED);
    } else if (!strcmp(argv[1], "tasks")) {
      if (pthread_create(&thread, NULL, rest, NULL)) break;
      __atomic_add_fetch(count, 1, __ATOMIC_RELAXED);
    }
  }
  rest(NULL);
}
