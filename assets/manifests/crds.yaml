apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: quorateclusters.quorate.dev
spec:
  group: quorate.dev
  scope: Namespaced
  names: {kind: QuorateCluster, plural: quorateclusters, singular: quoratecluster, shortNames: [qc]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Control planes, type: integer, jsonPath: .spec.roles.controlPlane.active}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: A Kubernetes cluster on bare-metal hosts. An edit does nothing until a plan for it is approved.
          required: [spec]
          properties:
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 63, pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"}
            spec:
              type: object
              required: [roles]
              properties:
                roles:
                  type: object
                  required: [controlPlane]
                  properties:
                    controlPlane:
                      type: object
                      required: [active]
                      properties:
                        active: {type: integer, minimum: 1, maximum: 7}
                        schedulable: {type: boolean, description: Whether control planes take workloads.}
                        standby: &standby {type: integer, minimum: 0, description: Hosts held in reserve.}
                        spreadBy: &spreadBy {type: string, description: The label key that names a failure domain.}
                        maxPerDomain: &maxPerDomain {type: integer, minimum: 1, description: The most active hosts in one domain.}
                        hosts: &hosts {type: array, items: {type: string}, description: Hosts pinned to this role.}
                        hardware: &hardware
                          type: object
                          properties:
                            cpus: {type: integer, minimum: 1}
                            memory: {type: string}
                            disk: {type: string}
                            architecture: {type: string}
                        selector: &selector
                          type: object
                          properties:
                            matchLabels: {type: object, additionalProperties: {type: string}}
                            matchExpressions:
                              type: array
                              items:
                                type: object
                                required: [key, operator]
                                properties:
                                  key: {type: string}
                                  operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                                  values: {type: array, items: {type: string}}
                    worker:
                      type: object
                      properties:
                        active: {x-kubernetes-int-or-string: true, description: "A number, or all."}
                        hosts: *hosts
                        hardware: *hardware
                        standby: *standby
                        spreadBy: *spreadBy
                        maxPerDomain: *maxPerDomain
                        maxUnavailable: {type: integer, minimum: 1, maximum: 32, description: How many workers a roll takes at once.}
                        selector: *selector
                hostNetwork: {type: string, description: A network data id or a CIDR that picks each host's address.}
                approvals: {type: integer, minimum: 1, maximum: 10, description: How many different people must approve a plan.}
                exclude: {type: array, items: {type: string}, description: Hosts that the cluster must not use.}
                minimumHosts: {type: integer, minimum: 0, description: Live hosts needed before the first is scheduled.}
                dynamicRoles: {type: boolean, description: Whether to propose refilling the places of silent hosts.}
                gracePeriod: {type: string, description: How long a host may be silent.}
                components:
                  type: array
                  description: What is installed in the cluster. Quorate checks their fields when it plans.
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                restoreFrom: {type: string, description: The name of a backup to found the cluster from.}
                backups:
                  type: object
                  properties:
                    every: {type: string, description: "How often the serving engine takes one, or never. The default is 24h."}
                    keep: {type: integer, minimum: 1, maximum: 10000}
                    encrypt: {type: boolean, description: Whether an engine without a passphrase must refuse.}
                    allowUnencrypted: {type: boolean, description: Lets backups go to S3 with the keys in the clear.}
                    s3:
                      type: object
                      required: [bucket, credentials]
                      properties:
                        bucket: {type: string}
                        prefix: {type: string}
                        endpoint: {type: string}
                        region: {type: string}
                        credentials: {type: string, description: A Secret in this namespace.}
                versions:
                  type: object
                  properties:
                    kubernetes: {type: string}
                    etcd: {type: string}
                    allowOldEtcd: {type: boolean}
                endpoint:
                  type: object
                  description: The one address of the API.
                  properties:
                    virtualAddress: {type: string}
                    balancer: {type: string}
                    port: {type: integer, minimum: 1, maximum: 65535}
                    routerId: {type: integer, minimum: 1, maximum: 255}
                network:
                  type: object
                  properties:
                    podRange: {type: string}
                    serviceRange: {type: string}
                    podNetwork: {type: string, enum: [bridge, none]}
                ssh:
                  type: object
                  properties:
                    user: {type: string}
                    port: {type: integer, minimum: 1, maximum: 65535}
                    authorizedKeys: {type: array, items: {type: string}}
                image:
                  type: object
                  description: An operating system for Metal3 to install, which overwrites the system disk.
                  required: [url]
                  properties:
                    url: {type: string}
                    checksum: {type: string}
                    checksumType: {type: string}
                    format: {type: string}
                extraFlags:
                  type: object
                  description: By program, then by flag.
                  additionalProperties: {type: object, x-kubernetes-preserve-unknown-fields: true}
                extraSans: {type: array, items: {type: string}}
                registryMirror: {type: string}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: quoratecomponents.quorate.dev
spec:
  group: quorate.dev
  scope: Namespaced
  names: {kind: QuorateComponents, plural: quoratecomponents, singular: quoratecomponentset, listKind: QuorateComponentsList}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Plan, type: string, jsonPath: .status.plan}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: Components for a cluster that exists. An edit does nothing until a plan for it is approved.
          properties:
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 52, pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"}
            spec:
              type: object
              properties:
                target:
                  type: object
                  maxProperties: 1
                  properties:
                    cluster: {type: string, description: A QuorateCluster in this namespace.}
                    kubeconfigSecret: {type: string, description: A Secret in this namespace.}
                    context: {type: string, description: Only a reminder. Whoever plans names a context of their own.}
                    management: {type: object, description: The API that this is stored in.}
                approvals: {type: integer, minimum: 1, maximum: 10}
                components: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}
                karmada: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: quorateplans.quorate.dev
