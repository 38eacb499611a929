# A Deployment for each role, and all that the chart has. It needs KEDA and the Prometheus operator.
settings:
  kafka:
    brokers: kafka-0.kafka.kafka.svc:9092,kafka-1.kafka.kafka.svc:9092
    partitions: 6
  collect:
    allowed: [192.0.2.0/24]
  devices:
    networks: [10.0.0.0/8, "2001:db8::/32"]
  exporters:
    - addresses: [192.0.2.200]
      default_sampling_rate: 1000
  groups:
    uplink:
      interfaces: [if3@192.0.2.1, if7@192.0.2.2]
      capacity: 10 Gbit/s
    campus:
      networks: [10.20.0.0/16]
      steps: 288  # a day ahead

perRole: true
autoscaling:
  by: lag
  minReplicas: 2
devices:  # they share the devices
  replicas: 2
rates:  # one works, and one stands by
  replicas: 2
loads:  # likewise
  replicas: 2
collect:
  enabled: true
  replicas: 2
serve:
  enabled: true
  replicas: 2
  token: {name: flowseer-dashboard, key: token}

backtest:  # it fails while the topic has no flows
  enabled: true
retrain:
  enabled: true

monitoring:
  labels: {release: prometheus}
  serviceMonitor: true
  dashboard: true
  alerts:
    enabled: true
