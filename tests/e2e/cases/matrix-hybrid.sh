# shellcheck shell=bash
# The verdict matrix: old kubelets, and which of several cgroup mounts each picks.
# cgroup: hybrid
# kubelets: 1.17.5 1.18.8 1.20.3 1.21.0 1.25.3 1.34.3
# files: matrix
# before: matrix/prepare hybrid
# timeout: 2400

# shellcheck source=tests/e2e/matrix/main.sh
. /opt/lab/matrix/main.sh
run_matrix
