# Bind these with a RoleBinding in the namespace that holds the hosts. A SIPCluster takes hosts from
# every namespace, so for that they need a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quorate-viewer
rules:
  - {apiGroups: [metal3.io], resources: [baremetalhosts, hardwaredata], verbs: [get, list, watch]}
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [metal3machines], verbs: [get, list, watch]}
  - {apiGroups: [airship.airshipit.org], resources: [sipclusters], verbs: [get, list, watch]}
  - {apiGroups: [core.matrixorigin.io], resources: [logsets], verbs: [get, list, watch]}
  - {apiGroups: [quorate.dev], resources: [quorateclusters, quoratecomponents, quorateplans, quoratechunks], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quorate-approver
rules:
  - {apiGroups: [metal3.io], resources: [baremetalhosts, hardwaredata], verbs: [get, list, watch]}
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [metal3machines], verbs: [get, list, watch]}
  - {apiGroups: [airship.airshipit.org], resources: [sipclusters], verbs: [get, list, watch]}
  - {apiGroups: [core.matrixorigin.io], resources: [logsets], verbs: [get, list, watch]}
  - {apiGroups: [quorate.dev], resources: [quorateclusters, quoratecomponents, quorateplans, quoratechunks], verbs: [get, list, watch]}
  - {apiGroups: [quorate.dev], resources: [quorateplans], verbs: [patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [get, list, watch, create]}
---
# An approver who may also approve an urgent repair alone. The admission policy checks the verb.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quorate-emergency
rules:
  - {apiGroups: [metal3.io], resources: [baremetalhosts, hardwaredata], verbs: [get, list, watch]}
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [metal3machines], verbs: [get, list, watch]}
  - {apiGroups: [airship.airshipit.org], resources: [sipclusters], verbs: [get, list, watch]}
  - {apiGroups: [core.matrixorigin.io], resources: [logsets], verbs: [get, list, watch]}
  - {apiGroups: [quorate.dev], resources: [quorateclusters, quoratecomponents, quorateplans, quoratechunks], verbs: [get, list, watch]}
  - {apiGroups: [quorate.dev], resources: [quorateplans], verbs: [patch, approve-emergency]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [get, list, watch, create]}
---
# An operator can read the clusters' keys, and so is an admin of every cluster in the namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quorate-operator
rules:
  - {apiGroups: [metal3.io], resources: [baremetalhosts], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [metal3.io], resources: [hardwaredata], verbs: [get, list, watch]}
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [metal3machines], verbs: [get, list, watch]}
  - {apiGroups: [airship.airshipit.org], resources: [sipclusters, sipclusters/status], verbs: [get, list, watch, create, patch]}
  - apiGroups: [quorate.dev]
    resources: [quorateclusters, quorateclusters/status, quoratecomponents, quoratecomponents/status, quorateplans, quorateplans/status, quoratechunks]
    verbs: [get, list, watch, create, patch]
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [core.matrixorigin.io], resources: [logsets], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [get, create]}
  - {apiGroups: [""], resources: [secrets], verbs: [patch, delete]}
  - {apiGroups: [quorate.dev], resources: [quorateclusters, quoratecomponents], verbs: [delete]}
  - {apiGroups: [""], resources: [events], verbs: [get, list, watch, create]}
---
# For `quorate run`. It proposes and runs plans, and cannot answer one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quorate-engine
rules:
  - {apiGroups: [metal3.io], resources: [baremetalhosts], verbs: [get, list, patch, delete]}
  - {apiGroups: [metal3.io], resources: [hardwaredata], verbs: [get, list]}
  - {apiGroups: [airship.airshipit.org], resources: [sipclusters, sipclusters/status], verbs: [get, list, create, patch]}
  - {apiGroups: [quorate.dev], resources: [quorateplans, quoratechunks], verbs: [get, list, create]}
  - {apiGroups: [quorate.dev], resources: [quorateclusters, quorateclusters/status, quoratecomponents, quoratecomponents/status, quorateplans/status], verbs: [get, list, create, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, create, patch]}
  - {apiGroups: [core.matrixorigin.io], resources: [logsets], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [get, create]}
  - {apiGroups: [""], resources: [secrets], verbs: [patch, delete]}
  - {apiGroups: [quorate.dev], resources: [quorateclusters, quoratecomponents], verbs: [delete]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
# For whoever applies a SIPCluster that has services. Running pods in a namespace opens all its Secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quorate-sip-services
rules:
  - {apiGroups: [""], resources: [secrets, configmaps, services], verbs: [get, create, patch, delete]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods, pods/log, events, nodes], verbs: [get, list, watch]}
  # To tell whether data would go with an object that is pruned.
  - {apiGroups: ["", apps, snapshot.storage.k8s.io], resources: [persistentvolumeclaims, statefulsets, volumesnapshots], verbs: [list]}
