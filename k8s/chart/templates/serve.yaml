{{- if .Values.serve.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "flowseer.metadata" (list $ "serve") | nindent 2 }}
  annotations: {{ toJson .Values.serve.service.annotations }}
spec:
  type: {{ .Values.serve.service.type }}
  selector:
    {{- include "flowseer.componentSelector" (list $ "serve") | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- if not .Values.serve.token }}
{{- $earlier := lookup "v1" "Secret" .Release.Namespace (print (include "flowseer.name" $) "-token") }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "flowseer.metadata" (list $ "token") | nindent 2 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $earlier | quote }}
{{- end }}
{{- end }}
