{{- if .Values.monitoring.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- merge (include "flowseer.metadata" (list $ "dashboard") | fromYaml) (dict "labels" (dict "grafana_dashboard" "1")) | toYaml | nindent 2 }}
data:
  flowseer.json: |
    {{- .Files.Get "dashboards/flowseer.json" | nindent 4 }}
{{- end }}
