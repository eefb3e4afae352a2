# shellcheck shell=bash
# RKE's kubelet: in a Docker container with RKE's binds, behind its mkdir loop, then with the stand-in.
#
# cgroup: v2
# kubelets: 1.23.6
# files: files/mkdir-entrypoint

build_image() {
  local root=/tmp/image
  mkdir -p $root/{bin,var,tmp,etc} && cp /bin/busybox $root/bin/ && chroot $root /bin/busybox --install -s /bin
  ldd /usr/bin/kubelet | grep -o '/[^ ]*' | xargs -r cp -L --parents -t $root
  cp /opt/lab/mkdir-entrypoint $root/bin/
  tar -C $root -c . | docker import - lab/rke:1 >/dev/null
}

# run_in_docker [OPTION]...: kubelet.service runs the container, so that its log is read as usual.
run_in_docker() {
  local binds=(/sys:/sys:rprivate /run:/run:rprivate /var/run:/var/run:rprivate /dev:/host/dev:rprivate
    /var/lib/docker:/var/lib/docker:rslave /var/lib/kubelet:/var/lib/kubelet:shared /etc/kubernetes:/etc/kubernetes
    /var/log/pods:/var/log/pods /usr:/host/usr:ro /etc:/host/etc:ro /opt/kubelet/1.23.6:/usr/local/bin/kubelet:ro)
  printf '%s\n' '[Service]' 'ExecStop=-/usr/bin/docker rm -f kubelet' \
    "ExecStart=/usr/bin/docker run --name kubelet --privileged --pid host --network host ${binds[*]/#/-v } \
     -e RUNTIME_DRIVER=systemd $* lab/rke:1 /bin/mkdir-entrypoint kubelet --config=/var/lib/kubelet/config.yaml \
     --pod-infra-container-image=lab/busybox:1 --vmodule=kubelet=4,kubelet_pods=3" >/etc/systemd/system/kubelet.service
  systemctl daemon-reload
}

must 'Docker starts' start_docker systemd
install_guard_binary
install_kubelet 1.23.6 systemd
rm -r /etc/systemd/system/kubelet.service.d
sed -i /cgroupDriver/d /var/lib/kubelet/config.yaml
must 'the image is built' build_image

step 'the mkdir loop, without the guard'
run_in_docker
add_pod first
must 'the kubelet starts' restart_kubelet
must 'a pod runs' wait_for "$MAX_WAIT" pods_running 1
expect_pods_die_at_restart

step 'from the host'
capture host
expect 'check reads the flags of the kubelet in the container' reported host \
  '.kubelet | .launcher == "process" and .cgroup_driver == "systemd" and .version == "1.23.6"'

step 'with the stand-in, as the manual installs it'
install -D -t /opt/kubelet-guard/rke /usr/share/kubelet-guard/rke/kubelet /usr/bin/kubelet-guard
run_in_docker -v /opt/kubelet-guard/rke:/opt/kubelet-guard/rke:ro -e PATH=/opt/kubelet-guard/rke:/usr/local/bin:/bin
expect_pods_survive_restart
expect 'the guard removed the stray' kubelet_said '^fixed error: .*\[nested-kubepods\]$'
expect_new_pod second
kubelet_log | grep -av '^[IWE][0-9]' >/out/guard.txt
