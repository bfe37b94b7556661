#!/bin/sh
# Submits a PySpark job as a gang of a driver and two executors. Apply rbac.yaml first.
# Further arguments go to spark-submit. In the sandbox the defaults work. On a real cluster, set IMAGE to a Spark image
# and SCRIPT to a path inside it, such as /opt/spark/examples/src/main/python/pi.py.
set -eu
here=$(cd "$(dirname "$0")" && pwd)

exec spark-submit \
  --master "k8s://$(kubectl config view --minify -o 'jsonpath={.clusters[0].cluster.server}')" \
  --deploy-mode cluster \
  --name pi \
  --conf spark.kubernetes.namespace=spark \
  --conf spark.kubernetes.authenticate.driver.serviceAccountName=spark \
  --conf "spark.kubernetes.container.image=${IMAGE:-spark:python3}" \
  --conf "spark.kubernetes.driver.podTemplateFile=$here/driver.yaml" \
  --conf "spark.kubernetes.executor.podTemplateFile=$here/executor.yaml" \
  --conf spark.executor.instances=2 \
  --conf spark.driver.memory=512m \
  --conf spark.executor.memory=512m \
  --conf spark.ui.enabled=false \
  "$@" \
  "local://${SCRIPT:-$here/pi.py}"
