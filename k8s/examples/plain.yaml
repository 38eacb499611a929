# A Kafka without a login. Routers send to collect, and one worker plays all roles.
settings:
  kafka:
    brokers: kafka.kafka.svc:9092
  collect:
    allowed: [192.0.2.1, 198.51.100.0/24]

collect:
  enabled: true
serve:
  enabled: true
