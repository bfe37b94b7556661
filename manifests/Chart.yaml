apiVersion: v2
name: muster
description: Gangs, hierarchical queues and preemption for the stock kube-scheduler
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
