# Watches every Linux node, with nothing installed on it: kubectl apply -f daemonset.yaml
#
# It starts in report mode, which changes nothing. When the Events show what you expect, turn repairs on:
#   kubectl -n kubelet-guard set env daemonset/kubelet-guard KUBELET_GUARD_MODE=repair
#
# kustomization.yaml adds what the node conditions KubeletRestartUnsafe and NodeRebootUnsafe need.
apiVersion: v1
kind: Namespace
metadata:
  name: kubelet-guard
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubelet-guard
  namespace: kubelet-guard
---
# An Event is in the namespace of its pod, so the role is the cluster's.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubelet-guard
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubelet-guard
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kubelet-guard
subjects:
  - kind: ServiceAccount
    name: kubelet-guard
    namespace: kubelet-guard
---
# Above ordinary pods in the queue and at an eviction. The built-in classes need a quota on GKE.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: kubelet-guard
value: 1000000000
preemptionPolicy: Never
description: For the guard's DaemonSet. It preempts no pod.
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kubelet-guard
  namespace: kubelet-guard
  labels:
    app.kubernetes.io/name: kubelet-guard
spec:
  # A dead or full node counts as unavailable, so the default of 1 would stop a rollout, even one of
  # mode off. No workload waits for these pods.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 50%
  selector:
    matchLabels:
      app.kubernetes.io/name: kubelet-guard
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kubelet-guard
    spec:
      serviceAccountName: kubelet-guard
      priorityClassName: kubelet-guard
      # The guard reaches the node through process 1. It has no hostPath volume, which would take
      # part in the propagation that it repairs.
      hostPID: true
      # So it starts on a node whose network plugin is the pod that crashes.
      hostNetwork: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: kubelet-guard
          # The name that `make image` gives it. Put the one in your registry here.
          image: localhost/kubelet-guard:0.3.0
          args: [watch, --host, --events=$(NODE_NAME)]
          env:
            - name: KUBELET_GUARD_MODE
              value: report
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # To serve metrics on the node's addresses:
            # - name: KUBELET_GUARD_LISTEN
            #   value: ":9847"
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          # The limits leave room to read a deep stack in every namespace.
          resources:
            requests:
              cpu: 20m
              memory: 32Mi
            limits:
              cpu: "1"
              memory: 512Mi
