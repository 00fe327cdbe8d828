{{- with include "ninefold.selfSigned" . }}
apiVersion: v1
kind: Secret
metadata: {{- include "ninefold.metadata" (list $ "api-tls") | nindent 2 }}
type: kubernetes.io/tls
data: {{- . | nindent 2 }}
{{- end }}
