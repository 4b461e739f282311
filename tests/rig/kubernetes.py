import base64
import json
import os
import subprocess
from contextlib import ExitStack, contextmanager

import requests
import urllib3
import yaml

from rig.servers import answers, running, until
from support import ROOT, free_port, need

KATIB = "/apis/kubeflow.org/v1beta1"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
LABEL = "katib.kubeflow.org/metrics-collector-injection"
_TRAINER = ROOT.parent / "shared/upstream/trainer"
_ONE_CORE = {"GOMAXPROCS": "1"}  # or their idle threads spin, beside other tests
_GROUPS = {
    "inferenceservices": "/apis/serving.kserve.io/v1beta1",
    **dict.fromkeys(("experiments", "trials", "suggestions"), KATIB),
    **dict.fromkeys(("roles", "rolebindings"), "/apis/rbac.authorization.k8s.io/v1"),
    "localqueues": "/apis/kueue.x-k8s.io/v1beta1",
    "jobs": "/apis/batch/v1",
    "deployments": "/apis/apps/v1",
    "trainjobs": "/apis/trainer.kubeflow.org/v1alpha1",
    "pytorchjobs": "/apis/kubeflow.org/v1",
}


class Kubernetes:
    """The administrator's view. It shares no code with the product's client."""

    def __init__(self, url, etcd, folder):
        self.url, self.folder, self.authority = url, folder, folder / "apiserver.crt"
        self._session = requests.Session()
        self._session.trust_env = False
        self._etcd = urllib3.connection_from_url(etcd)

    def call(self, method, path, body=None, **query):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": "Bearer admin", "Content-Type": kind}
        options = {"headers": headers, "verify": str(self.authority), "timeout": 60}
        return self._session.request(method, self.url + path, json=body, params=query, **options)

    def must(self, *arguments, **query):
        response = self.call(*arguments, **query)
        assert response.ok, response.text
        return response.json()

    def revision(self):
        """It changes with every write. etcd tells it in a fraction of the API server's time."""
        answer = self._etcd.request("POST", "/v3/maintenance/status", body="{}")
        return json.loads(answer.data)["header"]["revision"]

    def install(self, crd):
        """Or change it to this."""
        path, plural = f"{CRDS}/{crd['metadata']['name']}", crd["spec"]["names"]["plural"]
        if not self.call("POST", CRDS, crd).ok:
            self.must("PATCH", path, {"spec": crd["spec"]})
        served = crd["spec"]["versions"][0]["served"]
        until(lambda: (f'"{plural}"' in self.call("GET", _GROUPS[plural]).text) == served)

    def add_node(self, name, allocatable, labels=None, taints=()):
        """It stays, and nothing runs on it."""
        node = {
            "metadata": {"name": name, "labels": labels},
            "status": {"allocatable": allocatable},
        }
        self.call("POST", "/api/v1/nodes", node)
        # In the place of the taint that a new node has until it is ready.
        self.must("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": list(taints)}})

    def kubeconfig(self, name, token, namespace="default"):
        cluster = {"server": self.url, "certificate-authority": str(self.authority)}
        context = {"cluster": "rig", "user": "rig", "namespace": namespace}
        path = self.folder / f"{namespace}-{name}.kubeconfig"
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "rig", "cluster": cluster}],
            "users": [{"name": "rig", "user": {"token": token}}],
            "contexts": [{"name": "rig", "context": context}],
            "current-context": "rig",
        }
        path.write_text(json.dumps(document))
        return str(path)


