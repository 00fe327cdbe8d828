apiVersion: v1
kind: ConfigMap
metadata: {{- include "ninefold.metadata" (list . "home") | nindent 2 }}
data:
  party.toml: |
    {{- include "ninefold.settings" . | nindent 4 }}
  {{- if eq .Values.workers.mode "pods" }}
  {{- $worker := list . "worker" }}
  # The coordinator adds the image, the command, resources, affinity and hostNetwork.
  worker.yaml: |
    metadata:
      labels: {{- include "ninefold.podLabels" $worker | nindent 8 }}
      {{- with .Values.workers.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      restartPolicy: Never
      {{- include "ninefold.pod" $worker | nindent 6 }}
      containers:
        - {{ include "ninefold.container" $worker | indent 10 | trim }}
  {{- end }}
