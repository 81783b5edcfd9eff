{# Flags and settings that several components have in common. #}
{% set pki = "/etc/karmada/pki/" %}
{% set kubeconfig = "/etc/karmada/config/karmada.config" %}

{% set delegating = {
  "kubeconfig": kubeconfig,
  "authentication-kubeconfig": kubeconfig,
  "authorization-kubeconfig": kubeconfig,
} %}
{% set serving = {
  "bind-address": "$(POD_IP)",
  "tls-cert-file": pki ~ "karmada.crt",
  "tls-private-key-file": pki ~ "karmada.key",
  "tls-min-version": "VersionTLS13",
  "audit-log-path": "-",
  "audit-log-maxage": 0,
  "audit-log-maxbackup": 0,
} %}
{% set storing = {
  "etcd-servers": etcd.endpoints | join(","),
  "etcd-cafile": "/etc/karmada/etcd-client/ca.crt",
  "etcd-certfile": "/etc/karmada/etcd-client/tls.crt",
  "etcd-keyfile": "/etc/karmada/etcd-client/tls.key",
} %}
{# A port alone, because an IPv6 address before it would need brackets. #}
{% set looping = {
  "kubeconfig": kubeconfig,
  "leader-elect-resource-namespace": "karmada-system",
  "metrics-bind-address": ":8080",
  "v": 2,
} %}
{% set estimating = {
  "scheduler-estimator-ca-file": pki ~ "ca.crt",
  "scheduler-estimator-cert-file": pki ~ "karmada.crt",
  "scheduler-estimator-key-file": pki ~ "karmada.key",
} %}

{% set config_mount = {"name": "karmada-config", "path": "/etc/karmada/config", "secret": workload ~ "-config"} %}
{% set etcd_mount = {"name": "etcd-client-cert", "path": "/etc/karmada/etcd-client", "secret": etcd.secret} %}

{% set metrics_port = {"name": "metrics", "protocol": "TCP", "containerPort": 8080} %}
{% set some_cpu = {"requests": {"cpu": "100m"}} %}
{# The operator's key, which is the older one. A node that is tainted `control-plane` takes none of its pods. #}
{% set on_masters = [{"key": "node-role.kubernetes.io/master", "operator": "Exists"}] %}
