apiVersion: v2
name: flowseer
description: Forecasts device activity, elephants, flow rates and link loads from NetFlow in Kafka
type: application
version: 0.1.0
appVersion: 0.1.0
# For the sleep before a pod stops.
kubeVersion: ">=1.30.0-0"
