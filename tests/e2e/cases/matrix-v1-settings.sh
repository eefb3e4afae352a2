# shellcheck shell=bash
# The verdict matrix: broken settings of an old kubelet, and healthy ones that a sandbox might fail.
# cgroup: v1
# kubelets: 1.18.8 1.25.3 1.34.3
# files: matrix
# before: matrix/prepare v1-settings
# timeout: 2400

# shellcheck source=tests/e2e/matrix/main.sh
. /opt/lab/matrix/main.sh
run_matrix
