# For promtool: each alert fires on a sick cluster, and none on one that comes close.
rule_files:
  - ../../../config/monitoring/alerts.yml
tests:
  - name: sick
    interval: 1m
    input_series:
      - series: up{job="klamm",instance="a"}
        values: 0x40
      - series: klamm_health_problems{job="klamm",instance="a",kind="no_active_controller"}
        values: 1x40
      - series: klamm_health_problems{job="klamm",instance="a",kind="partitions_offline"}
        values: 1x40
      - series: klamm_health_problems{job="klamm",instance="a",kind="log_dir_failed"}
        values: 1x40
      - series: klamm_health_problems{job="klamm",instance="a",kind="log_dir_stalled"}
        values: 1x40
      - series: klamm_health_problems{job="klamm",instance="a",kind="log_dir_full"}
        values: 1x40
      - series: klamm_health_problems{job="klamm",instance="a",kind="broker_down"}
        values: 1x40
      - series: klamm_health_problems{job="klamm",instance="a",kind="partitions_under_replicated"}
        values: 1x40
      - series: klamm_health_problems{job="klamm",instance="a",kind="not_checked"}
        values: 1x40
      - series: klamm_health_problems{job="klamm",instance="b",kind="no_active_controller"}
        values: 1x40
      - series: klamm_health_problems{job="voter_unreachable",instance="a",kind="voter_unreachable"}
        values: 1x40
      - series: klamm_health_problems{job="voter_without_vote",instance="a",kind="voter_without_vote"}
        values: 1x40
      - series: klamm_health_problems{job="voter_behind",instance="a",kind="voter_behind"}
        values: 1x40
      - series: klamm_health_problems{job="cut_off",instance="a",kind="no_active_controller"}
        values: 1x40
      - series: klamm_health_problems{job="cut_off",instance="b",kind="no_active_controller"}
        values: 0x40
      - series: klamm_partitions_under_min_isr{instance="a"}
        values: 3x40
      - series: klamm_log_dir_usable_bytes{instance="a",dir="/d"}
        values: 1000-10x40
      - series: klamm_backup_age_seconds{instance="a"}
        values: 0+60x40
      - series: klamm_backup_interval_seconds{instance="a"}
        values: 60x40
      - series: klamm_objectstore_has_other_owner{instance="a"}
        values: 1x40
      - series: klamm_health_problems{job="klamm",instance="a",kind="tiering_failing"}
        values: 1x40
      - series: klamm_tiered_backlog_bytes{instance="b",topic="t"}
        values: 0+10x40
      - series: klamm_controller_elections_total{instance="a",kind="unclean"}
        values: 0x35 1x5
      - series: klamm_listener_blocked_seconds_total{instance="a",listener="L"}
        values: 0+30x40
      - series: klamm_connections{instance="a",listener="L"}
        values: 50x40
      - series: klamm_connections{instance="a",listener="M"}
        values: 40x40
      - series: klamm_max_connections{instance="a",server="broker"}
        values: 100x40
      - series: klamm_connections_closed_total{instance="a",listener="L",reason="per_ip"}
        values: 0+5x40
      - series: klamm_connections_closed_total{instance="a",listener="L",reason="peer"}
        values: 0+5x40
      - series: klamm_tls_certificate_expiry_timestamp_seconds{instance="a",listener="L"}
        values: 1000000x40
      - series: klamm_log_producer_refusals_total{instance="a"}
        values: 0+5x40
      - series: klamm_log_damaged_segments_total{instance="a"}
        values: 0x35 1x5
      - series: klamm_log_uncleanable_partitions{instance="a"}
        values: 1x40
      - series: klamm_group_lag{group="g",topic="t",partition="0"}
        values: 9x40
      - series: klamm_group_committed_offset{group="g",topic="t",partition="0"}
        values: 5x40
      - series: klamm_group_lag_seconds{group="g"}
        values: 600+60x40
      - series: klamm_group_lag_unknown_partitions{instance="a",group="g"}
        values: 1x40
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="KlammDown"}', value: 1}
          - {labels: '{alertname="KlammNoActiveController"}', value: 1}
          - {labels: '{alertname="KlammQuorumDegraded"}', value: 3}
          - {labels: '{alertname="KlammHealthUnknown"}', value: 2}
          - {labels: '{alertname="KlammPartitionsOffline"}', value: 1}
          - {labels: '{alertname="KlammUnderMinIsr"}', value: 1}
          - {labels: '{alertname="KlammLogDirFailed"}', value: 1}
          - {labels: '{alertname="KlammLogDirStalled"}', value: 1}
          - {labels: '{alertname="KlammLogDirFull"}', value: 1}
          - {labels: '{alertname="KlammLogDirFilling"}', value: 1}
          - {labels: '{alertname="KlammBackupStale"}', value: 1}
          - {labels: '{alertname="KlammStoreTakenOver"}', value: 1}
          - {labels: '{alertname="KlammTieringFailing"}', value: 1}
          - {labels: '{alertname="KlammTieringFillsDisk"}', value: 1}
          - {labels: '{alertname="KlammUnderReplicated"}', value: 1}
          - {labels: '{alertname="KlammBrokerFenced"}', value: 1}
          - {labels: '{alertname="KlammUncleanElection"}', value: 1}
          - {labels: '{alertname="KlammLogDamaged"}', value: 1}
          - {labels: '{alertname="KlammListenerBlocked"}', value: 1}
          - {labels: '{alertname="KlammConnectionsNearLimit"}', value: 1}
          - {labels: '{alertname="KlammConnectionsRefused"}', value: 1}
          - {labels: '{alertname="KlammProducersRefused"}', value: 1}
          - {labels: '{alertname="KlammCertificateExpiring"}', value: 1}
          - {labels: '{alertname="KlammCompactionStuck"}', value: 1}
          - {labels: '{alertname="KlammGroupStalled"}', value: 1}
          - {labels: '{alertname="KlammGroupLagging"}', value: 1}
          - {labels: '{alertname="KlammGroupLagUnknown"}', value: 1}

  - name: well
    interval: 1m
    input_series:
      - series: klamm_backup_age_seconds{instance="a"}
        values: 0+60x40
      - series: klamm_backup_interval_seconds{instance="a"}
        values: 3600x40
      - series: klamm_objectstore_has_other_owner{instance="a"}
        values: 0x40
      - series: up{job="klamm",instance="a"}
        values: 1x40
      - series: klamm_health_problems{job="klamm",instance="a",kind="no_active_controller"}
        values: 0x40
      - series: klamm_health_problems{job="klamm",instance="a",kind="partitions_offline"}
        values: 0x40
      - series: klamm_health_problems{job="klamm",instance="a",kind="log_dir_failed"}
        values: 0x40
      - series: klamm_health_problems{job="klamm",instance="a",kind="log_dir_stalled"}
        values: 0x40
      - series: klamm_health_problems{job="klamm",instance="a",kind="log_dir_full"}
        values: 0x40
      - series: klamm_health_problems{job="klamm",instance="a",kind="voter_unreachable"}
        values: 0x39 1
      - series: klamm_health_problems{job="klamm",instance="a",kind="voter_without_vote"}
        values: 0x40
      - series: klamm_health_problems{job="klamm",instance="a",kind="voter_behind"}
        values: 0x40
      - series: klamm_health_problems{job="klamm",instance="a",kind="broker_down"}
        values: 0x34 1x6
      - series: klamm_health_problems{job="klamm",instance="a",kind="partitions_under_replicated"}
        values: 0x34 3x6
      - series: klamm_health_problems{job="klamm",instance="a",kind="not_checked"}
        values: 0x40
      - series: klamm_partitions_under_min_isr{instance="a"}
        values: 0 1 0x38
      - series: klamm_log_dir_usable_bytes{instance="a",dir="/d"}
        values: 1000-1x40
      - series: klamm_health_problems{job="klamm",instance="a",kind="tiering_failing"}
        values: 0x37 1x2
      - series: klamm_tiered_backlog_bytes{instance="b",topic="t"}
        values: 5x40
      - series: klamm_controller_elections_total{instance="a",kind="unclean"}
        values: 1x40
      - series: klamm_listener_blocked_seconds_total{instance="a",listener="L"}
        values: 0+1x40
      - series: klamm_connections{instance="a",listener="L"}
        values: 50x40
      - series: klamm_connections{instance="a",listener="M"}
        values: 20x40
      - series: klamm_max_connections{instance="a",server="broker"}
        values: 100x40
      - series: klamm_connections_closed_total{instance="a",listener="L",reason="per_ip"}
        values: 7x40
      - series: klamm_connections_closed_total{instance="a",listener="L",reason="peer"}
        values: 0+5x40
      - series: klamm_tls_certificate_expiry_timestamp_seconds{instance="a",listener="L"}
        values: 2000000x40
      - series: klamm_log_damaged_segments_total{instance="a"}
        values: 1x40
      - series: klamm_log_uncleanable_partitions{instance="a"}
        values: 0x40
      - series: klamm_group_lag{group="g",topic="t",partition="0"}
        values: 9x40
      - series: klamm_group_committed_offset{group="g",topic="t",partition="0"}
        values: 5+1x40
      - series: klamm_group_lag_seconds{group="g"}
        values: 800x40
      - series: klamm_group_lag_unknown_partitions{instance="a",group="g"}
        values: 0x37 1x3
      - series: klamm_group_lag{group="after_a_marker",topic="t",partition="0"}
        values: 1x40
      - series: klamm_group_committed_offset{group="after_a_marker",topic="t",partition="0"}
        values: 5x40
      - series: klamm_group_lag_seconds{group="after_a_marker"}
        values: 0x40
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 40m
        exp_samples: []

  - name: damage at startup
    interval: 1m
    input_series:
      - series: klamm_log_damaged_bytes_total{instance="a"}
        values: 4096x70
      - series: process_start_time_seconds{instance="a"}
        values: 0x70
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="KlammLogDamaged"}', value: 1}
      - expr: ALERTS{alertstate="firing"}
        eval_time: 70m
        exp_samples: []

  - name: lag without an age
    interval: 1m
    input_series:
      - series: klamm_group_committed_offset{group="16_minutes_behind",topic="t",partition="0"}
        values: 0+100x40
      - series: klamm_group_lag{group="16_minutes_behind",topic="t",partition="0"}
        values: 1600x40
      - series: klamm_group_lag_undated_partitions{group="16_minutes_behind"}
        values: 1x40
      - series: klamm_group_committed_offset{group="14_minutes_behind",topic="t",partition="0"}
        values: 0+100x40
      - series: klamm_group_lag{group="14_minutes_behind",topic="t",partition="0"}
        values: 1400x40
      - series: klamm_group_lag_undated_partitions{group="14_minutes_behind"}
        values: 1x40
      - series: klamm_share_group_start_offset{group="shared",topic="t",partition="0"}
        values: 0+100x40
      - series: klamm_share_group_lag{group="shared",topic="t",partition="0"}
        values: 1600x40
      - series: klamm_group_lag_undated_partitions{group="shared"}
        values: 1x40
    promql_expr_test:
      - expr: count by (alertname, group) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="KlammGroupLagging",group="16_minutes_behind"}', value: 1}
          - {labels: '{alertname="KlammGroupLagging",group="shared"}', value: 1}
