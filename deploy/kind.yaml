# A cluster for the tests marked `cluster`; docs/develop/testing.md has the steps. Its nodes have no GPU.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: gpuvet
nodes:
  - role: control-plane
  - role: worker
