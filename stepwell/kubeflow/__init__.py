"""The Kubeflow engine's side outside the cluster: uploading, submitting and scheduling."""
