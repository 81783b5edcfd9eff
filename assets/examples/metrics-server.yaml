# Figures for `kubectl top` and for autoscalers. The cluster's CA signs the kubelets' certificates, so they are verified.
apiVersion: quorate.dev/v1alpha1
kind: QuorateComponents
metadata: {name: metrics}
spec:
  target: {cluster: small}
  components:
    - name: metrics-server
      namespace: kube-system
      helm:
        repo: https://kubernetes-sigs.github.io/metrics-server
        chart: metrics-server
        version: 3.13.1
