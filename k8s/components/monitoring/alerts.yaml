# Every gateway reports the store's gauges, and may be scraped through several pods. `max` counts each once.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: longtalk
spec:
  groups:
    - name: longtalk
      rules:
        - alert: LongtalkDown
          expr: absent(longtalk_ready)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No Longtalk gateway answers Prometheus.
            description: Read the RayService's status and the head pod's log, which names what it waits for.
        - alert: LongtalkNotReady
          expr: min by (namespace) (longtalk_ready) == 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: A Longtalk gateway cannot serve turns.
            description: Run `longtalk doctor` in a serving pod. The usual cause is the store.
        - alert: LongtalkCallsFail
          expr: |
            sum by (namespace) (max without (instance, pod) (rate(longtalk_errors_total{code=~"INTERNAL|UNAVAILABLE"}[5m])))
              > 0.05 * (
                sum by (namespace) (max without (instance, pod) (rate(longtalk_turns_total[5m])))
                or 0 * max by (namespace) (longtalk_ready)
              )
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: Longtalk fails more than one call for every twenty turns.
            description: The serving pods' logs name the errors. Check the upstream and the store.
        - alert: LongtalkRefusesLoad
          expr: sum by (namespace) (max without (instance, pod) (rate(longtalk_errors_total{code="RESOURCE_EXHAUSTED"}[5m]))) > 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Longtalk refuses more than one call a second for lack of room.
            description: A tenant is at its limits, or decode is at its most replicas.
        - alert: LongtalkSlowFirstToken
          expr: histogram_quantile(0.95, sum by (namespace, le) (max without (instance, pod) (rate(longtalk_first_token_seconds_bucket[5m])))) > 5
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: One turn in twenty waits over five seconds for its first token.
            description: The dashboard's panel of stages shows where the time goes.
        - alert: LongtalkTurnsDegraded
          expr: |
            sum by (namespace, part) (max without (instance, pod) (rate(longtalk_degraded_turns_total[5m])))
              > on (namespace) group_left
            0.1 * sum by (namespace) (max without (instance, pod) (rate(longtalk_turns_total[5m])))
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Over a tenth of turns do without the {{ $labels.part }}.
            description: They recall less. For the indexer, check Milvus with `longtalk doctor`.
        - alert: LongtalkErasureFailing
          expr: max by (namespace, kind) (longtalk_jobs{kind=~"scrub|retire|reindex|purge", state="failing"}) > 0
          for: 15m
          labels: {severity: critical}
          annotations:
            summary: An erasure is incomplete, since {{ $labels.kind }} jobs keep failing.
            description: Vectors or KV of erased text remain until they succeed. Check Milvus and the decode pods.
        - alert: LongtalkJobsSetAside
          expr: max by (namespace, kind) (longtalk_jobs{state="set_aside"}) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Some {{ $labels.kind }} jobs failed repeatedly, and were set aside.
            description: The store's table `jobs` names their sessions and errors.
        - alert: LongtalkBacklog
          expr: max by (namespace, kind) (longtalk_jobs{kind=~"compact|index|profile|journal", state="waiting"}) > 1000
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: Over 1,000 {{ $labels.kind }} jobs have been waiting for an hour.
            description: Summaries or search are stale. Unless an import is under way, check for Pending pods.
