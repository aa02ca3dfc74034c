# gpuvet as an Argo CD Application; see docs/guides/gitops.md. Fill in the two values in capitals.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: gpuvet
  namespace: argocd
  # Without it, deleting the Application leaves the operator running.
  finalizers: [resources-finalizer.argocd.argoproj.io]
  annotations:
    # Lets the API server fill in defaults before the comparison.
    argocd.argoproj.io/compare-options: ServerSideDiff=true
spec:
  project: default
  source:
    repoURL: URL_OF_YOUR_CLONE
    targetRevision: HEAD
    path: deploy/helm/gpuvet
    helm:
      valuesObject:
        image: {repository: REGISTRY/gpuvet}
  destination:
    server: https://kubernetes.default.svc
    namespace: gpuvet
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true, ServerSideApply=true]
    managedNamespaceMetadata:
      labels: {pod-security.kubernetes.io/enforce: restricted}
