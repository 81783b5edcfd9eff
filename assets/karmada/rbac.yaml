{% set system = dict(labels, **{"karmada.io/system": "true"}) %}
# Karmada's namespaced kinds join the standard view and edit roles.
{% for role, verbs in [
  ["view", ["get", "list", "watch"]],
  ["edit", ["create", "update", "patch", "delete", "deletecollection"]],
] %}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ "karmada-" ~ role }}
  labels: {{ dict(system, **{"rbac.authorization.k8s.io/aggregate-to-" ~ role: "true"}) }}
rules:
  - {apiGroups: [policy.karmada.io], resources: [propagationpolicies, overridepolicies], verbs: {{ verbs }}}
{% for group, plurals in [
  ["work.karmada.io", ["works", "resourcebindings"]],
  ["autoscaling.karmada.io", ["federatedhpas", "cronfederatedhpas"]],
  ["networking.karmada.io", ["multiclusterservices", "multiclusteringresses"]],
  ["multicluster.x-k8s.io", ["serviceexports", "serviceimports"]],
] %}
  - apiGroups: [{{ group }}]
    resources: [{% for plural in plurals %}{{ plural }}, {{ plural ~ "/status" }}, {% endfor %}]
    verbs: {{ verbs }}
{% endfor %}
{% endfor %}
---
# Karmada passes on to member clusters only those whom a role names, so system:masters is not enough.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: cluster-proxy-admin, labels: {{ system }}}
rules: [{apiGroups: [cluster.karmada.io], resources: [clusters/proxy], verbs: ["*"]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: cluster-proxy-admin, labels: {{ labels }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-proxy-admin}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: "system:admin"}]
