apiVersion: v1
kind: Service
metadata:
  {{- include "stint.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  sessionAffinity: {{ .Values.service.sessionAffinity }}
  selector:
    {{- include "stint.selector" . | nindent 4 }}
  # Any host answers any request. Hosts reach each other by their pods' addresses, and not through this.
  ports:
    - name: api
      port: {{ .Values.service.port }}
      targetPort: api
      appProtocol: {{ include "stint.scheme" . }}
