# shellcheck shell=bash
# The verdict matrix: roots, controllers, strays and reservations on cgroup v1.
# cgroup: v1
# kubelets: 1.21.0 1.30.3 1.31.4 1.34.3
# files: matrix
# before: matrix/prepare v1
# timeout: 2400

# shellcheck source=tests/e2e/matrix/main.sh
. /opt/lab/matrix/main.sh
run_matrix
