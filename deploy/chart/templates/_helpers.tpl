{{- define "stint.name" -}}
{{- contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- end }}

{{- define "stint.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "stint.metadata" -}}
name: {{ include "stint.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "stint.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "stint.scheme" -}}
{{- empty .Values.tls.secretName | ternary "http" "https" -}}
{{- end }}
