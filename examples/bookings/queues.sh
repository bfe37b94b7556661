#!/bin/sh
# Prints a queue file with two bookings, whose times count from now. Pipe it to `kubectl apply -f -`.
set -eu

# GNU date takes seconds since 1970 after -d, and BSD date after -r.
in_seconds() {
  at=$(($(date +%s) + $1))
  date -u -d "@$at" +%Y-%m-%dT%H:%M:%SZ 2>/dev/null || date -u -r "$at" +%Y-%m-%dT%H:%M:%SZ
}

cat <<YAML
apiVersion: v1
kind: ConfigMap
metadata: {name: muster-queues, namespace: muster-system}
data:
  queues.yaml: |
    partitions:
      - name: default
        queues:
          - name: root
            submitacl: "*"
            queues:
              - name: default
              - name: llm
        bookings:
          - name: firmware
            start: "$(in_seconds "${FIRMWARE_IN:-60}")"
            duration: 1h
            every: 28d
            nodeSelector: {topology.kubernetes.io/zone: a}
          - name: launch
            start: "$(in_seconds "${LAUNCH_IN:-90}")"
            duration: 3h
            queue: root.llm
            nodes: 2
            nodeSelector: {topology.kubernetes.io/zone: b}
YAML
