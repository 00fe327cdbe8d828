{{- range $service, $port := dict "gateway" "link" "coordinator" "api" }}
{{- $own := get $.Values $service }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "ninefold.metadata" (list $ $service) | nindent 2 }}
  {{- with $own.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $own.service.type }}
  {{- with $own.service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector:
    {{- include "ninefold.selector" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $service }}
  ports:
    - name: {{ $port }}
      port: {{ int $own.port }}
      targetPort: {{ $port }}
      {{- with $own.service.nodePort }}
      nodePort: {{ int . }}
      {{- end }}
{{- end }}
