# The DaemonSet, and what it needs to keep the node conditions KubeletRestartUnsafe and NodeRebootUnsafe:
#   kubectl apply -k packaging
#   packaging/grant-node-condition
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - daemonset.yaml
  - node-condition.yaml

# The image.
images:
  - name: localhost/kubelet-guard
    newName: localhost/kubelet-guard
    newTag: 0.3.0

# The mode: report, repair or off.
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: kubelet-guard, namespace: kubelet-guard}
      spec:
        template:
          spec:
            containers:
              - name: kubelet-guard
                env:
                  - {name: KUBELET_GUARD_MODE, value: "report"}
