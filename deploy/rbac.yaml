# Dagster's servers and its runs.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: guanaco
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: guanaco
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, delete]
  - apiGroups: [batch]
    resources: [jobs/status] # For Dagster's run monitoring.
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [create, get, list, delete]
  - apiGroups: [serving.kserve.io]
    resources: [inferenceservices]
    verbs: [create, get, list, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [create, get, list, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, delete] # Only `guanaco doctor` creates one, in a dry run.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events] # Only these say why a Job has no Pod, and how a pull goes.
    verbs: [list]
  - apiGroups: [""]
    resources: [secrets] # Each goes with its owner, so none is read or deleted.
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: guanaco
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: guanaco}
subjects:
  - {kind: ServiceAccount, name: guanaco}
---
# Optional: a node's labels name its GPUs, and its status says whether it is lost. Without this, GPUs are counted under
# their resource's name, and any Pod that outstays its deletion is taken to be on a lost node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: guanaco-node-reader
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: guanaco-node-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: guanaco-node-reader}
subjects:
  - {kind: ServiceAccount, name: guanaco}
  - {kind: ServiceAccount, name: guanaco-reaper}
---
# The API only asks whether an endpoint still runs.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: guanaco-api
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: guanaco-api
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: guanaco-api
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: guanaco-api}
subjects:
  - {kind: ServiceAccount, name: guanaco-api}
---
# The reaper's CronJob makes nothing.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: guanaco-reaper
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: guanaco-reaper
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, delete]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, delete]
  - apiGroups: [serving.kserve.io]
    resources: [inferenceservices]
    verbs: [list, delete]
  - apiGroups: [""]
    resources: [services, pods]
    verbs: [list, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: guanaco-reaper
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: guanaco-reaper}
subjects:
  - {kind: ServiceAccount, name: guanaco-reaper}
---
# Quantize Jobs and predictors have no rights. Put a cloud role for S3, or pull secrets, here.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: guanaco-worker
automountServiceAccountToken: false
