"""Starting a user's own project: a spec, a model, a Dockerfile and GitLab CI."""

from stepwell.api.scaffold.project import init

__all__ = ["init"]
