"""The fit of torch_ddp.py with MultiWorkerMirroredStrategy, which reads TF_CONFIG."""

import tensorflow as tf

import outrider

rank = outrider.context().rank
strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    weight = tf.Variable(0.0, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)


def gradient():
    with tf.GradientTape() as tape:
        loss = (weight - (rank + 1.0)) ** 2
    return tape.gradient(loss, weight)


@tf.function
def step():
    weight.assign_sub(0.4 * strategy.reduce("MEAN", strategy.run(gradient), axis=None))


for _ in range(20):
    step()
print(f"rank {rank} learned {weight.numpy():.3f}")
