apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "stint.metadata" . | nindent 2 }}
data:
  stint.toml: {{ .Values.config | default "" | quote }}
