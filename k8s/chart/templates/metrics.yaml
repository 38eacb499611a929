apiVersion: v1
kind: Service
metadata:
  {{- include "flowseer.metadata" (list $ "metrics") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "flowseer.selector" $ | nindent 4 }}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- merge (include "flowseer.metadata" (list $ "metrics") | fromYaml) (pick .Values.monitoring "labels") | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "flowseer.componentSelector" (list $ "metrics") | nindent 6 }}
  endpoints:
    - {port: metrics, path: /metrics, interval: 30s}
{{- end }}
