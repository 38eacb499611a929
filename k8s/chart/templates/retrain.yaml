{{- if .Values.retrain.enabled }}
{{- $job := .Values.retrain }}
{{- $pod := dict "root" $ "component" "retrain" "volumes" (list (dict "name" "results" "emptyDir" dict)) "mounts" (list (dict "name" "results" "mountPath" "/results")) }}
{{- /* The published series are kept for weeks, and raw flows only for days. */}}
{{- $backtest := list "backtest" "--published" "--from" $job.from "--to" "now" "--out" "/results/series" }}
{{- $train := concat (list "train" "/results/series" "--deployed" "--out" "/results/models") $job.arguments }}
{{- $deploy := list "deploy" "/results/models" "--if-better" }}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "flowseer.metadata" (list $ "retrain") | nindent 2 }}
spec:
  schedule: {{ quote $job.schedule }}
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      activeDeadlineSeconds: {{ int $job.deadlineSeconds }}
      template:
        {{- include "flowseer.pod" $pod | nindent 8 }}
          restartPolicy: Never
          {{- /* They run in order, and one that fails stops the rest. */}}
          initContainers:
            {{- range list $backtest $train }}
            {{- include "flowseer.container" (merge (dict "name" (first .) "args" .) $pod) | nindent 12 }}
            {{- end }}
          containers:
            {{- include "flowseer.container" (merge (dict "name" "deploy" "args" $deploy) $pod) | nindent 12 }}
{{- end }}
