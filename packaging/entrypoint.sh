#!/bin/sh
# A container's entrypoint for the kubelet: entrypoint.sh kubelet ARG...
set -eu

# A cgroup that cannot be made here is for the kubelet to make, or to complain of.
kubelet-guard create --remount-rw --aliases kubepods || true

exec kubelet-guard exec -- "$@"
