# For the Spark operator. It needs no batchScheduler: muster sizes the gang from the driver's conf.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata: {name: pi, namespace: spark}
spec:
  type: Python
  mode: cluster
  sparkVersion: 4.0.0
  image: spark:4.0.0-python3
  mainApplicationFile: local:///opt/spark/examples/src/main/python/pi.py
  driver:
    cores: 1
    memory: 512m
    serviceAccount: spark
    labels:
      muster.sh/queue: etl
  executor:
    instances: 2
    cores: 1
    memory: 512m
