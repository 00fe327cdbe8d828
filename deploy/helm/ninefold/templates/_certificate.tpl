{{/*
The data of the API's self-signed Secret, or nothing if the chart makes none. An upgrade keeps what is in the cluster.
A new certificate is noted among the values, so that every template of one rendering gets the same.
*/}}
{{- define "ninefold.selfSigned" -}}
{{- if not (or .Values.coordinator.tlsSecret .Values.coordinator.behindTlsProxy) }}
{{- if not .Values.coordinator.selfSigned }}
  {{- $data := (lookup "v1" "Secret" .Release.Namespace (include "ninefold.apiSecret" .)).data }}
  {{- if not $data }}
    {{- $service := print (include "ninefold.name" .) "-coordinator" }}
    {{- $full := print $service "." .Release.Namespace }}
    {{- $names := list "localhost" $service $full (print $full ".svc") (print $full ".svc.cluster.local") }}
    {{- $made := genSelfSignedCert $service (list "127.0.0.1" "::1") $names 3650 }}
    {{- $data = dict "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) }}
  {{- end }}
  {{- $_ := set .Values.coordinator "selfSigned" $data }}
{{- end }}
{{- toYaml .Values.coordinator.selfSigned }}
{{- end }}
{{- end }}
