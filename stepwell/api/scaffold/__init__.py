"""Starting a user's own project: a spec, a model, a Dockerfile and GitLab CI."""
