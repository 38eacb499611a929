{{/* Short enough for a CronJob's 52 characters, with the longest suffix. */}}
{{- define "flowseer.name" -}}
{{ contains "flowseer" .Release.Name | ternary .Release.Name (print .Release.Name "-flowseer") | trunc 44 | trimSuffix "-" }}
{{- end }}

{{- define "flowseer.selector" -}}
app.kubernetes.io/name: flowseer
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{/* This and the next take (list $ COMPONENT). */}}
{{- define "flowseer.componentSelector" -}}
{{ include "flowseer.selector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "flowseer.metadata" -}}
{{- $ := first . -}}
name: {{ include "flowseer.name" $ }}-{{ last . }}
namespace: {{ quote $.Release.Namespace }}
labels:
  {{- include "flowseer.componentSelector" . | nindent 2 }}
  app.kubernetes.io/version: {{ quote $.Chart.AppVersion }}
  app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- end }}

{{/* The components that are Deployments, with spaces between. */}}
{{- define "flowseer.deployments" -}}
{{ .Values.perRole | ternary "aggregate devices rates loads" "worker" }}
{{- if .Values.collect.enabled }} collect{{ end }}
{{- if .Values.serve.enabled }} serve{{ end }}
{{- end }}

{{- define "flowseer.flowsTopic" -}}
{{ .Values.settings.kafka.flows_topic | default (print .Values.settings.kafka.prefix ".flows.v1") }}
{{- end }}

{{/* settings.collect.allowed as a JSON list of CIDRs: flowseer takes bare addresses too, and Kubernetes does not. */}}
{{- define "flowseer.exporters" -}}
{{- $networks := list }}
{{- range dig "collect" "allowed" list .Values.settings }}
  {{- $networks = append $networks (contains "/" . | ternary . (print . (contains ":" . | ternary "/128" "/32"))) }}
{{- else }}
  {{- fail "collect takes UDP, which anyone can send: list your exporters in settings.collect.allowed" }}
{{- end }}
{{- toJson $networks }}
{{- end }}
