apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "flowseer.metadata" (list $ "pods") | nindent 2 }}
automountServiceAccountToken: false
