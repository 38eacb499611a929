{{- $limits := .Values.monitoring.alerts }}
{{- if $limits.enabled }}
{{- $job := print (include "flowseer.name" $) "-metrics" }}
{{- $ours := printf "namespace=%q, job=%q" .Release.Namespace $job }}
{{- $by := "namespace, job" }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- merge (include "flowseer.metadata" (list $ "alerts") | fromYaml) (pick .Values.monitoring "labels") | toYaml | nindent 2 }}
spec:
  groups:
    - name: flowseer
      rules:
        {{- range $role, $age := dict "rates" $limits.rateAgeSeconds "devices" $limits.deviceAgeSeconds "loads" $limits.loadAgeSeconds }}
        {{- $series := printf "flowseer_forecast_age_seconds{%s, role=%q}" $ours $role }}
        {{- /* Each devices worker forecasts its own shards, so one that is stuck must not hide behind the rest. */}}
        - alert: FlowseerForecastsStale
          expr: {{ eq $role "devices" | ternary "max" "min" }} by ({{ $by }}) ({{ $series }}) > {{ int $age }}
          for: 5m
          labels: {severity: critical, role: {{ $role }}}
          annotations:
            summary: The newest forecast of {{ $role }}{{ if eq $role "devices" }} in some shard{{ end }} is over {{ int $age }} seconds old.
              {{- if eq $role "loads" }} No alert can warn of a full group meanwhile. Look at the lag and the log of that role.{{ end }}
        {{- /* A new role has no age until its first window closes. */}}
        - alert: FlowseerForecastsMissing
          expr: absent({{ $series }})
          for: {{ add $age 300 }}s
          labels: {severity: critical, role: {{ $role }}}
          annotations:
            summary: No worker reports a forecast of {{ $role }}.
        {{- end }}

        {{- range list "aggregate" "devices" "rates" "loads" }}
        {{- $series := printf "flowseer_owned_partitions{%s, role=%q}" $ours . }}
        - alert: FlowseerRoleDown
          expr: sum by ({{ $by }}, role) ({{ $series }}) == 0 or absent({{ $series }})
          for: 5m
          labels: {severity: critical, role: {{ . }}}
          annotations:
            summary: No worker plays {{ . }}, or none is scraped.
        {{- end }}
        {{- if .Values.collect.enabled }}
        - alert: FlowseerRoleDown
          expr: absent(flowseer_buffered_messages{ {{- $ours }}})
          for: 2m
          labels: {severity: critical, role: collect}
          annotations:
            summary: No collector runs, or none is scraped. What exporters send meanwhile is lost.
        {{- end }}

        - alert: FlowseerLagging
          expr: sum by ({{ $by }}, role) (flowseer_lag_messages{ {{- $ours }}}) > {{ int $limits.lagMessages }}
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: '{{ "{{ $labels.role }} is {{ $value | humanize }}" }} messages behind.'

        {{- range list "buffer_drops" "kernel_drops" "lost_messages" "over_device_limit_bytes" "refused_models" }}
        - alert: FlowseerDiscarding
          expr: sum by ({{ $by }}) (increase(flowseer_{{ . }}_total{ {{- $ours }}}[15m])) > 0
          labels: {severity: warning, counter: {{ . }}}
          annotations:
            summary: The counter {{ . }} has grown.
        {{- end }}
        {{- /* A few of these are normal. */}}
        {{- range $part, $whole := dict "late_records" "records" "undecodable_messages" "records" "too_old_bytes" "reported_bytes" "refused_datagrams" "received_datagrams" }}
        - alert: FlowseerDiscarding
          expr: |
            sum by ({{ $by }}) (increase(flowseer_{{ $part }}_total{ {{- $ours }}}[1h]))
              > 0.01 * sum by ({{ $by }}) (increase(flowseer_{{ $whole }}_total{ {{- $ours }}}[1h]))
          for: 15m
          labels: {severity: warning, counter: {{ $part }}}
          annotations:
            summary: The counter {{ $part }} grows by over 1% of {{ $whole }}.
        {{- end }}

        {{- /* With `unless` it also fires when the series is gone, as after a worker's restart. */}}
        - alert: FlowseerExporterSilent
          expr: |
            sum by ({{ $by }}, exporter) (increase(flowseer_exporter_records_total{ {{- $ours }}}[1d])) > 0
              unless sum by ({{ $by }}, exporter) (increase(flowseer_exporter_records_total{ {{- $ours }}}[15m])) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: '{{ "{{ $labels.exporter }}" }} sent flows in the last day, and none for 20 minutes.'

        - alert: FlowseerRatesBelowBaseline
          expr: |
            sum by ({{ $by }}, stream) (increase(flowseer_rate_error_total{ {{- $ours }}, by="model"}[1d]))
              > min by ({{ $by }}, stream) (
                sum by ({{ $by }}, stream, by) (increase(flowseer_rate_error_total{ {{- $ours }}, by!="model"}[1d])))
          for: 6h
          labels: {severity: info}
          annotations:
            summary: 'Over a day, the model of {{ "{{ $labels.stream }}" }} errs more than a baseline. Retrain it.'

        {{- $answers := print "sum by (" $by ", task, by) (increase(flowseer_device_answers_total{" $ours ", by%s\"model\", kind=~%q}[1d]))" }}
        - alert: FlowseerDevicesBelowBaseline
          expr: |
            max by ({{ $by }}, task) (
              {{ printf $answers "=" "hits" }}
              / {{ printf $answers "=" "predicted|actual" }})
            < max by ({{ $by }}, task) (
              {{ printf $answers "!=" "hits" }}
              / {{ printf $answers "!=" "predicted|actual" }})
          for: 6h
          labels: {severity: info}
          annotations:
            summary: 'Over a day, the F1 of {{ "{{ $labels.task }}" }} is below that of a baseline. Retrain the model.'

        {{- /* The rest read the metrics of serve. Its replicas all give the same series, hence `max`. */}}
        {{- if .Values.serve.enabled }}
        - alert: FlowseerRoleDown
          expr: absent(flowseer_groups_not_exported{ {{- $ours }}})
          for: 5m
          labels: {severity: warning, role: serve}
          annotations:
            summary: No pod of serve runs, or none is scraped. The alerts for full groups, anomalies and overruns cannot fire.

        {{- /* A group has no series for a horizon beyond its steps, so the shorter horizons count too. */}}
        {{- $horizons := get (dict "15m" "15m" "1h" "15m|1h" "6h" "15m|1h|6h" "24h" "15m|1h|6h|24h") $limits.fillHorizon }}
        - alert: FlowseerGroupWillFill
          expr: |
            max by ({{ $by }}, group, direction) (
              flowseer_group_over_capacity_probability{ {{- $ours }}, horizon=~{{ quote $horizons }}}) >= {{ $limits.fillChance }}
          for: {{ int $limits.fillForSeconds }}s
          labels: {severity: warning}
          annotations:
            summary: >-
              {{ "{{ $labels.group }} ({{ $labels.direction }})" }} has a chance of {{ "{{ $value | humanizePercentage }}" }}
              of passing its capacity within {{ $limits.fillHorizon }}. Move or limit traffic, or add capacity.

        {{- /* serve shows an event until five minutes after its end, so a short one is not missed between scrapes. */}}
        - alert: FlowseerRateAnomaly
          expr: max by ({{ $by }}, stream, kind) (flowseer_recent_anomalies{ {{- $ours }}}) > 0
          labels: {severity: info}
          annotations:
            summary: >-
              The stream {{ "{{ $labels.stream }} has had a {{ $labels.kind }}" }} in flows within the last five minutes.
              Its event in the anomalies topic names the likely causes.

        - alert: FlowseerLoadAnomaly
          expr: max by ({{ $by }}, group, direction, kind) (flowseer_recent_load_anomalies{ {{- $ours }}}) > 0
          labels: {severity: warning}
          annotations:
            summary: >-
              The load of {{ "{{ $labels.group }} ({{ $labels.direction }}) has had a {{ $labels.kind }}" }}, far outside its forecast.
              Check the link and its exporter, and look into the flows with `flowseer query`.

        - alert: FlowseerOverruns
          expr: max by ({{ $by }}) (flowseer_overrun_devices{ {{- $ours }}}) >= {{ int $limits.overrunDevices }}
          labels: {severity: info}
          annotations:
            summary: >-
              {{ "{{ $value }}" }} of the devices moved far more in this hour than was forecast. The overruns topic names them.
        {{- end }}
{{- end }}
