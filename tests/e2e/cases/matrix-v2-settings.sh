# shellcheck shell=bash
# The verdict matrix: broken settings of a new kubelet, and healthy ones that a sandbox might fail.
# cgroup: v2
# kubelets: 1.34.3
# files: matrix
# before: matrix/prepare v2-settings
# timeout: 2400

# shellcheck source=tests/e2e/matrix/main.sh
. /opt/lab/matrix/main.sh
run_matrix
