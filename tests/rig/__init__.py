"""What the tests run against. Everything listens on loopback.

programs    finds the installed servers and tools, or skips the test
warm        starts Python processes as forks of one that has imported everything
venvs       a Python environment without Stepwell, in which to install it
images      real: buildah and a registry; `gitlab` runs the CI jobs that use them
servers     real: MinIO, SeaweedFS, Google's storage emulator
kubernetes  real: etcd, kube-apiserver, and the controllers for Jobs and garbage
slurm       real: a controller, two nodes, and accounts in MariaDB
proxy       in front of a store: faults, and what an older or a fuller service would do
katib       stand-in for Katib's controller; `webhooks`, `suggestions` and `katib_db` go with it
node        stand-in for a scheduler and a node: runs a pod's command as a plain process
trainer     stand-ins for the controllers of TrainJobs and PyTorchJobs
tasks       stand-in for Argo: runs a compiled pipeline's tasks in the test's own process
pipelines   stand-in for KFP's API server, held to KFP's own description of it
"""
