# The devices role on a GPU, and aggregate scaled by its use of the CPU.
settings:
  kafka:
    brokers: kafka.kafka.svc:9092
    partitions: 8

perRole: true
autoscaling:
  by: cpu

devices:
  target: cuda
  env:
    - {name: FLOWSEER_INFERENCE__PROVIDER, value: cuda}
  resources:
    requests: {memory: 4Gi}
    limits: {memory: 6Gi, nvidia.com/gpu: 1}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
