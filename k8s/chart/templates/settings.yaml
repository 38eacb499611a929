apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "flowseer.metadata" (list $ "settings") | nindent 2 }}
data:
  flowseer.toml: |
    {{- include "flowseer.settings" $ | nindent 4 }}
