apiVersion: v2
name: stint
description: A self-hosted sandbox server for AI agents, with one host on each node
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
