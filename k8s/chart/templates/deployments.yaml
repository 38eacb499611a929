{{- range $component := include "flowseer.deployments" $ | splitList " " }}
{{- $pod := dict "root" $ "component" $component "env" (dict "FLOWSEER_METRICS__LISTEN" (print $.Values.listenAddress ":9464")) }}
{{- $options := include "flowseer.options" $pod | fromJson }}
{{- $selector := include "flowseer.componentSelector" (list $ $component) }}
{{- $ports := list (dict "name" "metrics" "containerPort" 9464) }}

{{- if eq $component "worker" }}
  {{- $_ := set $pod "args" (list "run") }}
{{- else if eq $component "collect" }}
  {{- $addresses := list }}
  {{- range $name, $port := $options.ports }}
    {{- $addresses = append $addresses (printf "0.0.0.0:%d,[::]:%d" (int $port) (int $port)) }}
    {{- $ports = append $ports (dict "name" $name "containerPort" $port "protocol" "UDP") }}
  {{- end }}
  {{- $_ := set $pod "args" (list "collect" "--listen" (join "," $addresses)) }}
{{- else if eq $component "serve" }}
  {{- $token := $options.token | default (dict "name" (print (include "flowseer.name" $) "-token") "key" "token") }}
  {{- $ports = append $ports (dict "name" "http" "containerPort" 8080) }}
  {{- $_ := set $pod "args" (list "serve" "--listen" (print $.Values.listenAddress ":8080")) }}
  {{- $_ := set $pod.env "FLOWSEER_SERVE__TOKEN_FILE" "/etc/flowseer/serve/token" }}
  {{- $_ := set $pod "volumes" (list (dict "name" "token" "secret" (dict "secretName" $token.name "items" (list (dict "key" $token.key "path" "token"))))) }}
  {{- $_ := set $pod "mounts" (list (dict "name" "token" "mountPath" "/etc/flowseer/serve" "readOnly" true)) }}
{{- else }}
  {{- $_ := set $pod "args" (list "run" "--role" $component) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "flowseer.metadata" (list $ $component) | nindent 2 }}
spec:
  {{- if or (ne $component "aggregate") (eq $.Values.autoscaling.by "none") }}
  replicas: {{ $options.replicas }}
  {{- end }}
  {{- /* A pod is not ready while it loads its state. */}}
  progressDeadlineSeconds: 1800
  strategy:
    {{- /* A new pod that waits for an older release's workers to go is ready, so the rollout goes on. */}}
    {{- /* The new pod may need the old one's GPU. */}}
    rollingUpdate: {{ eq $options.target "cuda" | ternary "{maxSurge: 0, maxUnavailable: 1}" "{maxSurge: 1, maxUnavailable: 0}" }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    {{- include "flowseer.pod" $pod | nindent 4 }}
      {{- /* A worker may take a minute to end its transaction. */}}
      terminationGracePeriodSeconds: 90
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- $selector | nindent 14 }}
        {{- end }}
      containers:
        {{- include "flowseer.container" $pod | nindent 8 }}
          ports: {{ toJson $ports }}
          {{- /* Only readiness waits for state or for Kafka: a restart would help with neither. */}}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- if hasKey $options "service" }}
          {{- /* It goes on listening until the load balancer has stopped sending. */}}
          lifecycle:
            preStop:
              sleep: {seconds: 15}
          {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "flowseer.metadata" (list $ $component) | nindent 2 }}
spec:
  {{- /* minAvailable would keep a lone replica's node from being drained. */}}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
{{- end }}