class Namespace:
    """As Kubeflow makes a profile's, with deploy/rbac.yaml applied."""

    def __init__(self, kubernetes):
        self.api, self.name = kubernetes, f"lab-{os.urandom(3).hex()}"
        labels = {LABEL: "enabled", "pod-security.kubernetes.io/enforce": "baseline"}
        kubernetes.must(
            "POST", "/api/v1/namespaces", {"metadata": {"name": self.name, "labels": labels}}
        )
        self.create("serviceaccounts", {"metadata": {"name": "default"}})
        self.apply(ROOT / "deploy/rbac.yaml")
        token = self.create("serviceaccounts/stepwell/token", {"spec": {}})["status"]["token"]
        self.as_task = kubernetes.kubeconfig("stepwell", token, self.name)
        self.as_admin = kubernetes.kubeconfig("admin", "admin", self.name)

    def path(self, what):
        return f"{_GROUPS.get(what.split('/')[0], '/api/v1')}/namespaces/{self.name}/{what}"

    def apply(self, file):
        for document in yaml.safe_load_all(file.read_text()):
            self.create(f"{document['kind'].lower()}s", document)

    def create(self, what, body):
        return self.api.must("POST", self.path(what), body, fieldValidation="Strict")

    def all(self, what):
        return self.api.must("GET", self.path(what))["items"]

    def patch(self, what, changes):
        return self.api.call("PATCH", self.path(what), changes)

    def delete(self, what, **options):
        return self.api.call("DELETE", self.path(what), propagationPolicy="Background", **options)

    def enforce(self, level):
        labels = {"pod-security.kubernetes.io/enforce": level}
        self.api.must("PATCH", f"/api/v1/namespaces/{self.name}", {"metadata": {"labels": labels}})

    def require_label(self, key):
        """Of all that a run creates, as an administrator's policy does."""
        kinds = ["pods", "jobs", "deployments", "experiments", "trials"]
        rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"]}
        here = {"matchLabels": {"kubernetes.io/metadata.name": self.name}}
        matched = {"resourceRules": [rule | {"resources": kinds}], "namespaceSelector": here}
        rule = f"has(object.metadata.labels) && '{key}' in object.metadata.labels"
        message = f"it cannot be admitted, since it lacks the label {key}"
        validation = {"expression": rule, "message": message, "reason": "Forbidden"}
        specs = {
            "policies": {"matchConstraints": matched, "validations": [validation]},
            "policybindings": {"policyName": self.name, "validationActions": ["Deny"]},
        }
        for kind, spec in specs.items():
            path = f"/apis/admissionregistration.k8s.io/v1/validatingadmission{kind}"
            self.api.must("POST", path, {"metadata": {"name": self.name}, "spec": spec})
        probe = {"apiVersion": KATIB[6:], "kind": "Trial", "metadata": {"name": "probe"}}
        until(lambda: not self.api.call("POST", self.path("trials"), probe, dryRun="All").ok)

    def add_quota(self, hard):
        self.create("resourcequotas", {"metadata": {"name": "lab"}, "spec": {"hard": hard}})
        until(lambda: self.all("resourcequotas")[0]["status"].get("used"), what="a counted quota")

    def add_secret(self, name, values):
        data = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
        self.create("secrets", {"metadata": {"name": name}, "data": data})

    def revoke(self, verb, resource):
        [role] = self.all("roles")
        for rule in role["rules"]:
            if resource in rule["resources"]:
                rule["verbs"].remove(verb)
        assert self.patch("roles/stepwell", {"rules": [r for r in role["rules"] if r["verbs"]]}).ok


@contextmanager
def kubernetes(folder):
    etcd, peer, url = (f"://127.0.0.1:{free_port()}" for _ in range(3))
    api = Kubernetes(f"https{url}", f"http{etcd}", folder)
    subprocess.run(
        [need("openssl"), "genrsa", "-out", folder / "sa.key", "2048"],
        check=True,
        capture_output=True,
    )
    (folder / "tokens.csv").write_text("admin,admin,1,system:masters\n")
    store = [
        *(need("etcd"), "--data-dir=etcd", "--unsafe-no-fsync", f"--listen-peer-urls=http{peer}"),
        *(f"--listen-client-urls=http{etcd}", f"--advertise-client-urls=http{etcd}"),
    ]
    server = [
        *(need("kube-apiserver"), f"--etcd-servers=http{etcd}", f"--cert-dir={folder}"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
        *(f"--secure-port={url.rpartition(':')[2]}", "--endpoint-reconciler-type=none"),
        *("--token-auth-file=tokens.csv", "--authorization-mode=RBAC"),
        *("--service-cluster-ip-range=10.0.0.0/24", "--service-account-issuer=rig"),
        *("--service-account-key-file=sa.key", "--service-account-signing-key-file=sa.key"),
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        "--enable-priority-and-fairness=false",
        "--watch-cache=false",  # it costs more than it saves for so few clients
    ]
    controllers = [
        *(need("kube-controller-manager"), f"--kubeconfig={api.kubeconfig('admin', 'admin')}"),
        *(
            "--controllers=job,garbagecollector,ttl-after-finished,resourcequota",
            "--leader-elect=false",
            "--secure-port=0",
        ),
    ]

    def ready():
        signed = {"headers": {"Authorization": "Bearer admin"}, "verify": str(api.authority)}
        return answers(f"{api.url}/readyz", **signed)

    with ExitStack() as servers:
        servers.enter_context(
            running(store, folder, lambda: answers(f"http{etcd}/health"), _ONE_CORE)
        )
        servers.enter_context(running(server, folder, ready, _ONE_CORE))
        for kind in ("experiment", "trial", "suggestion"):
            api.install(katib_crd(kind))
        # Before the garbage collector starts, which looks for new kinds only twice a minute.
        for name in ("trainjobs-v2.1.0", "pytorchjobs-v1.9.2") if _TRAINER.exists() else ():
            api.install(trainer_crd(name))
        servers.enter_context(running(controllers, folder, env=_ONE_CORE))
        yield api


def trainer_crd(name, served=True):
    crd = yaml.load((_TRAINER / f"{name}.crd.yaml").read_text(), yaml.CSafeLoader)
    crd["spec"]["versions"][0]["served"] = served
    return crd


def katib_crd(kind):
    """Katib's own where it is at hand. It has no schema either."""
    theirs = ROOT.parent / f"shared/upstream/katib/crd/{kind}.yaml"
    if theirs.exists():
        return yaml.safe_load(theirs.read_text())
    return open_crd("kubeflow.org", kind.title())


def open_crd(group, kind):
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1beta1", "served": True, "storage": True, "schema": anything}
    return {
        "metadata": {"name": f"{kind.lower()}s.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [version | {"subresources": {"status": {}}}],
        },
    }
