# The least rights with which a user can survey and upgrade a cluster. Bind both roles to that user.
# Whoever may create a Job in a namespace that admits privileged pods is root on every node.
apiVersion: v1
kind: Namespace
metadata:
  name: kubelet-switch
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubelet-switch}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kubelet-switch], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kubelet-switch], verbs: [get, list, watch, patch, delete]}
  # These two are optional. They show why a Job has no pod, and which removed APIs are in use.
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kubelet-switch, namespace: kubelet-switch}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, list, delete, deletecollection]}
  - {apiGroups: [""], resources: [pods], verbs: [deletecollection]}
