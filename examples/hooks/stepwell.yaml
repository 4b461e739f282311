name: concrete-hooks
data:
  source: ../concrete/concrete.csv
  target: compressive_strength
train:
  model: model.py:build
  epochs: 30
  params: {lr: 0.01, width: 64, delta: 1.0, batch_size: 32}
tune:
  trials: 8
  space:
    lr: {min: 0.002, max: 0.05, log: true}
    delta: {min: 0.1, max: 2.0, log: true}
    width: [32, 64, 128]
