# Prometheus alert rules for `quorate run`. docs/how-to/alerts.md says how to load them.
# Every engine exports the same figures for a cluster, so `max by` makes one alert of them.
groups:
  - name: quorate-clusters
    rules:
      - alert: QuorateClusterDegraded
        expr: |
          max by (namespace, cluster) (quorate_cluster_healthy) == 0
          and on (namespace, cluster) quorate_cluster_phase{phase="built"}
          unless on (namespace, cluster) quorate_cluster_plans{phase="running"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.namespace }}/{{ $labels.cluster }} is degraded.
          description: Run `quorate status {{ $labels.cluster }} -n {{ $labels.namespace }}`.
          runbook: docs/runbooks.md#asking-the-doctor
      - alert: QuorateHealthUnknown
        expr: |
          max by (namespace, cluster) (quorate_cluster_phase{phase="built"})
          unless on (namespace, cluster) quorate_cluster_healthy
          unless on (namespace, cluster) quorate_cluster_shut_down == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The health of cluster {{ $labels.namespace }}/{{ $labels.cluster }} is unknown.
          description: Run `quorate status {{ $labels.cluster }} -n {{ $labels.namespace }}`. Check the engine's log and clock too.
          runbook: docs/runbooks.md#asking-the-doctor
      - alert: QuorateEtcdNoQuorum
        expr: |
          max by (namespace, cluster) (quorate_etcd_healthy_voters) == 0
          and on (namespace, cluster) quorate_cluster_phase{phase="built"}
          unless on (namespace, cluster) quorate_etcd_alarm{alarm="CORRUPT"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The engine sees no etcd quorum in cluster {{ $labels.namespace }}/{{ $labels.cluster }}.
          description: Run `quorate status {{ $labels.cluster }} -n {{ $labels.namespace }}`.
          runbook: docs/runbooks.md#lost-quorum
      - alert: QuorateEtcdMemberDown
        expr: |
          max by (namespace, cluster) (
            quorate_etcd_voters - (quorate_etcd_healthy_voters > 0)
            unless quorate_etcd_voters - quorate_etcd_healthy_voters
            <= ignoring (kind) quorate_cluster_down_in_maintenance{kind="voter"}
          ) > 0
          and on (namespace, cluster) quorate_cluster_phase{phase="built"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An etcd member of cluster {{ $labels.namespace }}/{{ $labels.cluster }} is down.
          description: Run `quorate status {{ $labels.cluster }} -n {{ $labels.namespace }}`.
          runbook: docs/runbooks.md#a-dead-member
      - alert: QuorateEtcdDatabaseFull
        expr: max by (namespace, cluster) (quorate_etcd_alarm{alarm="NOSPACE"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The etcd database of cluster {{ $labels.namespace }}/{{ $labels.cluster }} is full, and takes no writes.
          description: Run `quorate etcd repair {{ $labels.cluster }} -n {{ $labels.namespace }}`.
          runbook: docs/runbooks.md#a-full-database
      - alert: QuorateEtcdCorrupt
        expr: max by (namespace, cluster) (quorate_etcd_alarm{alarm="CORRUPT"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: An etcd member of cluster {{ $labels.namespace }}/{{ $labels.cluster }} has corrupt data.
          description: Run `quorate status {{ $labels.cluster }} -n {{ $labels.namespace }}`.
          runbook: docs/runbooks.md#corrupt-data
      - alert: QuorateNoApiServer
        expr: |
          max by (namespace, cluster) (quorate_cluster_ready_api_servers) == 0
          and on (namespace, cluster) quorate_cluster_phase{phase="built"}
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No API server of cluster {{ $labels.namespace }}/{{ $labels.cluster }} is ready.
          description: Run `quorate status {{ $labels.cluster }} -n {{ $labels.namespace }}`.
          runbook: docs/runbooks.md#a-stopped-api-server
      - alert: QuorateApiServerDown
        expr: |
          max by (namespace, cluster) (
            quorate_cluster_api_servers - (quorate_cluster_ready_api_servers > 0)
            unless quorate_cluster_api_servers - quorate_cluster_ready_api_servers
            <= ignoring (kind) quorate_cluster_down_in_maintenance{kind="api-server"}
          ) > 0
          and on (namespace, cluster) quorate_cluster_phase{phase="built"}
          unless on (namespace, cluster) quorate_cluster_plans{phase="running"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An API server of cluster {{ $labels.namespace }}/{{ $labels.cluster }} is down.
          description: Run `quorate status {{ $labels.cluster }} -n {{ $labels.namespace }}`.
          runbook: docs/runbooks.md#a-stopped-api-server
      - alert: QuorateNodeNotReady
        expr: |
          max by (namespace, cluster) (
            quorate_cluster_nodes - quorate_cluster_ready_nodes
            unless quorate_cluster_nodes - quorate_cluster_ready_nodes
            <= ignoring (kind) quorate_cluster_down_in_maintenance{kind="node"}
          ) > 0
          and on (namespace, cluster) quorate_cluster_phase{phase="built"}
          unless on (namespace, cluster) quorate_cluster_plans{phase="running"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.namespace }}/{{ $labels.cluster }} has Nodes that are not Ready.
          description: Run `quorate status {{ $labels.cluster }} -n {{ $labels.namespace }}`.
          runbook: docs/runbooks.md#a-notready-node
      - alert: QuorateCertificatesDue
        expr: max by (namespace, cluster) (quorate_cluster_certificates_due) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A certificate of cluster {{ $labels.namespace }}/{{ $labels.cluster }} is due for renewal.
          description: Run `quorate certs {{ $labels.cluster }} -n {{ $labels.namespace }}`.
          runbook: docs/runbooks.md#expired-certificates
      - alert: QuorateCertificatesExpiring
        expr: |
          max by (namespace, cluster) (quorate_cluster_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
          and on (namespace, cluster) quorate_cluster_certificates_due == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A certificate of cluster {{ $labels.namespace }}/{{ $labels.cluster }} expires within a week, or has expired.
          description: Run `quorate certs {{ $labels.cluster }} -n {{ $labels.namespace }}`.
          runbook: docs/runbooks.md#expired-certificates
      - alert: QuorateBackupFailing
        expr: max by (namespace, cluster) (quorate_cluster_backup_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The scheduled backups of cluster {{ $labels.namespace }}/{{ $labels.cluster }} fail.
          description: Run `quorate doctor {{ $labels.cluster }} -n {{ $labels.namespace }}`.
          runbook: docs/runbooks.md#failing-backups
      - alert: QuorateClusterDeleting
        expr: |
          max by (namespace, cluster) (quorate_cluster_deleting) == 1
          unless on (namespace, cluster) quorate_cluster_plans{phase="running"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.namespace }}/{{ $labels.cluster }} is marked for deletion, and no plan is taking it down.
          description: Run `quorate status {{ $labels.cluster }} -n {{ $labels.namespace }}`.
          runbook: docs/runbooks.md#a-cluster-that-is-being-deleted
  - name: quorate-plans
    rules:
      - alert: QuoratePlanWaiting
        expr: max by (namespace, cluster) (quorate_cluster_waiting_plan_age_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: A plan{{ with $labels.cluster }} for {{ . }}{{ end }} in {{ $labels.namespace }} has waited over an hour for approval.
          description: Run `quorate plans -n {{ $labels.namespace }}`, and approve or reject it.
          runbook: docs/runbooks.md#a-plan-that-waits-or-has-stopped
      - alert: QuoratePlanFailed
        expr: max by (namespace, cluster) (quorate_cluster_failed_plans) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A plan{{ with $labels.cluster }} for {{ . }}{{ end }} in {{ $labels.namespace }} has failed.
          description: Run `quorate plans -n {{ $labels.namespace }}`, and resume or cancel it.
          runbook: docs/runbooks.md#a-plan-that-waits-or-has-stopped
      - alert: QuoratePlanStopped
        expr: max by (namespace, cluster) (quorate_cluster_plans{phase=~"paused|interrupted"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A plan{{ with $labels.cluster }} for {{ . }}{{ end }} in {{ $labels.namespace }} has stopped half-way, and holds up all others.
          description: Run `quorate plans -n {{ $labels.namespace }}`, and resume or cancel it.
          runbook: docs/runbooks.md#a-plan-that-waits-or-has-stopped
  - name: quorate-engine
    rules:
      - alert: QuorateEngineDown
        expr: absent(quorate_api_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Quorate engine can be scraped, so no other alert of these can fire.
          description: Check that `quorate run` is running. It exits if it finds no management API when it starts.
          runbook: docs/runbooks.md#a-lost-management-api
      - alert: QuorateManagementApiDown
        expr: quorate_api_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The engine at {{ $labels.instance }} cannot read the management API.
          description: The clusters keep running, but this engine does not watch them. Its log has the cause.
          runbook: docs/runbooks.md#a-lost-management-api
      - alert: QuorateWebhookFailing
        expr: |
          quorate_webhook_queued_messages > 0
          or sum without (outcome) (increase(quorate_webhook_messages_total{outcome="dropped"}[30m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The engine at {{ $labels.instance }} cannot post to its webhook.
          description: Its log has the cause. Try the webhook with `quorate run --test-webhook`, and check the clusters for what you missed.
          runbook: docs/runbooks.md#a-failing-webhook
