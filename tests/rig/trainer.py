"""Stand-ins for the controllers of Trainer 2 and of the Training Operator 1.9, in one namespace."""

from rig.webhooks import holds

_INDEX = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
_MASTER = {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": "29500"}


def pod_template(spec):
    """What a TrainJob of either release adds to its runtime's pod."""
    if "podTemplateOverrides" in spec:
        [override] = spec["podTemplateOverrides"]
        assert override["targetJobs"] == [{"name": "node"}]
        return {key: override[key] for key in ("metadata", "spec")}
    [patch] = spec["runtimePatches"]
    assert "/" in patch["manager"]
    [job] = patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
    assert job["name"] == "node"
    return job["template"]["spec"]["template"]


class TrainJobs:
    """With the runtime torch-distributed. The Job that a JobSet would make is made directly."""

    def __init__(self, namespace):
        self.namespace = namespace

    def reconcile(self):
        jobs = {job["metadata"]["name"]: job for job in self.namespace.all("jobs")}
        for thing in self.namespace.all("trainjobs"):
            name = thing["metadata"]["name"]
            assert len(f"{name}-node-0-0-abcde") <= 63, "JobSet would refuse this name"
            if (job := jobs.get(f"{name}-node-0")) is None:
                self.namespace.create("jobs", _indexed_job(thing))
            elif job["spec"]["suspend"] != thing["spec"]["suspend"]:
                suspension = {"spec": {"suspend": thing["spec"]["suspend"]}}
                self.namespace.patch(f"jobs/{name}-node-0", suspension)
            elif ending := holds(job, "Complete") or holds(job, "Failed"):
                _end(self.namespace, thing, ending["type"])


class PyTorchJobs:
    def __init__(self, namespace):
        self.namespace = namespace

    def reconcile(self):
        found = {pod["metadata"]["name"]: pod for pod in self.namespace.all("pods")}
        for thing in self.namespace.all("pytorchjobs"):
            if holds(thing, "Succeeded") or holds(thing, "Failed"):
                continue
            wanted = list(_replicas(thing))
            if thing["spec"]["runPolicy"].get("suspend"):
                for name in found.keys() & {pod["metadata"]["name"] for pod in wanted}:
                    self.namespace.delete(f"pods/{name}")
                continue
            pods = [found.get(p["metadata"]["name"]) or self._create(p) for p in wanted]
            statuses = (pod["status"].get("containerStatuses", []) for pod in pods)
            restarts = sum(each["restartCount"] for status in statuses for each in status)
            if pods[0]["status"]["phase"] == "Succeeded":
                _end(self.namespace, thing, "Succeeded")
            elif restarts >= thing["spec"]["runPolicy"]["backoffLimit"]:
                _end(self.namespace, thing, "Failed")
                for pod in pods:
                    self.namespace.delete(f"pods/{pod['metadata']['name']}")

    def _create(self, pod):
        return self.namespace.create("pods", pod)


def _indexed_job(thing):
    name, trainer = thing["metadata"]["name"], thing["spec"]["trainer"]
    template, nodes = pod_template(thing["spec"]), trainer["numNodes"]
    [container] = template["spec"]["containers"]
    assert (container["name"], container.get("env")) == ("node", None), "the webhook would refuse"
    variables = _MASTER | {"PET_NNODES": nodes, "PET_NPROC_PER_NODE": trainer["numProcPerNode"]}
    rank = {"name": "PET_NODE_RANK", "valueFrom": {"fieldRef": {"fieldPath": _INDEX}}}
    assert not {*variables, rank["name"]} & {each["name"] for each in trainer["env"]}, (
        "it is reserved"
    )
    container |= {key: trainer[key] for key in ("image", "command")}
    container["env"] = [*trainer["env"], *_variables(variables), rank]
    container["resources"] = trainer["resourcesPerNode"]
    template["spec"]["restartPolicy"] = "OnFailure"
    template["metadata"]["labels"] |= {
        "jobset.sigs.k8s.io/jobset-name": name,
        "jobset.sigs.k8s.io/replicatedjob-name": "node",
    }
    counts = {"completionMode": "Indexed", "completions": nodes, "parallelism": nodes}
    counts["suspend"] = thing["spec"]["suspend"]
    return {"metadata": _below(thing, "node-0"), "spec": counts | {"template": template}}


def _replicas(thing):
    specs = thing["spec"]["pytorchReplicaSpecs"]
    roles = [(role, n) for role in ("Master", "Worker") for n in range(specs[role]["replicas"])]
    for rank, (role, index) in enumerate(roles):
        template = specs[role]["template"]
        [container] = template["spec"]["containers"]
        assert container["name"] == "pytorch"
        variables = _MASTER | {"PET_NNODES": len(roles), "PET_NODE_RANK": rank, "RANK": rank}
        variables["PET_NPROC_PER_NODE"] = thing["spec"]["nprocPerNode"]
        labels = {"training.kubeflow.org/job-name": thing["metadata"]["name"]}
        labels |= {} if rank else {"training.kubeflow.org/job-role": "master"}
        metadata = template["metadata"] | _below(thing, f"{role.lower()}-{index}")
        own = {
            "restartPolicy": specs[role]["restartPolicy"],
            "containers": [container | {"env": [*container["env"], *_variables(variables)]}],
        }
        yield {
            "metadata": metadata | {"labels": metadata["labels"] | labels},
            "spec": template["spec"] | own,
        }


def _variables(values):
    return [{"name": name, "value": str(value)} for name, value in values.items()]


def _below(thing, ending):
    above = thing["metadata"]
    owner = {key: (thing | above)[key] for key in ("apiVersion", "kind", "name", "uid")}
    return {"name": f"{above['name']}-{ending}", "ownerReferences": [owner]}


def _end(namespace, thing, kind):
    if not holds(thing, kind):
        when = thing["metadata"]["creationTimestamp"]
        said = {"reason": kind, "message": "", "lastTransitionTime": when}
        status = {"conditions": [{"type": kind, "status": "True", **said}]}
        what = f"{thing['kind'].lower()}s/{thing['metadata']['name']}/status"
        namespace.patch(what, {"status": status})
