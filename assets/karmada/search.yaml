{% extends "workload.yaml" %}
{% import "shared.yaml" as shared %}
{% set program = "/bin/karmada-search" %}
{% set flags = dict(dict(shared.delegating, **shared.serving), **shared.storing) %}
{#
  These two hooks end only once search has listed ResourceRegistries through its own APIService, and that leads only
  to pods that are ready. So no probe may wait for them.
#}
{% set unhooked = "?exclude=poststarthook/start-karmada-informers&exclude=poststarthook/start-karmada-search-controller" %}
{% set probe = {"scheme": "HTTPS", "port": 443, "ready": "/readyz" ~ unhooked, "live": "/livez" ~ unhooked} %}
{% set entries = ["karmada.crt", "karmada.key"] %}
{% set mounts = [shared.config_mount, shared.etcd_mount] %}
{% set service = {"port": 443, "targetPort": 443} %}
{% set resources = shared.some_cpu %}
