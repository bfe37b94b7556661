#!/bin/sh
# Starts a Flink session as a gang of a JobManager and two TaskManagers. Apply rbac.yaml first, and set FLINK_HOME.
# Further arguments go to kubernetes-session.sh.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
name=${NAME:-stream}

# The TaskManagers need no template: they join the gang by their labels.
exec "$FLINK_HOME/bin/kubernetes-session.sh" \
  -Dkubernetes.cluster-id="$name" \
  -Dkubernetes.namespace=flink \
  -Dkubernetes.service-account=flink \
  -Dkubernetes.pod-template-file.jobmanager="$here/jobmanager.yaml" \
  -Dkubernetes.jobmanager.labels="muster.sh/gang:$name" \
  -Dkubernetes.taskmanager.labels="muster.sh/gang:$name,muster.sh/task-group:taskmanager" \
  -Djobmanager.memory.process.size=1g \
  -Dtaskmanager.memory.process.size=2g \
  -Dtaskmanager.numberOfTaskSlots=1 \
  -Dslotmanager.number-of-slots.min=2 \
  "$@"
