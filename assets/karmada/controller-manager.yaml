{% extends "workload.yaml" %}
{% import "shared.yaml" as shared %}
{% set program = "/bin/karmada-controller-manager" %}
{% set flags = dict(shared.looping, **{
  "health-probe-bind-address": ":10357",
  "cluster-status-update-frequency": "10s",
}) %}
{% set probe = {"scheme": "HTTP", "port": 10357, "ready": "/healthz", "live": "/healthz"} %}
{% set entries = [] %}
{% set mounts = [shared.config_mount] %}
{% set ports = [shared.metrics_port] %}
{% set tolerations = shared.on_masters %}
