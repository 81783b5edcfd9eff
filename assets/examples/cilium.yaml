# Three hosts with Cilium, which enforces network policies, in place of the default pod network.
# The pod network cannot change after founding.
apiVersion: quorate.dev/v1alpha1
kind: QuorateCluster
metadata: {name: small}
spec:
  roles:
    controlPlane: {active: 3}
  # A free address on the hosts' subnet.
  endpoint: {virtualAddress: 192.0.2.100}
  network: {podNetwork: none}
  components:
    - name: cilium
      namespace: kube-system
      helm:
        repo: https://helm.cilium.io
        chart: cilium
        version: 1.19.6
        values:
          # Pods get their addresses from the cluster's pod range, and not from Cilium's own.
          ipam: {mode: kubernetes}
    - {name: dns, dependsOn: [cilium]}
