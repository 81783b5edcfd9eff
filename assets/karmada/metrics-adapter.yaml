{% extends "workload.yaml" %}
{% import "shared.yaml" as shared %}
{% set program = "/bin/karmada-metrics-adapter" %}
{% set flags = dict(dict(shared.delegating, **shared.serving), **{
  "client-ca-file": shared.pki ~ "ca.crt",
  "metrics-bind-address": ":8080",
}) %}
{% set probe = {"scheme": "HTTPS", "port": 443, "ready": "/readyz", "live": "/healthz"} %}
{% set entries = ["ca.crt", "karmada.crt", "karmada.key"] %}
{% set mounts = [shared.config_mount] %}
{% set service = {"port": 443, "targetPort": 443} %}
{% set resources = shared.some_cpu %}
{% set tolerations = shared.on_masters %}
