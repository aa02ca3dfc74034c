{{/*
Prometheus rules from files/alert-source.yaml and the values. Where the values give alerts a `cluster` label,
ALERTS has it and the metrics do not, so nothing can be matched on it.
*/}}
{{- define "gpuvet.rules" -}}
{{- $named := hasKey (.Values.prometheusRule.alertLabels | default dict) "cluster" -}}
{{- range .Values.prometheusRule.alerts }}{{ $named = or $named (hasKey (.labels | default dict) "cluster") }}{{ end -}}
{{- $rules := include "gpuvet.rulesByCluster" . -}}
{{- ternary (regexReplaceAll `(on|by) \(cluster(, )?` $rules "${1} (") $rules $named -}}
{{- end -}}

{{/* Their order matters: each reads those above. */}}
{{- define "gpuvet.rulesByCluster" -}}
{{- $values := .Values.prometheusRule -}}
{{- $source := .Files.Get "files/alert-source.yaml" | fromYamlArray -}}
{{- $_ := include "gpuvet.applyAlertValues" (dict "source" $source "wanted" ($values.alerts | default dict)) -}}
{{- range $a := $source }}
{{- $fleet := $a.fleet | default dict }}
{{- if and $a.record (or $a.enabled $fleet.enabled) }}
{{- $_ := set $a "series" (printf "%s:%s:max" (first $a.by) $a.record) }}
{{- $_ := set $a "own" (prepend $a.by "cluster" | join ", ") }}
{{- $_ := set $a "expr" ($a.expr | default $a.series | replace "${record}" $a.series) }}
{{ include "gpuvet.faultRecord" $a }}
{{- end }}
{{- if $fleet.enabled }}
{{- $_ := set $a "shared" (prepend $fleet.by "cluster" | join ", ") }}
{{ include "gpuvet.fleetRecords" $a }}
{{ include "gpuvet.alert" (dict "alert" $fleet "values" $values) }}
{{- $_ := set $a "expr" (printf "%s unless on (%s) %s" $a.expr $a.shared $fleet.expr) }}
{{- end }}
{{- if $a.enabled }}
{{ include "gpuvet.alert" (dict "alert" $a "values" $values) }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Changes `source` in place, and refuses names that it does not have. */}}
{{- define "gpuvet.applyAlertValues" -}}
{{- $known := dict -}}
{{- range .source }}
{{- range compact (list . .fleet) }}{{ $_ := set $known .alert (set . "enabled" true) }}{{ end }}
{{- end }}
{{- range $name, $wanted := .wanted }}
{{- $path := printf "prometheusRule.alerts.%s" $name }}
{{- if not (hasKey $known $name) }}
{{- fail (printf "%s: there is no such alert. The alerts are: %s" $path (keys $known | sortAlpha | join ", ")) }}
{{- end }}
{{- $alert := get $known $name }}
{{- if and $wanted.for (not $alert.for) }}
{{- fail (printf "%s.for: a fleet alert waits as long as the node alert that it stands in for, so set it there" $path) }}
{{- end }}
{{- $thresholds := $alert.thresholds | default dict }}
{{- range $key, $value := $wanted.thresholds }}
{{- if not (hasKey $thresholds $key) }}
{{- fail (printf "%s.thresholds.%s: there is no such threshold. This alert has: %s" $path $key (keys $thresholds | sortAlpha | join ", " | default "none")) }}
{{- end }}
{{- $_ := set $thresholds $key $value }}
{{- end }}
{{- range $key, $value := omit $wanted "thresholds" }}{{ $_ := set $alert $key $value }}{{ end }}
{{- end }}
{{- range $alert := $known }}
{{- range $name, $value := $alert.thresholds }}
{{- range $key, $text := pick $alert "fault" "expr" }}
{{- $_ := set $alert $key (replace (printf "${%s}" $name) (toString $value) $text) }}
{{- end }}
{{- end }}
{{- end }}
{{- end -}}

