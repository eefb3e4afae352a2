// The peer of bench/neighbours: makes the planned unmounts, and judges nothing.
// Reads lines of "PID PATH", and unmounts PATH in the mount namespace of PID.
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

static void enter_namespace_of(int pid) {
  char link[64];
  snprintf(link, sizeof link, "/proc/%d/ns/mnt", pid);
  int namespace = open(link, O_RDONLY);
  if (namespace < 0 || setns(namespace, CLONE_NEWNS)) err(1, "%s", link);
  close(namespace);
}

int main(void) {
  char path[4096];
  for (int pid, current = 0; scanf("%d %4095s", &pid, path) == 2; current = pid) {
    if (pid != current) enter_namespace_of(pid);
    if (umount2(path, 0) == 0) continue;
    // A layer with mounts inside is cut off first, or their unmounts would propagate.
    if (errno != EBUSY || mount(NULL, path, NULL, MS_SLAVE | MS_REC, NULL) || umount2(path, MNT_DETACH))
      err(1, "%s", path);
  }
}
