# Try it with `stepwell run .` in this folder. Paths are relative to this file.
name: $name
# store: s3://bucket/stepwell  # or gs://, or a folder; by default $$STEPWELL_STORE, else .stepwell

data:
  # A cluster needs it in a bucket or on a volume, unless it is small enough to commit.
$data

train:
  model: model.py:build
  epochs: 20
  # The baseline, and the value of whatever is not searched. The training loop reads lr,
  # weight_decay and batch_size. The others are model.py's.
  params: {lr: 0.003, batch_size: 64, width: 32, depth: 2, dropout: 0.1}
  # To tune your own script in your own image, which needs nothing of Stepwell, name the metric that
  # it prints in tune.metric, and replace model with:
  # command: python train.py --lr {lr}
  # image: nvcr.io/nvidia/pytorch:24.01-py3
  # resources: {cpu: 2, memory: 4Gi, gpu: 1}

tune:
  trials: 10  # in stages of 1, 2, 4 and the rest
  space:
    lr: {min: 0.0003, max: 0.03, log: true}
    width: [16, 32, 64]
    depth: [1, 2, 3]
    dropout: {min: 0.0, max: 0.3}

# CI builds kubeflow.image, in which Stepwell itself runs, and sets it.
# kubeflow:
#   secret: store-keys  # the Secret that holds the store's keys
#   pull_secrets: [gitlab-registry]  # for a private registry

# For `stepwell run . --on slurm`:
# slurm: {account: my-lab, partition: gpu, time: 4h}
