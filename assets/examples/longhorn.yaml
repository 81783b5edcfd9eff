# Replicated volumes under /var/lib/longhorn on the nodes, as the default StorageClass.
# Install open-iscsi on every node first, and an NFS client if volumes are to be shared.
apiVersion: quorate.dev/v1alpha1
kind: QuorateComponents
metadata: {name: storage}
spec:
  target: {cluster: small}
  components:
    - name: longhorn
      namespace: longhorn-system
      timeout: 15m
      # Uninstalling deletes every volume, so Longhorn refuses until you turn on its setting deleting-confirmation-flag.
      helm: {repo: https://charts.longhorn.io, chart: longhorn, version: 1.12.1}
