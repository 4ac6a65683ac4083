"""Trains a TensorFlow model on a Spark DataFrame, then scores the DataFrame with it.

spark-submit --master 'local[2]' spark_tensorflow.py /shared/model
"""

import sys

from pyspark.sql import SparkSession

import outrider
import outrider.spark


def train(feed, folder):
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        weight = tf.Variable(0.0)

    def gradient(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((weight * x - y) ** 2)
        return tape.gradient(loss, weight)

    @tf.function(input_signature=[tf.TensorSpec([None])] * 2)
    def step(x, y):
        weight.assign_sub(strategy.reduce("MEAN", strategy.run(gradient, (x, y)), axis=None))

    for epoch in range(3):
        for batch in feed.arrays(64, seed=epoch):
            step(batch["x"], batch["y"])
    if outrider.context().role == "chief":
        tf.io.write_file(f"{folder}/weight", str(weight.numpy()))
    return float(weight.numpy())


def load():
    with open(f"{folder}/weight") as file:
        weight = float(file.read())
    return lambda batch: weight * batch["x"]


folder = sys.argv[1]
spark = SparkSession.builder.getOrCreate()
data = spark.range(1000).selectExpr("float(id / 1000) as x", "float(3 * id / 1000) as y")
weights = outrider.spark.run(spark, train, folder, data=data, chief=True, model_dir=folder)
print("each worker learned", weights)
outrider.spark.predict(data, load, "guess float").show(3)
