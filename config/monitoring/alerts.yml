# Alert rules for Prometheus. Scrape every node of a cluster, controllers too, as the job "klamm".
# klamm_health_problems counts what `klamm cluster status` lists. Every node reports it for the
# whole cluster.
groups:
  - name: klamm
    rules:
      - alert: KlammDown
        expr: up{job="klamm"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: "Check that it runs, and read its log."

      - alert: KlammNoActiveController
        expr: min by (job) (klamm_health_problems{kind="no_active_controller"}) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "No controller is active"
          description: "A majority of the voters must run and reach each other."

      - alert: KlammQuorumDegraded
        expr: max by (job) (sum by (job, instance) (klamm_health_problems{kind=~"voter_.*"})) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} voters are unreachable, behind or without a vote"
          description: "klamm cluster status names them. Stop no other voter until it says healthy."

      - alert: KlammHealthUnknown
        expr: >-
          klamm_health_problems{kind="not_checked"} > 0
          or klamm_health_problems{kind="no_active_controller"} > 0
          and on (job) klamm_health_problems{kind="no_active_controller"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot check the quorum"
          description: "It must reach the active controller, and under Kafka's needs Describe on the cluster."

      - alert: KlammPartitionsOffline
        expr: max by (job) (klamm_health_problems{kind="partitions_offline"}) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} partitions have no leader"
          description: "klamm cluster status lists them. Start a broker that has their data."

      - alert: KlammUnderMinIsr
        expr: klamm_partitions_under_min_isr > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} partitions on {{ $labels.instance }} refuse acks=all"
          description: "Bring their replicas back, or lower the minimum."

      - alert: KlammLogDirFailed
        expr: max by (job) (klamm_health_problems{kind="log_dir_failed"}) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} log directories have failed"
          description: "klamm cluster status lists them, and the broker's log names the error."

      - alert: KlammLogDirStalled
        expr: max by (job) (klamm_health_problems{kind="log_dir_stalled"}) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} log directories do not respond"
          description: "klamm cluster status lists them. Check the disk or the volume's connection."

      - alert: KlammLogDirFull
        expr: max by (job) (klamm_health_problems{kind="log_dir_full"}) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} log directories are full"
          description: "klamm cluster status lists them. Add space, shorten retention, or delete a topic."

      - alert: KlammLogDirFilling
        expr: predict_linear(klamm_log_dir_usable_bytes[1h], 6 * 3600) < 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} will be full within six hours"
          description: "Add space, or shorten retention."

      - alert: KlammTieringFailing
        expr: klamm_health_problems{kind="tiering_failing"} > 0
        for: 4m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot copy or delete tiered segments"
          description: "Its log and its status page give the cause. The disks fill up meanwhile."

      - alert: KlammBackupStale
        expr: klamm_backup_age_seconds > klamm_backup_interval_seconds + 900
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has saved no backup for {{ $value | humanizeDuration }}"
          description: "Its log gives the cause. A restore would lose the changes since then."

      - alert: KlammStoreTakenOver
        expr: klamm_objectstore_has_other_owner == 1
        labels:
          severity: critical
        annotations:
          summary: "Another cluster owns the store of {{ $labels.instance }}, which no longer writes to it"
          description: "Someone ran `klamm restore` on it. Move the clients to one cluster, and stop the other."

      # Only leaders report a backlog, and their followers' disks fill up too.
      - alert: KlammTieringFillsDisk
        expr: >-
          predict_linear(klamm_log_dir_usable_bytes[15m], 6 * 3600) < 0
          and on (job) sum by (job) (min_over_time(klamm_tiered_backlog_bytes[5m])) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Copies to the store lag, and {{ $labels.dir }} on {{ $labels.instance }} will be full within six hours"
          description: "Restore the store or raise the copy quota. Otherwise add space, or delete records."

      - alert: KlammUnderReplicated
        expr: max by (job) (klamm_health_problems{kind="partitions_under_replicated"}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} partitions lack a replica"
          description: "klamm cluster status shows which broker is missing."

      - alert: KlammBrokerFenced
        expr: max by (job) (klamm_health_problems{kind="broker_down"}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} brokers are fenced"
          description: "Start them, or unregister those that are gone for good."

      - alert: KlammUncleanElection
        expr: increase(klamm_controller_elections_total{kind="unclean"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "An unclean election may have lost records"
          description: "The log of {{ $labels.instance }} names the partitions."

      - alert: KlammListenerBlocked
        expr: rate(klamm_listener_blocked_seconds_total[5m]) > 0.2
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.listener }} on {{ $labels.instance }} keeps clients waiting"
          description: "The status page names the limit. klamm config set raises it."

      - alert: KlammConnectionsNearLimit
        expr: >-
          sum by (job, instance) (klamm_connections)
          / on (job, instance) klamm_max_connections{server="broker"} > 0.8
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} holds over 80% of max.connections"
          description: "The status page shows who holds them."

      - alert: KlammConnectionsRefused
        expr: >-
          sum without (reason) (rate(klamm_connections_closed_total{reason=~"per_ip|rate"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.listener }} on {{ $labels.instance }} turns an address away"
          description: "The broker's log names the address and the limit."

      - alert: KlammProducersRefused
        expr: rate(klamm_log_producer_refusals_total[5m]) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} makes new producers wait"
          description: "Raise klamm.max.producer.states, or lower producer.id.expiration.ms."

      - alert: KlammCertificateExpiring
        expr: klamm_tls_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels:
          severity: warning
        annotations:
          summary: "The certificate of {{ $labels.listener }} on {{ $labels.instance }} has under 14 days left"
          description: "Replace the key store, and send SIGHUP."

      - alert: KlammLogDamaged
        # Damage that is found at startup is counted before the first scrape, so it shows no increase.
        expr: |
          increase(klamm_log_damaged_segments_total[1h]) > 0
            or (klamm_log_damaged_bytes_total > 0 and time() - process_start_time_seconds < 3600)
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has found damaged records"
          description: "The broker's log names the file. Check the disk, and remove the *.damaged files once the replica is in sync."

      - alert: KlammCompactionStuck
        expr: klamm_log_uncleanable_partitions > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} partitions on {{ $labels.instance }} cannot be compacted"
          description: "The broker's log names them. klamm dump finds the damage."

      - alert: KlammGroupStalled
        # A group that has only transaction markers left to read has a lag of 0 seconds.
        expr: >-
          klamm_group_lag > 0 and changes(klamm_group_committed_offset[10m]) == 0
          unless on (job, group) klamm_group_lag_seconds == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }} has stopped on {{ $labels.topic }}:{{ $labels.partition }}"
          description: "klamm group lag shows whether a consumer has the partition."

      - alert: KlammGroupLagging
        # Where a leader gives no timestamps, a group is at least 900 seconds behind if it has not
        # reached the high watermark of 15 minutes ago. A lag of 1 may be a transaction marker.
        expr: >-
          max by (job, group) (klamm_group_lag_seconds) > 900
          or 900 * group by (job, group) (
            (
              klamm_group_lag > 1 and klamm_group_committed_offset
                < klamm_group_committed_offset offset 15m + klamm_group_lag offset 15m
              or klamm_share_group_lag > 1 and klamm_share_group_start_offset
                < klamm_share_group_start_offset offset 15m + klamm_share_group_lag offset 15m
            ) and on (job, group) klamm_group_lag_undated_partitions > 0
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }} is at least {{ $value | humanizeDuration }} behind"
          description: "klamm group lag shows on which partitions. Add consumers, or speed them up."

      - alert: KlammGroupLagUnknown
        expr: sum by (job, instance) (klamm_group_lag_unknown_partitions) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot measure its groups' lag on {{ $value }} partitions"
          description: "Their leaders are down or do not answer it. Its status page names them."
