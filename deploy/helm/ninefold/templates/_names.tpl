{{- define "ninefold.name" -}}
{{ .Release.Name | replace "." "-" | trunc 51 | trimSuffix "-" }}
{{- end }}

{{- define "ninefold.selector" -}}
app.kubernetes.io/name: ninefold
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ninefold.labels" -}}
{{ include "ninefold.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes (list $ SUFFIX). */}}
{{- define "ninefold.metadata" -}}
{{- $ := first . -}}
name: {{ include "ninefold.name" $ }}-{{ last . }}
namespace: {{ $.Release.Namespace | quote }}
labels: {{- include "ninefold.labels" $ | nindent 2 }}
{{- end }}

{{/* The image with torch. The other has -slim after it. */}}
{{- define "ninefold.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "ninefold.home" -}}
/etc/ninefold
{{- end }}

{{- define "ninefold.storageFolder" -}}
/var/lib/ninefold
{{- end }}

{{- define "ninefold.keysSecret" -}}
{{ .Values.keys.secret | default (print (include "ninefold.name" .) "-keys") }}
{{- end }}

{{/* The Secret with the API's certificate, or nothing if the API serves plain HTTP. */}}
{{- define "ninefold.apiSecret" -}}
{{ .Values.coordinator.tlsSecret | default (ternary "" (print (include "ninefold.name" .) "-api-tls") (not (empty .Values.coordinator.behindTlsProxy))) }}
{{- end }}

{{- define "ninefold.claim" -}}
{{ .Values.storage.claim | default (print (include "ninefold.name" .) "-storage") }}
{{- end }}

{{- define "ninefold.address" -}}
{{ .Values.address | default (printf "%s-gateway.%s.svc:%d" (include "ninefold.name" .) .Release.Namespace (int .Values.gateway.port)) }}
{{- end }}
