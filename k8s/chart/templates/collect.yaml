{{- if .Values.collect.enabled }}
{{- $service := .Values.collect.service }}
{{- $exporters := include "flowseer.exporters" $ }}
apiVersion: v1
kind: Service
metadata:
  {{- include "flowseer.metadata" (list $ "collect") | nindent 2 }}
  annotations: {{ toJson $service.annotations }}
spec:
  type: {{ $service.type }}
  ipFamilyPolicy: {{ $service.ipFamilyPolicy }}
  {{- if ne $service.type "ClusterIP" }}
  {{- /* An exporter is known by its source address, which a hop to another node would rewrite. */}}
  externalTrafficPolicy: Local
  {{- end }}
  {{- if eq $service.type "LoadBalancer" }}
  loadBalancerSourceRanges: {{ $exporters }}
  {{- end }}
  {{- /* Two collectors would mix up the order of an exporter's templates and data. */}}
  sessionAffinity: {{ $service.sessionAffinity }}
  selector:
    {{- include "flowseer.componentSelector" (list $ "collect") | nindent 4 }}
  ports:
    {{- range $name, $port := .Values.collect.ports }}
    - {name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }}, protocol: UDP}
    {{- end }}
{{- end }}
