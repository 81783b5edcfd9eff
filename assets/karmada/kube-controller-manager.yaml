{% extends "workload.yaml" %}
{% import "shared.yaml" as shared %}
{% set program = "kube-controller-manager" %}
{# No controller that makes pods: workloads in the Karmada API are templates for other clusters. #}
{% set flags = dict(shared.delegating, **{
  "controllers": [
    "namespace", "garbagecollector", "serviceaccount-token", "ttl-after-finished",
    "bootstrapsigner", "csrcleaner", "csrsigning", "clusterrole-aggregation",
  ] | join(","),
  "cluster-name": "karmada",
  "leader-elect": "true",
  "use-service-account-credentials": "true",
  "service-account-private-key-file": shared.pki ~ "sa.key",
  "client-ca-file": shared.pki ~ "ca.crt",
  "root-ca-file": shared.pki ~ "ca.crt",
  "cluster-signing-cert-file": shared.pki ~ "ca.crt",
  "cluster-signing-key-file": shared.pki ~ "ca.key",
  "allocate-node-cidrs": "true",
  "cluster-cidr": "10.244.0.0/16",
  "service-cluster-ip-range": subnet,
  "v": 2,
}) %}
{% set probe = {"scheme": "HTTPS", "port": 10257, "ready": "/healthz", "live": "/healthz"} %}
{% set entries = ["ca.crt", "ca.key", "sa.key"] %}
{% set mounts = [shared.config_mount] %}
