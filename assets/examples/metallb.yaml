# Addresses for Services of the type LoadBalancer, which MetalLB announces by ARP.
apiVersion: quorate.dev/v1alpha1
kind: QuorateComponents
metadata: {name: load-balancer}
spec:
  target: {cluster: small}
  components:
    - name: metallb
      namespace: metallb-system
      helm:
        repo: https://metallb.github.io/metallb
        chart: metallb
        version: 0.16.1
        values:
          # It is needed only for BGP.
          frrk8s: {enabled: false}
    - name: addresses
      namespace: metallb-system
      dependsOn: [metallb]
      objects:
        - apiVersion: metallb.io/v1beta1
          kind: IPAddressPool
          metadata: {name: default}
          # Free addresses on the hosts' subnet. Leave out the cluster's virtual address.
          spec: {addresses: [192.0.2.200-192.0.2.220]}
        - apiVersion: metallb.io/v1beta1
          kind: L2Advertisement
          metadata: {name: default}
          spec: {ipAddressPools: [default]}
