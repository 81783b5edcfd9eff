{% extends "workload.yaml" %}
{% import "shared.yaml" as shared %}
{% set program = "/bin/karmada-aggregated-apiserver" %}
{% set flags = dict(dict(shared.delegating, **shared.serving), **shared.storing) %}
{% set probe = {"scheme": "HTTPS", "port": 443, "ready": "/readyz", "live": "/livez"} %}
{% set entries = ["karmada.crt", "karmada.key"] %}
{% set mounts = [shared.config_mount, shared.etcd_mount] %}
{% set service = {"port": 443, "targetPort": 443} %}
