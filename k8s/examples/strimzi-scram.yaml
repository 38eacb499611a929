# Strimzi's cluster `events`, with a TLS listener and the KafkaUser `flowseer`, whose Secrets are in this
# namespace. Another collector writes the topic `netflow`.
settings:
  kafka:
    brokers: events-kafka-bootstrap.kafka.svc:9093
    flows_topic: netflow
    replicas: 3
    sasl:
      mechanism: SCRAM-SHA-512
      username: flowseer

kafkaSecrets:
  password: {name: flowseer, key: password}
  ca: {name: events-cluster-ca-cert, key: ca.crt}

worker:
  replicas: 2
serve:
  enabled: true

networkPolicy:
  kafka:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: kafka}
      podSelector:
        matchLabels: {strimzi.io/cluster: events}
