# A control plane for an emulated guest with no network: long timeouts, cheap keys and no add-ons.
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.1}
nodeRegistration: {imagePullPolicy: Never}
skipPhases: [addon]
patches: {directory: /etc/kubeadm-patches}
timeouts: {controlPlaneComponentHealthCheck: 15m, kubeletHealthCheck: 15m, kubernetesAPICall: 5m}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.33.4
encryptionAlgorithm: ECDSA-P256
dns: {disabled: true}
proxy: {disabled: true}
etcd: {local: {imageTag: 3.4.16}}
controllerManager: {extraArgs: [{name: leader-elect, value: "false"}]}
scheduler: {extraArgs: [{name: leader-elect, value: "false"}]}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: UpgradeConfiguration
apply:
  kubernetesVersion: v1.34.3
  forceUpgrade: true
  etcdUpgrade: false
  skipPhases: [addon]
  imagePullPolicy: Never
  # The job needs a pod network, and there is no CoreDNS.
  ignorePreflightErrors: [CreateJob, CoreDNSUnsupportedPlugins, CoreDNSMigration]
  patches: {directory: /etc/kubeadm-patches}
timeouts: {upgradeManifests: 15m, kubernetesAPICall: 5m}
