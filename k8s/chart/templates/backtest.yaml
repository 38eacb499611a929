{{- define "flowseer.backtest" -}}
{{- $job := .Values.backtest }}
{{- $storage := $job.claim | empty | ternary (dict "emptyDir" dict) (dict "persistentVolumeClaim" (dict "claimName" $job.claim)) }}
{{- $pod := dict "root" $ "component" "backtest" "volumes" (list (set $storage "name" "results")) "mounts" (list (dict "name" "results" "mountPath" "/results")) }}
{{- $args := list "backtest" "--topic" (include "flowseer.flowsTopic" $) "--from" $job.from "--to" $job.to "--out" "/results/backtest" }}
{{- include "flowseer.pod" $pod }}
  restartPolicy: Never
  containers:
    {{- include "flowseer.container" (set $pod "args" (concat $args $job.arguments)) | nindent 4 }}
{{- end }}

{{- if .Values.backtest.enabled }}
{{- $template := include "flowseer.backtest" $ }}
{{- $metadata := include "flowseer.metadata" (list $ "backtest") | fromYaml }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- /* A Job's pod cannot be changed, so another pod is another Job. */}}
  {{- set $metadata "name" (print $metadata.name "-" (sha256sum $template | trunc 8)) | toYaml | nindent 2 }}
spec:
  backoffLimit: 1
  template:
    {{- $template | nindent 4 }}
{{- end }}
