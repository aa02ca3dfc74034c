{{- /*
Helm 4 and Flux wait until each object of a release with a Ready condition has it True (kstatus), and nothing on
the object can exempt it. One broken node would fail the release. So under Helm 4 the GpuValidation is not among
the release's objects: hooks create, change and delete it. `helm template` waits for nothing and renders it as usual.
*/}}
{{- define "gpuvet.hooksOwnValidation" -}}
{{- if and (dig "upgradeHook" "enabled" true .Values.AsMap) (semverCompare ">=4.0.0-0" .Capabilities.HelmVersion.Version) -}}
{{- if lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "gpuvalidations.gpuvet.dev" }}true{{ end -}}
{{- end -}}
{{- end -}}

{{- define "gpuvet.validationExists" -}}
{{- if lookup "gpuvet.dev/v1alpha1" "GpuValidation" "" "default" }}true{{ end -}}
{{- end -}}

{{- define "gpuvet.validation" -}}
apiVersion: gpuvet.dev/v1alpha1
kind: GpuValidation
metadata:
  name: default
  labels: {{- include "gpuvet.labels" . | nindent 4 }}
spec: {{ .Values.defaultValidation.spec | default dict | toJson }}
{{- end -}}

{{- /* `keep` stops Helm from deleting it as it leaves the release's objects. The other two let it return there. */}}
{{- define "gpuvet.hookedValidation" -}}
{{- $annotations := dict "helm.sh/resource-policy" "keep" "meta.helm.sh/release-name" .Release.Name "meta.helm.sh/release-namespace" .Release.Namespace -}}
{{- $validation := include "gpuvet.validation" . | fromYaml -}}
{{- $_ := set $validation.metadata "annotations" $annotations -}}
{{- toJson $validation -}}
{{- end -}}

{{- $crd := .Files.Get "crds/gpuvalidations.yaml" | fromYaml }}
{{- $schema := (first $crd.spec.versions).schema.openAPIV3Schema.properties.spec }}
{{- include "gpuvet.checkFieldNames" (dict "schema" $schema "value" .Values.defaultValidation.spec "path" "defaultValidation.spec") }}
{{- if .Values.defaultValidation.enabled }}
{{- if not (include "gpuvet.hooksOwnValidation" .) }}
{{ include "gpuvet.validation" . }}
{{- else if and .Release.IsInstall (not (include "gpuvet.validationExists" .)) }}
{{- /* Helm can create it by itself, so a first install waits for no Job. upgrade.yaml does the rest. */}}
{{- $validation := include "gpuvet.hookedValidation" . | fromJson }}
{{- $_ := set $validation.metadata.annotations "helm.sh/hook" "pre-install" }}
{{ toYaml $validation }}
{{- end }}
{{- end }}
