{% extends "workload.yaml" %}
{% import "shared.yaml" as shared %}
{% set program = "/bin/karmada-descheduler" %}
{% set flags = dict(dict(shared.looping, **shared.estimating), **{"health-probe-bind-address": ":10358"}) %}
{% set probe = {"scheme": "HTTP", "port": 10358, "ready": "/healthz", "live": "/healthz"} %}
{% set entries = ["ca.crt", "karmada.crt", "karmada.key"] %}
{% set mounts = [shared.config_mount] %}
{% set ports = [shared.metrics_port] %}
{% set tolerations = shared.on_masters %}
