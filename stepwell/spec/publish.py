"""The `register.publish` section."""

from stepwell.spec.section import Section
from stepwell.spec.values import Host


class Publish(Section):
    kubeflow: Host | None = None
    mlflow: Host | None = None
