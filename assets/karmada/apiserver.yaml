{% extends "workload.yaml" %}
{% import "shared.yaml" as shared %}
{% set program = "kube-apiserver" %}
{% set flags = dict(shared.storing, **{
  "secure-port": 5443,
  "tls-cert-file": shared.pki ~ "apiserver.crt",
  "tls-private-key-file": shared.pki ~ "apiserver.key",
  "tls-min-version": "VersionTLS13",
  "client-ca-file": shared.pki ~ "ca.crt",
  "authorization-mode": "Node,RBAC",
  "enable-bootstrap-token-auth": "true",
  "allow-privileged": "true",
  "enable-admission-plugins": "NodeRestriction",
  "disable-admission-plugins": "StorageObjectInUseProtection,ServiceAccount",
  "service-cluster-ip-range": subnet,
  "service-account-issuer": "https://kubernetes.default.svc." ~ domain,
  "service-account-key-file": shared.pki ~ "sa.pub",
  "service-account-signing-key-file": shared.pki ~ "sa.key",
  "proxy-client-cert-file": shared.pki ~ "front-proxy-client.crt",
  "proxy-client-key-file": shared.pki ~ "front-proxy-client.key",
  "requestheader-client-ca-file": shared.pki ~ "front-proxy-ca.crt",
  "requestheader-allowed-names": "front-proxy-client",
  "requestheader-username-headers": "X-Remote-User",
  "requestheader-group-headers": "X-Remote-Group",
  "requestheader-extra-headers-prefix": "X-Remote-Extra-",
  "max-requests-inflight": 1500,
  "max-mutating-requests-inflight": 500,
  "v": 2,
}) %}
{% set probe = {"scheme": "HTTPS", "port": 5443, "ready": "/readyz", "live": "/livez"} %}
{% set entries = [
  "ca.crt", "apiserver.crt", "apiserver.key", "sa.pub", "sa.key",
  "front-proxy-ca.crt", "front-proxy-client.crt", "front-proxy-client.key",
] %}
{% set mounts = [shared.etcd_mount] %}
{% set service = {"port": 5443, "targetPort": 5443} %}
{% set ports = [{"name": "http", "protocol": "TCP", "containerPort": 5443}] %}