{{/*
One replica's view: the leader's, unless another's is much fresher. While none answers, the last view stands
for an hour, so a restart neither resolves an alert nor restarts its wait.
*/}}
{{- define "gpuvet.faultRecord" -}}
- record: {{ .series }}
  expr: |-
    max by ({{ .own }}) (
      {{- .fault | nindent 6 }}
      unless on (cluster, instance) (
        gpuvet_operator_leader
        unless on (cluster, instance)
        topk by (cluster) (1, gpuvet_operator_last_sync_timestamp_seconds + 120 * gpuvet_operator_leader)
      )
    )
    or {{ .series }}
    unless on (cluster) gpuvet_build_info and on (cluster) present_over_time(gpuvet_build_info[1h])
{{- end -}}

{{/*
A fault becomes the fleet's at the moment when a node's alert would start to fire and enough nodes share it.
It stays so until the last of them is cured, so that the recovery pages nobody. After an outage of its own,
Prometheus restores the waits of alerts and not our record of them, so both are read.
*/}}
{{- define "gpuvet.fleetRecords" -}}
{{- $since := printf "node:%s:since" .record -}}
{{- $count := printf "fleet:%s:count" .record -}}
{{- $seconds := include "gpuvet.seconds" .for -}}
- record: {{ $since }}
  expr: |-
    {{ $since }} and {{ .series }}
    or floor({{ .series }} * 0 + time())
- record: {{ $count }}
  expr: |-
    count by ({{ .shared }}) ({{ .series }})
    and on ({{ .shared }}) (
      {{ $count }}
      or count by ({{ .shared }}) ({{ .series }}) >= {{ .fleet.thresholds.nodes }}
      and on ({{ .shared }}) (
        (
          time() - {{ $since }} >= {{ $seconds }}
          or time() - ALERTS_FOR_STATE{alertname="{{ .alert }}"} >= {{ $seconds }}
        )
        unless on ({{ .own }}) ALERTS{alertname="{{ .alert }}", alertstate="firing"}
      )
    )
{{- $matchers := list }}{{ $arguments := "" }}
{{- range prepend .fleet.by "cluster" }}
{{- $matchers = append $matchers (print . "=%q") }}{{ $arguments = print $arguments " $labels." . }}
{{- end }}
{{- $first := printf `{{ with printf "bottomk(1, %s{%s})"%s | query }}{{ first . | label "node" }}{{ end }}` $since (join ", " $matchers) $arguments }}
{{- $_ := set .fleet "description" (print "For the nodes, run: kubectl gpuvet status. For the first of them, run: kubectl gpuvet why " $first) }}
{{- $_ := set .fleet "expr" $count }}
{{- end -}}

{{/* Go's durations have no days. */}}
{{- define "gpuvet.seconds" -}}
{{- $days := regexFind "^[0-9]+d" . -}}
{{- $rest := toDate "2006-01-02Z07" "1970-01-01Z" | mustDateModify (print "0s" (trimPrefix $days .)) | unixEpoch -}}
{{- add (mul 86400 (trimSuffix "d" $days | atoi)) (atoi $rest) -}}
{{- end -}}

{{- define "gpuvet.alert" -}}
{{- $a := .alert -}}
- alert: {{ $a.alert }}
  expr: {{ toJson $a.expr }}
  {{- if regexMatch "[1-9]" ($a.for | default "") }}
  for: {{ $a.for }}
  {{- end }}
  labels: {{ merge (dict "severity" $a.severity) ($a.labels | default dict) (.values.alertLabels | default dict) | toJson }}
  annotations:
    summary: {{ toJson $a.summary }}
    description: {{ toJson $a.description }}
    {{- with .values.runbookUrl }}
    runbook_url: {{ printf "%s#%s" . (lower $a.alert) | toJson }}
    {{- else }}
    runbook: docs/guides/runbooks.md#{{ lower $a.alert }}
    {{- end }}
{{- end -}}
