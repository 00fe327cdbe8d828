{{- /* Workers have none: a job goes on from its checkpoint, so it need not hold up a node's drain. */}}
{{- if .Values.disruptionBudgets.enabled }}
{{- range list "gateway" "coordinator" "matcher" "trainer" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "ninefold.metadata" (list $ .) | nindent 2 }}
spec:
  maxUnavailable: {{ toJson $.Values.disruptionBudgets.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "ninefold.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}
