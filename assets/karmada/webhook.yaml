{% extends "workload.yaml" %}
{% import "shared.yaml" as shared %}
{% set program = "/bin/karmada-webhook" %}
{% set flags = {
  "kubeconfig": shared.kubeconfig,
  "bind-address": "$(POD_IP)",
  "secure-port": 8443,
  "cert-dir": "/var/serving-cert",
  "metrics-bind-address": ":8080",
  "health-probe-bind-address": ":8000",
  "v": 2,
} %}
{% set probe = {"scheme": "HTTPS", "port": 8443, "ready": "/readyz"} %}
{% set entries = [] %}
{% set mounts = [shared.config_mount, {"name": "cert", "path": "/var/serving-cert", "secret": workload ~ "-cert"}] %}
{% set service = {"port": 443, "targetPort": 8443} %}
{% set ports = [{"protocol": "TCP", "containerPort": 8443}, shared.metrics_port] %}
{% set tolerations = shared.on_masters %}

{% block others %}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ workload ~ "-cert" }}, namespace: {{ namespace }}, labels: {{ labels }}}
data:
  tls.crt: {{ issued ~ "karmada.crt" }}
  tls.key: {{ issued ~ "karmada.key" }}
{% endblock %}
