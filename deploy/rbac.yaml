# The least that a run's tasks need: kubectl apply -n NAMESPACE -f deploy/rbac.yaml
# Trials need no rights. Kubeflow's default-editor has all of these, and pipeline-runner all but
# trainjobs and events.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stepwell
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stepwell
rules:
  # Start, grow and end the search.
  - apiGroups: [kubeflow.org]
    resources: [experiments]
    verbs: [create, get, list, patch, delete]
  - apiGroups: [kubeflow.org]
    resources: [trials]
    verbs: [create, list]
  # A paused Deployment keeps Katib from proposing points while Stepwell's sampler does. It goes
  # with the Experiment, and some clusters let only those who may delete it change its owner.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [create, patch, delete]
  # Read why the algorithm failed, and free its pod at the end.
  - apiGroups: [kubeflow.org]
    resources: [suggestions]
    verbs: [get, delete]
  # The baseline, a scoring, and the Job that deletes a finished search in time. A patch lets a
  # training on several nodes start, or takes its nodes back.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, patch, delete]
  # The same on several nodes. Runs on one node do without these three.
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [create, get, patch, delete]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs]
    verbs: [create, get, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [create]
  # Why a trial waits, or why it died.
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list]
  # Not Stepwell's: Argo reports each task's result as the task's own account.
  - apiGroups: [argoproj.io]
    resources: [workflowtaskresults]
    verbs: [create, patch]
  # Not Stepwell's: KFP's driver and launcher read their settings and the artifact store's keys.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kfp-launcher]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [mlpipeline-minio-artifact]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stepwell
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: stepwell
subjects:
  - kind: ServiceAccount
    name: stepwell
