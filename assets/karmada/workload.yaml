{#
  What every component has. A template that extends this one sets:
    program    the container's command
    flags      its default flags, which those in the spec replace
    probe      scheme, port, and the paths `ready` and `live`
    entries    what it reads from the store of certificates
    mounts     its other Secrets
    service    port and targetPort, if it has a Service
  It may also set its container's `ports`, and `tolerations` and `resources` for a spec that gives none.

  etcd's pod must stay as it was released. Any change restarts it, which is refused if its data is in an emptyDir.
#}
{% import "shared.yaml" as shared %}
{% if shared.config_mount in mounts %}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ shared.config_mount.secret }}, namespace: {{ namespace }}, labels: {{ labels }}}
data:
  karmada.config: {{ issued ~ "karmada.config" }}
{% endif %}
{% block others %}{% endblock %}
{% if service is defined %}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ service.name | default(workload) }}
  namespace: {{ namespace }}
  labels: {{ labels }}
  annotations: {{ own.serviceAnnotations }}
spec:
  type: {{ own.serviceType }}
  loadBalancerClass: {{ own.loadBalancerClass if own.serviceType == "LoadBalancer" else none }}
  selector: {{ selector }}
  ports: [{name: client, protocol: TCP, port: {{ service.port }}, targetPort: {{ service.targetPort }}}]
{% endif %}
{% if own.podDisruptionBudgetConfig %}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: {{ workload }}, namespace: {{ namespace }}, labels: {{ labels }}}
spec: {{ dict(own.podDisruptionBudgetConfig, selector={"matchLabels": selector}) }}
{% endif %}
---
apiVersion: apps/v1
kind: {% block kind %}Deployment{% endblock %}
metadata:
  name: {{ workload }}
  namespace: {{ namespace }}
  labels: {{ dict(own.labels, **labels) }}
  annotations: {{ own.annotations }}
spec:
  replicas: {{ own.replicas }}
  selector: {matchLabels: {{ selector }}}
{% block spec %}{% endblock %}
  template:
    metadata:
      labels: {{ dict(own.labels, **labels) }}
      annotations: {{ own.annotations }}
    spec:
      automountServiceAccountToken: false
      # A Service called etcd would otherwise set variables that etcd takes for flags.
      enableServiceLinks: false
      priorityClassName: {{ own.priorityClassName }}
      tolerations: {{ tolerations if tolerations is defined and not own.tolerations else own.tolerations }}
{% set apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": selector}} %}
{% if own.affinity is not none %}
      affinity: {{ own.affinity }}
{% elif own.volumeData.hostPath is defined %}
      # Two members on a node would share one folder.
      affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{{ apart }}]}}
{% else %}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, podAffinityTerm: {{ apart }}}]
{% endif %}
      containers:
        - name: {{ image_name }}
          image: {{ own.imageRepository ~ ":" ~ own.imageTag }}
          imagePullPolicy: {{ own.imagePullPolicy }}
          command:
            - {{ program }}
{% for flag, value in dict(flags, **given_flags) | items %}
            - {{ "--" ~ flag ~ "=" ~ value }}
{% endfor %}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
          ports: {{ ports | default(none) }}
          resources: {{ resources if resources is defined and not own.resources else own.resources }}
          readinessProbe:
            httpGet: {scheme: {{ probe.scheme }}, port: {{ probe.port }}, path: {{ probe.ready }}}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 5
{% if probe.live is defined %}
          livenessProbe:
            httpGet: {scheme: {{ probe.scheme }}, port: {{ probe.port }}, path: {{ probe.live }}}
            initialDelaySeconds: 30
            timeoutSeconds: 15
            failureThreshold: 8
{% endif %}
          volumeMounts:
{% if entries %}
            - {name: karmada-certs, mountPath: /etc/karmada/pki, readOnly: true}
{% endif %}
{% for mount in mounts %}
            - {name: {{ mount.name }}, mountPath: {{ mount.path }}, readOnly: true}
{% endfor %}
{% block mounts %}{% endblock %}
{% for mount in own.extraVolumeMounts %}
            - {{ mount }}
{% endfor %}
{% for container in own.sidecarContainers %}
        - {{ container }}
{% endfor %}
      volumes:
{% if entries %}
        - name: karmada-certs
          secret:
            secretName: {{ store }}
            items:
{% for entry in entries %}
              - {key: {{ entry }}, path: {{ entry }}}
{% endfor %}
{% endif %}
{% for mount in mounts %}
        - {name: {{ mount.name }}, secret: {secretName: {{ mount.secret }}}}
{% endfor %}
{% block volumes %}{% endblock %}
{% for volume in own.extraVolumes %}
        - {{ volume }}
{% endfor %}
