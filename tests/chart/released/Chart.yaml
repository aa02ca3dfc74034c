apiVersion: v2
name: gpuvet
description: Tells whether CUDA will work on each GPU node, and if not, why and what fixes it
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [gpu, nvidia, cuda, validation]
annotations:
  artifacthub.io/license: Apache-2.0