spec:
  group: quorate.dev
  scope: Namespaced
  names: {kind: QuoratePlan, plural: quorateplans, singular: quorateplan, shortNames: [qp]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Cluster, type: string, jsonPath: .spec.cluster}
        - {name: Intent, type: string, jsonPath: .spec.intent}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: A proposed change with its approvals and its journal. Finished plans are the audit trail.
          required: [spec]
          properties:
            spec:
              type: object
              required: [cluster, intent, digest, proposer, proposedAt, expiresAt, approvalsNeeded]
              properties:
                cluster: {type: string, maxLength: 63, pattern: "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"}
                intent: {type: string}
                digest: {type: string, pattern: "^[0-9a-f]{64}$"}
                proposer: {type: string}
                proposedAt: {type: string, format: date-time}
                expiresAt: {type: string, format: date-time}
                approvalsNeeded: {type: integer, minimum: 1}
                urgent: {type: boolean, description: Whether one emergency approval is enough.}
                warnings: {type: array, items: {type: string}}
                content: {type: object, x-kubernetes-preserve-unknown-fields: true}
                contentChunks: {type: array, items: {type: string}}
                approvals:
                  type: array
                  items:
                    type: object
                    required: [user, at, digest]
                    properties:
                      user: {type: string}
                      at: {type: string, format: date-time}
                      digest: {type: string, pattern: "^[0-9a-f]{64}$"}
                      emergency: {type: string, maxLength: 1000, description: Why this person approves alone.}
                rejection:
                  type: object
                  required: [user, at, reason]
                  properties:
                    user: {type: string}
                    at: {type: string, format: date-time}
                    reason: {type: string}
                halt:
                  type: object
                  required: [action, user, at, epoch]
                  properties:
                    action: {type: string, enum: [pause, cancel, resume]}
                    user: {type: string}
                    at: {type: string, format: date-time}
                    epoch: {type: integer, minimum: 0, maximum: 4294967295}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: quoratechunks.quorate.dev
spec:
  group: quorate.dev
  scope: Namespaced
  names: {kind: QuorateChunk, plural: quoratechunks, singular: quoratechunk}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          description: A piece of a large plan or of a long journal, named by its checksum.
          required: [data]
          properties:
            data: {type: string}
