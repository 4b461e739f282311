# The store's keys, for kubeflow.secret. A second one like it, for data.secret, holds the source's.
# Fill in a copy that git does not see, then: kubectl apply -n NAMESPACE -f COPY
apiVersion: v1
kind: Secret
metadata:
  name: stepwell-store
stringData:
  AWS_ACCESS_KEY_ID: CHANGE-ME
  AWS_SECRET_ACCESS_KEY: CHANGE-ME
  # The service as pods see it. Leave it out for AWS itself.
  AWS_ENDPOINT_URL: https://s3.example
  # AWS_REGION: eu-west-1
  # For gs://, give a service account's key instead:
  # key.json: |
  #   {"type": "service_account", ...}
