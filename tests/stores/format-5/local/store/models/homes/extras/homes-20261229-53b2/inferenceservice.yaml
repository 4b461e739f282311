# README.md, beside this file, says what input it takes.
# No pod sees this folder. Copy it to a bucket, and name that as storageUri.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: homes
  annotations:
    stepwell/version: homes@1
spec:
  predictor:
    model:
      modelFormat:
        name: onnx
      protocolVersion: v2
      storageUri: file:///srv/lab/store/models/homes/extras/homes-20261229-53b2/onnx
