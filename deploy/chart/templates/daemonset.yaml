{{- $scheme := include "stint.scheme" . | upper -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "stint.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "stint.selector" . | nindent 6 }}
  # One host drains at a time, and a node's data directory takes one pod.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 1
      maxSurge: 0
  minReadySeconds: 30
  template:
    metadata:
      labels:
        {{- include "stint.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        checksum/config: {{ .Values.config | default "" | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # At SIGTERM, the image's entrypoint drains the host and then saves what is left.
      terminationGracePeriodSeconds: {{ add .Values.shutdown.drainSeconds .Values.shutdown.saveSeconds }}
      automountServiceAccountToken: false
      # A Service named stint would add variables that look like Stint's settings.
      enableServiceLinks: false
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" "serviceAccountName" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: stint
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          securityContext:
            privileged: true
            runAsUser: 0
          # The default is in /dev, which is the node's.
          terminationMessagePath: /run/termination-log
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - name: api
              containerPort: 7420
            - name: cluster
              containerPort: 7421
          env:
            - name: DRAIN_SECONDS
              value: {{ .Values.shutdown.drainSeconds | int | quote }}
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: STINT_HOST_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: STINT_LISTEN
              value: 0.0.0.0:7420
            - name: STINT_CLUSTER_LISTEN
              value: 0.0.0.0:7421
            - name: STINT_CLUSTER_ADDRESS
              value: $(POD_IP):7421
            - name: STINT_DATA_DIR
              value: /var/lib/stint
            - name: STINT_CACHE_DIR
              value: /var/cache/stint
            - name: STINT_CONFIG
              value: /etc/stint/config/stint.toml
            - name: STINT_SECRET_KEY_FILE
              value: /etc/stint/secret/secret-key
            {{- range $name := list "STINT_DATABASE_URL" "STINT_OBJECT_STORE_URL" "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
            - name: {{ $name }}
              valueFrom:
                secretKeyRef:
                  name: {{ $.Values.existingSecret | quote }}
                  key: {{ $name | trimPrefix "STINT_" | lower | replace "_" "-" }}
                  optional: {{ hasPrefix "AWS_" $name }}
            {{- end }}
            {{- with .Values.objectStore.endpoint }}
            - name: STINT_OBJECT_STORE_ENDPOINT
              value: {{ quote . }}
            {{- end }}
            {{- with .Values.objectStore.region }}
            - name: AWS_REGION
              value: {{ quote . }}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - name: STINT_TLS_CERT
              value: /etc/stint/tls/tls.crt
            - name: STINT_TLS_KEY
              value: /etc/stint/tls/tls.key
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          # A node's first start builds the default image.
          startupProbe:
            httpGet: { path: /healthz, port: api, scheme: {{ $scheme }} }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 180
          readinessProbe:
            httpGet: { path: /healthz, port: api, scheme: {{ $scheme }} }
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 2
          # /healthz fails without the database, which must not restart every host. A restart is the last resort,
          # after ten minutes of silence.
          livenessProbe:
            httpGet: { path: /openapi.json, port: api, scheme: {{ $scheme }} }
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 20
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/stint }
            - { name: cache, mountPath: /var/cache/stint }
            # A container's own /dev lacks the loop devices that the kernel adds later.
            - { name: dev, mountPath: /dev }
            - { name: config, mountPath: /etc/stint/config, readOnly: true }
            - { name: secret-key, mountPath: /etc/stint/secret, readOnly: true }
            {{- if .Values.tls.secretName }}
            - { name: tls, mountPath: /etc/stint/tls, readOnly: true }
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: data
          hostPath: { path: {{ quote .Values.hostPaths.data }}, type: DirectoryOrCreate }
        - name: cache
          hostPath: { path: {{ quote .Values.hostPaths.cache }}, type: DirectoryOrCreate }
        - name: dev
          hostPath: { path: /dev, type: Directory }
        - name: config
          configMap:
            name: {{ include "stint.name" . }}
        - name: secret-key
          secret:
            secretName: {{ quote .Values.existingSecret }}
            defaultMode: 0400
            items:
              - { key: secret-key, path: secret-key }
        {{- with .Values.tls.secretName }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            defaultMode: 0400
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
