# shellcheck shell=bash
# The verdict matrix: roots, controllers, strays and reservations on cgroup v2.
# cgroup: v2
# kubelets: 1.18.8 1.20.3 1.34.3
# files: matrix
# before: matrix/prepare v2-cgroups
# timeout: 2400

# shellcheck source=tests/e2e/matrix/main.sh
. /opt/lab/matrix/main.sh
run_matrix
