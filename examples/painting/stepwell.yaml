name: painting
train:
  command: python paint.py --lr {lr} --layers {layers} --epochs {epochs} --logdir "$LOG_DIR/logs/tb/test"
  epochs: 60
  outputs: [painter.pt, painting.png]
tune:
  metric: val_loss
  algorithm: grid
  space:
    lr: [0.001, 0.01, 0.1]
    layers: [5, 6, 7]
