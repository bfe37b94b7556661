import random

from pyspark.sql import SparkSession

THROWS = 200_000

spark = SparkSession.builder.getOrCreate()
throws = spark.sparkContext.parallelize(range(THROWS), 4)
hits = throws.filter(lambda _: random.random() ** 2 + random.random() ** 2 < 1).count()
print(f"Pi is roughly {4 * hits / THROWS}")
spark.stop()
